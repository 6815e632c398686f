.PHONY: bench-scale

# PARTS='cache queue crowd large' chooses among them.
bench-scale: all $(BUILD)/tests/bench/scale_client
	@$(BENCH_PYTHON) tests/bench/scale.py $(PARTS)
