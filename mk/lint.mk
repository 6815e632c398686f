# FILES=... narrows `format` and `lint-c` to some files.

FILES ?= $(call files,client daemon examples proto shared tests,*.[ch])
TIDY_TARGETS = $(patsubst %,tidy/%,$(filter %.c,$(FILES)))

.PHONY: format lint lint-c lint-python check-format check-layers

format:
	clang-format -i $(FILES)

lint: lint-c lint-python

lint-c: check-format check-layers $(TIDY_TARGETS)

check-format:
	@clang-format --dry-run --Werror $(FILES)

# Directories include one another in one direction only. tsort names any loop.
check-layers:
	@grep -ro '^#include "[^"]*/' --include='*.[ch]' client daemon proto shared | \
	    sed -E 's|/[^/]*:#include "| |; s|/$$||' | sort -u | tsort >/dev/null

tidy/%: | $(GENERATED)
	@clang-tidy --quiet $* -- -std=c11 -fno-caret-diagnostics $(ALL_CPPFLAGS)

lint-python: $(PYTHON_ENV)/.installed
	$(PYTHON_ENV)/bin/ruff check .
	$(PYTHON_ENV)/bin/ruff format --check .
