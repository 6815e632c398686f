# Reading, transforming and compiling graphs.

.PHONY: bench-compile

bench-compile: all $(BUILD)/tests/bench/build_graph
	@$(BENCH_PYTHON) tests/bench/compile.py
