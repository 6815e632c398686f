# Each tests/unit/**/test_*.c and tests/integration/**/test_*.c is one cmocka program.

TEST_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(call files,tests/unit tests/integration,test_*.c))

# An archive, so that a test links only the parts that it uses.
$(BUILD)/obj/everything.a: $(sort $(filter-out %/main.o,$(DAEMON_OBJECTS) $(CLI_OBJECTS)) \
    $(call objects,tests/support))
	@rm -f $@
	@$(AR) rcsT $@ $^

$(BUILD)/tests/%: $(BUILD)/obj/tests/%.o $(BUILD)/obj/everything.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(call libraries,$(DAEMON_PACKAGES) cmocka)

.PHONY: test check

test: packages
	@echo "Building..."
	@$(MAKE) --no-print-directory -s $(EVERY_CORE) check

# The tests without the package step. ONLY='word...' keeps the programs whose path holds a word.
SELECTED_TESTS = $(foreach t,$(TEST_PROGRAMS),\
    $(if $(strip $(foreach word,$(or $(ONLY),/),$(findstring $(word),$(t)))),$(t)))
check: all $(SELECTED_TESTS)
	@tests/run $(SELECTED_TESTS)
