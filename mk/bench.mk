# `make bench` runs every target in BENCHMARKS, one at a time so that none disturbs another, and if
# all succeed writes their figures into docs/performance.md.
# A tests/bench/NAME.c builds as $(BUILD)/tests/bench/NAME. Python ones import `harness`.

BENCH_PYTHON = COMPILED_TEST_BUILD=$(abspath $(BUILD)) $(PYTHON_ENV)/bin/python

BENCHMARKS := $(addprefix bench-,engines export products decoding training backend dropin regions \
    run compile kernels cuda pool scale fleet command-line)

.PHONY: bench bench-pool

bench: all $(PYTHON_ENV)/.installed
	@tools/packages run test develop
	@rm -f $(BUILD)/bench/rows.jsonl
	@status=0; for name in $(BENCHMARKS); do \
	    printf '\n== make %s\n' $$name; \
	    $(MAKE) --no-print-directory -s $$name || status=1; \
	done; exit $$status
	@printf '\n== The worst ratios\n'
	@$(BENCH_PYTHON) tests/bench/publish.py

bench-pool: all $(BUILD)/tests/bench/pool_client
	@$(BENCH_PYTHON) tests/bench/pool.py
