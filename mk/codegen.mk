# The code generator's tests on targets that need more than `make check` has, and its benchmarks.

CODEGEN_TESTS := $(addprefix $(BUILD)/tests/unit/graph/codegen/,test_loops test_numerics \
    test_random_kernels test_routines test_contractions test_depthwise test_recurrence)

.PHONY: check-neon check-clang-kernels bench-regions

check-neon: $(CODEGEN_TESTS)
	@tools/packages emulate
	@COMPILED_TEST_NEON=1 tests/run $(CODEGEN_TESTS)

check-clang-kernels: $(CODEGEN_TESTS)
	@tools/packages develop
	@COMPILED_TEST_CC=clang tests/run $(CODEGEN_TESTS)

$(BUILD)/tests/bench/%_client.so: $(BUILD)/obj/tests/bench/%_client.o $(BUILD)/lib/libcompiled.so
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $< -L$(BUILD)/lib -Wl,-rpath,$(abspath $(BUILD)/lib) -lcompiled

bench-regions: all $(BUILD)/tests/bench/regions_client.so
	@$(BENCH_PYTHON) tests/bench/regions.py
