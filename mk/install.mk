# `make install`, `make uninstall` and `make deb`.

PREFIX ?= /usr/local
BINDIR = $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
DOCDIR ?= $(DATADIR)/doc/compiled

# The loader and systemd search lib/ only under these two. Under ~/.local, systemd searches share/.
SYSTEM_PREFIX = $(filter /usr /usr/local,$(PREFIX))
USER_UNIT_DIR ?= $(if $(SYSTEM_PREFIX),$(PREFIX)/lib,$(DATADIR))/systemd/user
SYSTEM_UNIT_DIR ?= $(PREFIX)/lib/systemd/system

FILL_IN = sed -e 's|@VERSION@|$(VERSION)|' -e 's|@DOCDIR@|$(DOCDIR)|' \
    -e 's|@LIBDIR@|$(LIBDIR)|' -e 's|@INCLUDEDIR@|$(INCLUDEDIR)|' \
    -e 's|@RPATH@ |$(if $(SYSTEM_PREFIX),,-Wl$(comma)-rpath$(comma)$${libdir} )|' \
    -e 's|@STATIC_LIBS@|$(call libraries,$(CLIENT_PACKAGES))|' \
    -e 's|^ExecStart=/usr/bin/|ExecStart=$(BINDIR)/|'

COMPLETIONS = $(DATADIR)/bash-completion/completions

# The one list of what is installed. Each line calls a function of the verb $(1) with a directory
# and files: to copy them, to copy them with their places filled in, or to make a link.
define installed_files
$(call $(1)_files,$(BINDIR),$(BUILD)/bin/compiled $(BUILD)/bin/compilectl,755)
$(call $(1)_files,$(LIBDIR),$(BUILD)/lib/libcompiled.so.$(VERSION) $(BUILD)/lib/libcompiled.a,644)
$(call $(1)_link,$(LIBDIR)/libcompiled.so.$(ABI),libcompiled.so.$(VERSION))
$(call $(1)_link,$(LIBDIR)/libcompiled.so,libcompiled.so.$(ABI))
$(call $(1)_files,$(PREFIX)/lib/compiled,$(BUILD)/$(ZYGOTE_LIBRARY),644)
$(call $(1)_files,$(INCLUDEDIR),$(wildcard client/include/*.h),644)
$(call $(1)_filled,$(LIBDIR)/pkgconfig,packaging/compiled.pc.in)
$(call $(1)_filled,$(USER_UNIT_DIR),systemd/compiled.socket systemd/compiled.service)
$(call $(1)_filled,$(SYSTEM_UNIT_DIR),systemd/compiled@.socket systemd/compiled@.service)
$(call $(1)_filled,$(DATADIR)/man/man1,$(wildcard packaging/*.1.in))
$(call $(1)_filled,$(DATADIR)/man/man3,$(wildcard packaging/*.3.in))
$(call $(1)_files,$(COMPLETIONS),packaging/compilectl.bash,644)
$(call $(1)_link,$(COMPLETIONS)/compiled.bash,compilectl.bash)
$(call $(1)_files,$(DOCDIR),README.md CHANGELOG.md,644)
$(call $(1)_files,$(DOCDIR)/docs,$(wildcard docs/*.*),644)
$(call $(1)_files,$(DOCDIR)/proto,$(wildcard proto/*.proto proto/*.json),644)
$(call $(1)_files,$(DOCDIR)/examples,$(wildcard examples/*.*),644)
endef

installed_name = '$(DESTDIR)$(1)/$(notdir $(2:.in=))'

install_files = $(if $(2),install -D -m $(3) -t '$(DESTDIR)$(1)' $(2))
install_filled = $(foreach file,$(2),\
    packaging/expand-help $(file) $(BUILD)/bin | $(FILL_IN) \
    | install -D -m 644 /dev/stdin $(call installed_name,$(1),$(file)) &&) true
install_link = ln -sf $(2) '$(DESTDIR)$(1)'

uninstall_files = rm -f $(foreach file,$(2),$(call installed_name,$(1),$(file)))
uninstall_filled = $(uninstall_files)
uninstall_link = rm -f '$(DESTDIR)$(1)'

UPDATE_LOADER = $(if $(DESTDIR),,$(if $(SYSTEM_PREFIX),[ $$(id -u) != 0 ] || ldconfig))

.PHONY: install uninstall deb test-install

install: all
	@$(call installed_files,install)
	@$(UPDATE_LOADER)
	@$(if $(DESTDIR),,echo 'Installed under $(PREFIX).')

uninstall:
	@$(call installed_files,uninstall)
	@rmdir $(foreach part,/docs /proto /examples /,'$(DESTDIR)$(DOCDIR)$(part)') \
	    '$(DESTDIR)$(PREFIX)/lib/compiled' 2>/dev/null || true
	@$(UPDATE_LOADER)

deb: all
	@tools/packages deb
	@MAKE='$(MAKE)' packaging/deb $(BUILD) $(VERSION)

test-install: deb
	@MAKE='$(MAKE)' tests/install $(BUILD)/compiled_$(VERSION)_*.deb
