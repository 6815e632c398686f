# The targets that work on a fresh machine. They build in a second make, which sees the packages
# that the first has installed.

EVERY_CORE = $(if $(filter -j%,$(MAKEFLAGS)),,-j$$(nproc))

.PHONY: packages demo

# Plain `make` installs nothing, but names what is missing before it builds anything.
$(GENERATED): | $(BUILD)/gen/.packages

$(BUILD)/gen/.packages:
	@tools/packages --check build
	@mkdir -p $(@D) && touch $@

packages:
	@tools/packages build run test

demo:
	@tools/packages build run
	@echo "Building..."
	@$(MAKE) --no-print-directory -s $(EVERY_CORE) all
	@tools/demo $(BUILD)/bin
