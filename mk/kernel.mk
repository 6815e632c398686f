.PHONY: bench-kernels

# PARTS=hits, misses, many, large or inductor runs only those.
bench-kernels: all
	@$(BENCH_PYTHON) tests/bench/kernel_builds.py $(PARTS)
