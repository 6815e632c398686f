# `make python` lays the Python package out in $(BUILD)/python, ready for PYTHONPATH. pip runs
# `make python-programs` with its own PYTHON and PACKAGE; see client/python/setup.py.

PYTHON ?= $(firstword $(wildcard $(PYTHON_ENV)/bin/python) python3)
PACKAGE ?= $(BUILD)/python/compiled
WHEELS ?= $(BUILD)/dist
ZYGOTE_LIBRARY := lib/compiled/zygote.so

BENCHMARKS += bench-backend bench-dropin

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

python-programs: $(PACKAGE)/_native.abi3.so $(PACKAGED_PROGRAMS)

python: PACKAGE_INFO = $(BUILD)/python/compiled-$(VERSION).dist-info
python: python-programs
	@ln -sfr client/python/compiled/*.py $(PACKAGE)
	@install -D -m 644 -t $(PACKAGE_INFO) client/python/entry_points.txt
	@printf 'Metadata-Version: 2.1\nName: compiled\nVersion: $(VERSION)\n' >$(PACKAGE_INFO)/METADATA

# A wheel that carries its shared libraries.
wheel: all
	@rm -rf $(BUILD)/wheel client/python/build
	$(PYTHON) -m pip wheel -q --no-deps --no-build-isolation -w $(BUILD)/wheel ./client/python
	PATH="$(PYTHON_ENV)/bin:$$PATH" auditwheel repair --strip -w $(WHEELS) $(BUILD)/wheel/*.whl

lint-python: lint-python-types

lint-python-types:
	cd client/python && $(PYTHON_ENV)/bin/mypy

bench-dropin: all python
	@PYTHONPATH=$(abspath $(BUILD))/python:tests/torch $(BENCH_PYTHON) tests/bench/dropin.py

bench-backend: all python
	@PYTHONPATH=$(abspath $(BUILD))/python:tests/bench $(BENCH_PYTHON) tests/bench/backend.py $(CASES)
