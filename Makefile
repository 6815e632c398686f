# `make` builds the daemon, the CLI and the library. The other targets are in mk/.

VERSION := 0.1.0
ABI := 0

# SANITIZE=address,undefined or SANITIZE=thread builds into a directory of its own.
comma := ,
BUILD ?= build$(if $(SANITIZE),/sanitize-$(subst $(comma),-,$(SANITIZE)))

# STRICT=1 makes warnings errors.
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config

# protobuf-c 1.5.1 warns that protoc-c is deprecated.
PROTOC ?= $(or $(shell command -v protoc),protoc-c)
PYTHON_ENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/compiled-dev/venv

CLIENT_PACKAGES := libprotobuf-c jansson nettle minizip zlib
CLI_PACKAGES := $(CLIENT_PACKAGES) glib-2.0
DAEMON_PACKAGES := $(CLI_PACKAGES) libuv sqlite3 libzstd libsystemd hiredis

# nng has no pkg-config file, and goes wherever libuv does: into the daemon and the tests.
libraries = $(shell $(PKG_CONFIG) --libs $(1)) $(if $(filter libuv,$(1)),-lnng) -lm -ldl -pthread

PACKAGE_INCLUDES := $(patsubst -I%,-isystem %,\
    $(shell $(PKG_CONFIG) --cflags-only-I $(DAEMON_PACKAGES) 2>/dev/null))
ALL_CPPFLAGS = -D_GNU_SOURCE -DCOMPILED_VERSION='"$(VERSION)"' -I. -Iclient/include \
    -isystem $(BUILD)/gen $(PACKAGE_INCLUDES) $(CPPFLAGS)
SANITIZE_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -O1)
ALL_CFLAGS = -std=c11 -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -fPIC \
    $(if $(STRICT),-Werror) -fvisibility=hidden -pthread $(CFLAGS) $(SANITIZE_FLAGS)
LINK = $(CC) $(CFLAGS) $(SANITIZE_FLAGS) -Wl,--as-needed,--build-id,-z,relro,-z,now $(LDFLAGS)

files = $(sort $(shell find $(1) -name '$(2)' 2>/dev/null))
sources = $(call files,$(1),*.c)
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(call sources,$(1))) \
    $(patsubst %.proto,$(BUILD)/obj/%.pb-c.o,$(call files,$(1),*.proto))

COMMON_OBJECTS := $(call objects,shared proto)
DAEMON_OBJECTS := $(call objects,daemon) $(COMMON_OBJECTS)
LIBRARY_OBJECTS := $(call objects,client/lib client/model client/run) $(COMMON_OBJECTS)
CLI_OBJECTS := $(call objects,client/cli) $(LIBRARY_OBJECTS)

# A file in a directory named `embedded` is available to C as the initialiser "PATH.inc".
EMBEDDED := $(shell find daemon client/cli -path '*/embedded/*' -type f)
GENERATED := $(EMBEDDED:%=$(BUILD)/gen/%.inc) \
    $(patsubst %.proto,$(BUILD)/gen/%.pb-c.h,$(call files,proto daemon,*.proto))

.PHONY: all clean
.SECONDARY:
.DELETE_ON_ERROR:

all: $(BUILD)/bin/compiled $(BUILD)/bin/compilectl $(BUILD)/lib/libcompiled.so \
    $(BUILD)/lib/libcompiled.a

$(BUILD)/bin/compiled: $(DAEMON_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(call libraries,$(DAEMON_PACKAGES))

$(BUILD)/bin/compilectl: $(CLI_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(call libraries,$(CLI_PACKAGES))

# It also links what generated code and its threads need, so that `ldd` lists all there is to deploy.
$(BUILD)/lib/libcompiled.so.$(VERSION): $(LIBRARY_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,-soname,libcompiled.so.$(ABI) -o $@ $^ $(call libraries,$(CLIENT_PACKAGES)) \
	    -Wl,--no-as-needed -lsleef -lm -l:libgomp.so.1

$(BUILD)/lib/libcompiled.so: $(BUILD)/lib/libcompiled.so.$(VERSION)
	ln -sf $(<F) $@.$(ABI)
	ln -sf $(<F) $@

# One object with only compiled_* left global, so that our helpers never clash with a program's.
$(BUILD)/lib/libcompiled.a: $(LIBRARY_OBJECTS)
	@mkdir -p $(@D)
	$(LD) -r -o $(BUILD)/obj/libcompiled.o $^
	objcopy --localize-hidden $(BUILD)/obj/libcompiled.o
	$(AR) rcs $@ $(BUILD)/obj/libcompiled.o

$(BUILD)/obj/%.o: %.c | $(GENERATED)
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MD -MP -c -o $@ $<

$(BUILD)/obj/%.pb-c.o: $(BUILD)/gen/%.pb-c.c | $(GENERATED)
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MD -MP -c -o $@ $<

$(BUILD)/gen/%.pb-c.c $(BUILD)/gen/%.pb-c.h: %.proto
	@mkdir -p $(@D)
	$(PROTOC) --c_out=$(BUILD)/gen $<

$(BUILD)/gen/%.inc: %
	@mkdir -p $(@D)
	{ od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g'; echo 0; } >$@

clean:
	rm -rf build

include $(wildcard mk/*.mk)
-include $(call files,$(BUILD)/obj,*.d)
