.PHONY: bench-kernels

# PARTS=hits, misses, many, large or inductor runs only those.
bench-kernels: all
	@$(BENCH_PYTHON) tests/bench/kernel_builds.py $(PARTS)

# The probe is loaded into compilers, so it gets no sanitizer and none of the daemon's libraries.
PROBE := daemon/kernel/watch/probe

$(BUILD)/obj/$(PROBE)_library.so: $(PROBE)_library.c.in $(PROBE)_call.h
	@mkdir -p $(@D)
	$(CC) -std=c11 -Wall -Wextra $(if $(STRICT),-Werror) -D_GNU_SOURCE -I. -O2 -fPIC -shared -s \
	    -nostdlib -fno-stack-protector -o $@ -x c $<

$(BUILD)/gen/$(PROBE)_library.inc: $(BUILD)/obj/$(PROBE)_library.so
	@mkdir -p $(@D)
	od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' >$@

$(BUILD)/obj/$(PROBE).o tidy/$(PROBE).c: $(BUILD)/gen/$(PROBE)_library.inc
