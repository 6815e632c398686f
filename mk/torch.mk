# The tests against PyTorch. PYTEST='-k word' passes arguments on; SWEEP=N runs N times the cases.

TORCH_TEST_ENV = PYTHONPATH=$(abspath $(BUILD))/python:$(CURDIR)/tests/bench \
    COMPILED_TEST_BUILD=$(abspath $(BUILD)) COMPILED_TEST_SWEEP=$(or $(SWEEP),1)
PYTEST_COMMAND = $(TORCH_TEST_ENV) $(PYTHON_ENV)/bin/python -m pytest -q -p no:cacheprovider

.PHONY: test-torch check-pretrained op-manual

$(PYTHON_ENV)/.installed: tests/requirements.txt
	@tools/packages python venv
	test -x $(PYTHON_ENV)/bin/pip || python3 -m venv $(PYTHON_ENV)
	$(PYTHON_ENV)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

test-torch: all $(PYTHON_ENV)/.installed $(BUILD)/tests/torch/list_ops
	@$(MAKE) --no-print-directory -s python
	@$(PYTEST_COMMAND) tests/torch $(PYTEST)

# Downloads its models. MODELS='bert t5' narrows it.
check-pretrained: all $(PYTHON_ENV)/.installed
	@$(MAKE) --no-print-directory -s python
	@COMPILED_TEST_MODELS='$(MODELS)' $(PYTEST_COMMAND) tests/torch/check_pretrained.py $(PYTEST)

# Rewrites the list in docs/ops.md from the op table.
op-manual: $(BUILD)/tests/torch/list_ops
	@$(TORCH_TEST_ENV) python3 tests/torch/op_table.py
