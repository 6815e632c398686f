# The long form of a test that `make test` runs briefly: once freely, and once under low limits.

SOAK_JOBS ?= 100000
SEED ?= $(shell date +%s)

.PHONY: soak

soak: all $(BUILD)/tests/integration/service/test_soak
	@COMPILED_TEST_SOAK_JOBS=$(SOAK_JOBS) COMPILED_TEST_SEED=$(SEED) $(lastword $^)
