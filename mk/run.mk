# CASES is a folder of graphs with eager's answers; see tests/torch/check_cases.py.

CASES ?= ../shared/graphs

.PHONY: check-cases bench-run

check-cases: all $(PYTHON_ENV)/.installed
	@$(if $(wildcard $(CASES)/*/graph.txt),\
	    COMPILED_TEST_CASES=$(CASES) $(PYTEST_COMMAND) tests/torch/check_cases.py,\
	    echo "0 passed, 0 failed, 1 skipped: no cases in $(CASES)")

$(BUILD)/examples/%: $(BUILD)/obj/examples/%.o $(BUILD)/lib/libcompiled.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(call libraries,$(CLIENT_PACKAGES))

$(BUILD)/tests/integration/graph/test_graph_jobs: | $(BUILD)/examples/run_graph
$(BUILD)/tests/integration/graph/test_writes: | $(BUILD)/examples/build_graph

bench-run: all $(BUILD)/tests/bench/regions_client.so
	@$(BENCH_PYTHON) tests/bench/run.py
