# The benchmarks against inference engines and BLAS libraries. Those peers have an environment of
# their own, which sees the packages of the tests and keeps the exported models.

PEERS_ENV = $(PYTHON_ENV)-bench
PEERS_PYTHON = PYTHONPATH=$(abspath $(BUILD))/python COMPILED_TEST_BUILD=$(abspath $(BUILD)) \
    $(PEERS_ENV)/bin/python
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
LIMITS := $(BUILD)/tests/bench/limits-native.so \
    $(if $(filter x86_64,$(shell uname -m)),$(BUILD)/tests/bench/limits-avx2.so)

.PHONY: bench-engines bench-export bench-products bench-decoding bench-training

$(PEERS_ENV)/.installed: tests/bench/requirements.txt | $(PYTHON_ENV)/.installed
	$(PYTHON_ENV)/bin/python -m venv --without-pip $(PEERS_ENV)
	$(PYTHON_ENV)/bin/python $(SITE_PACKAGES) >$$($(PEERS_ENV)/bin/python $(SITE_PACKAGES))/tests.pth
	$(PEERS_ENV)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

# conda-forge has current builds of all three for OpenMP, which Debian and PyPI do not.
$(PEERS_ENV)/libraries/.installed: | $(PEERS_ENV)/.installed
	@command -v micromamba >/dev/null || { echo "The BLAS peers need micromamba." >&2; exit 1; }
	micromamba create -y -q -p $(@D) -c conda-forge 'onednn=*=omp*' 'libopenblas=*=openmp*' \
	    $(if $(filter x86_64,$(shell uname -m)),mkl)
	@touch $@

$(BUILD)/tests/bench/limits-%.so: tests/bench/limits.c
	@mkdir -p $(@D)
	$(CC) -O2 -march=$(subst avx2,haswell,$*) -ffp-contract=fast -fopenmp -fPIC -shared -o $@ $<

$(BUILD)/tests/bench/call_repeatedly.so: $(BUILD)/obj/tests/bench/call_repeatedly.o
	@mkdir -p $(@D)
	$(LINK) -shared -o $@ $<

bench-engines: all python $(LIMITS) $(PEERS_ENV)/.installed
	@$(PEERS_PYTHON) tests/bench/engines.py

$(BUILD)/tests/bench/first_result: $(BUILD)/obj/tests/bench/first_result.o $(BUILD)/lib/libcompiled.so
	@mkdir -p $(@D)
	$(LINK) -o $@ $< -L$(BUILD)/lib -Wl,-rpath,$(abspath $(BUILD))/lib -lcompiled

bench-export: all python $(PEERS_ENV)/.installed \
    $(addprefix $(BUILD)/tests/bench/,first_result model_client.so)
	@$(PEERS_PYTHON) tests/bench/export.py

bench-products: all $(LIMITS) $(PEERS_ENV)/libraries/.installed \
    $(addprefix $(BUILD)/tests/bench/,regions_client.so call_repeatedly.so)
	@$(PEERS_PYTHON) tests/bench/products.py

bench-decoding: all python $(LIMITS) $(PEERS_ENV)/.installed
	@$(PEERS_PYTHON) tests/bench/decoding.py

BASELINE ?= c00468e
BASELINE_TREE ?= $(BUILD)/bench/$(BASELINE)

$(BASELINE_TREE)/Makefile:
	@mkdir -p $(@D)
	git archive $(BASELINE) | tar -x -C $(@D)

bench-training: all python $(PYTHON_ENV)/.installed $(BASELINE_TREE)/Makefile
	@$(MAKE) --no-print-directory -s $(EVERY_CORE) -C $(BASELINE_TREE) BUILD=build all python
	@$(BENCH_PYTHON) tests/bench/training.py $(BASELINE) $(BASELINE_TREE)
