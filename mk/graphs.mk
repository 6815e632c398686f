# The readers and the passes on FX graphs.

.PHONY: bench-read-graphs

BENCHMARKS += bench-read-graphs

bench-read-graphs: $(BUILD)/tests/bench/read_graphs
	@$<
