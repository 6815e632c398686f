.PHONY: bench-fleet

bench-fleet: all
	@$(BENCH_PYTHON) tests/bench/fleet.py
