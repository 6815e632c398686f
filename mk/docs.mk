# Runs the examples of the README and the manual against an installation. ONLY=word picks pages.

.PHONY: test-docs

test-docs: all $(PYTHON_ENV)/.installed
	@$(MAKE) --no-print-directory -s python install PREFIX=$(abspath $(BUILD))/docs-prefix >/dev/null
	@$(PYTEST_COMMAND) --tb=short tests/docs -k '$(ONLY)' $(PYTEST)
