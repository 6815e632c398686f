# `make python` lays the Python package out in $(BUILD)/python, ready for PYTHONPATH. pip runs
# `make python-programs` with its own PYTHON and PACKAGE; see client/python/setup.py.

PYTHON ?= $(firstword $(wildcard $(PYTHON_ENV)/bin/python) python3)
PACKAGE ?= $(BUILD)/python/compiled
WHEELS ?= $(BUILD)/dist
WHEEL_TOOLS = $(PYTHON_ENV)-wheel
ZYGOTE_LIBRARY := lib/compiled/zygote.so

.PHONY: python python-programs wheel lint-python-types bench-backend bench-dropin

all: $(BUILD)/$(ZYGOTE_LIBRARY)

# The daemon's code, for a Python interpreter to load; see daemon/kernel/python.h.
$(BUILD)/$(ZYGOTE_LIBRARY): $(filter-out %/daemon/main.o,$(DAEMON_OBJECTS))
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $^ $(call libraries,$(DAEMON_PACKAGES))

$(BUILD)/obj/client/python/%.o tidy/client/python/%: ALL_CPPFLAGS += \
    -isystem $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')

$(PACKAGE)/_native.abi3.so: $(call objects,client/python/native) $(LIBRARY_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,-Bsymbolic -o $@ $^ $(call libraries,$(CLIENT_PACKAGES))

PACKAGED_PROGRAMS := $(addprefix $(PACKAGE)/,bin/compiled bin/compilectl $(ZYGOTE_LIBRARY))

$(PACKAGED_PROGRAMS): $(PACKAGE)/%: $(BUILD)/%
	install -D $< $@

# Generated code links SLEEF. A wheel holds no symbolic link, so a linker script stands for one.
$(PACKAGE)/lib/compiled/libsleef.so: SLEEF = $(shell $(CC) -print-file-name=libsleef.so.3)
$(PACKAGE)/lib/compiled/libsleef.so:
	install -D -t $(@D) $(SLEEF)
	echo 'INPUT($(notdir $(SLEEF)))' >$@

python-programs: $(PACKAGE)/_native.abi3.so $(PACKAGED_PROGRAMS) $(PACKAGE)/lib/compiled/libsleef.so
# auditwheel counts on every host to have GLib, which minimal images do not.
ifdef BUNDLE_GLIB
	install -t $(PACKAGE)/lib/compiled $$($(PKG_CONFIG) --variable=libdir glib-2.0)/libglib-2.0.so.0
	patchelf --set-rpath '$$ORIGIN:$$ORIGIN/../lib/compiled' $(PACKAGED_PROGRAMS)
endif

python: PACKAGE_INFO = $(BUILD)/python/compiled-$(VERSION).dist-info
python: python-programs
	@find $(PACKAGE) -maxdepth 1 -xtype l -delete
	@ln -sfr client/python/compiled/*.py $(PACKAGE)
	@$(PYTHON) -m compileall -q -l $(PACKAGE)
	@install -D -m 644 -t $(PACKAGE_INFO) client/python/entry_points.txt
	@printf 'Metadata-Version: 2.1\nName: compiled\nVersion: $(VERSION)\n' >$(PACKAGE_INFO)/METADATA

$(WHEEL_TOOLS)/bin/auditwheel:
	python3 -m venv $(WHEEL_TOOLS)
	$(WHEEL_TOOLS)/bin/pip install -q --disable-pip-version-check 'setuptools>=70.1' patchelf auditwheel

# A wheel that carries its shared libraries.
wheel: export PATH := $(WHEEL_TOOLS)/bin:$(PATH)
wheel:
	@tools/packages build python venv
	@$(MAKE) --no-print-directory -s $(WHEEL_TOOLS)/bin/auditwheel
	@rm -rf $(BUILD)/wheel client/python/build
	BUNDLE_GLIB=1 pip wheel -q --no-deps --no-build-isolation -w $(BUILD)/wheel ./client/python
	auditwheel repair --strip -w $(WHEELS) $(BUILD)/wheel/*.whl 2>$(BUILD)/wheel/log \
	    || { cat $(BUILD)/wheel/log; exit 1; }
	@rm -rf client/python/build
	@ls $(WHEELS)/*.whl

lint-python: lint-python-types

lint-python-types:
	cd client/python && $(PYTHON_ENV)/bin/mypy

bench-dropin: all python
	@PYTHONPATH=$(abspath $(BUILD))/python:tests/torch $(BENCH_PYTHON) tests/bench/dropin.py $(MODELS)

bench-backend: all python
	@PYTHONPATH=$(abspath $(BUILD))/python:tests/bench $(BENCH_PYTHON) tests/bench/backend.py $(MODELS)
