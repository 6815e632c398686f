# The targets that work on a fresh machine. They build in a second make, which sees the packages
# that the first has installed.

.PHONY: packages demo

packages:
	@tools/packages build test

demo:
	@tools/packages build
	@echo "Building..."
	@$(MAKE) --no-print-directory -s $(if $(filter -j%,$(MAKEFLAGS)),,-j$$(nproc)) all
	@tools/demo $(BUILD)/bin
