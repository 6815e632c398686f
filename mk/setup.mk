# The targets that work on a fresh machine. They build in a second make, which sees the packages
# that the first has installed.

EVERY_CORE = $(if $(filter -j%,$(MAKEFLAGS)),,-j$$(nproc))

.PHONY: packages demo

packages:
	@tools/packages build test

demo:
	@tools/packages build
	@echo "Building..."
	@$(MAKE) --no-print-directory -s $(if $(filter -j%,$(MAKEFLAGS)),,$(EVERY_CORE)) all
	@tools/demo $(BUILD)/bin
