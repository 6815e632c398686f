.PHONY: bench-cuda

bench-cuda: all
	@$(BENCH_PYTHON) tests/bench/cuda.py
