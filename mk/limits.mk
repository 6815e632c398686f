# What the test of failed allocations runs.

$(BUILD)/tests/data/failing_allocator.so: $(BUILD)/obj/tests/data/failing_allocator.o
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $^

$(BUILD)/tests/data/library_tour: $(BUILD)/obj/tests/data/library_tour.o $(BUILD)/lib/libcompiled.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(call libraries,$(CLIENT_PACKAGES))

$(BUILD)/tests/integration/client/test_no_memory: | $(BUILD)/tests/data/failing_allocator.so \
    $(BUILD)/tests/data/library_tour
