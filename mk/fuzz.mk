# Each tests/fuzz/fuzz_NAME.c is a libFuzzer target. It starts from the files in
# tests/fuzz/seeds/NAME and the words in tests/fuzz/NAME.dict, where those exist. Inputs that it
# finds, and any that crash it, are kept under build/fuzz. ONLY=word narrows the targets.

FUZZ_SECONDS ?= 30
FUZZ_OPTIONS ?= -max_total_time=$(FUZZ_SECONDS)
FUZZ_CC ?= clang
FUZZ_NAMES := $(foreach n,$(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c)),\
    $(if $(findstring $(or $(ONLY),$(n)),$(n)),$(n)))

.PHONY: fuzz

fuzz:
	@$(MAKE) --no-print-directory BUILD=build/fuzz CC='$(FUZZ_CC)' \
	    SANITIZE=fuzzer-no-link,address,undefined $(FUZZ_NAMES:%=run-fuzzer/%)

$(BUILD)/tests/fuzz/%: private LDFLAGS += -fsanitize=fuzzer

run-fuzzer/%: $(BUILD)/tests/fuzz/fuzz_%
	@mkdir -p $(BUILD)/corpus/$*
	@$< $(FUZZ_OPTIONS) -timeout=20 -artifact_prefix=$(BUILD)/$*- \
	    $(addprefix -dict=,$(wildcard tests/fuzz/$*.dict)) \
	    $(BUILD)/corpus/$* $(wildcard tests/fuzz/seeds/$*) >$(BUILD)/$*.log 2>&1 \
	    || { tail -n 60 $(BUILD)/$*.log; exit 1; }
	@echo "fuzz_$*: $$(grep '^Done ' $(BUILD)/$*.log)"
