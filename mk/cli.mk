.PHONY: bench-command-line

bench-command-line: all
	@$(BENCH_PYTHON) tests/bench/command_line.py
