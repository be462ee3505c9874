PYTHON ?= python3
BIN := .venv/bin
SOURCES := pyproject.toml $(shell find collectives/_engine/native -name '*.[ch]')

# Without cached bytecode, every one of the thousands of processes that the tests start would compile its modules.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-cluster lint soak bench wheels clean

demo: .venv/installed
	$(BIN)/collectives run -n 4 docs/examples/gather.py
	$(BIN)/collectives run -n 4 docs/examples/digits.py

test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist worksteal

# Needs root, and the Debian packages that .ci/run installs. Tests with a deadline must not run beside those that
# take the whole machine, so it goes in three parts.
CLUSTER := 'cluster and not soak'
PROMPT := tests/cluster tests/control tests/functions tests/launcher/test_timeline.py $(wildcard tests/integrations/test_*.py)
GREEDY := tests/engine/test_whole_jobs.py tests/engine/test_large_jobs.py
test-cluster: .venv/heavy .venv/mpi4py-libraries
	$(BIN)/pytest -q -m $(CLUSTER) -n 2 --dist worksteal $(PROMPT)
	$(BIN)/pytest -q -m $(CLUSTER) $(GREEDY)
	$(BIN)/pytest -q -m $(CLUSTER) -n 2 --dist worksteal $(addprefix --ignore=,$(PROMPT) $(GREEDY))

# A stub hides its module from mypy, unless that is named.
STUBBED := $(wildcard collectives/_core/calls/*.py)
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --cache-dir .mypy_cache/calls --follow-imports silent $(STUBBED)
	$(BIN)/lint-imports

soak: .venv/heavy
	$(BIN)/pip install -q accelerate transformers expecttest
	$(BIN)/python -m tests.soak --calls 1000000 --faults 1000
	KILL_RUNS=200 $(BIN)/pytest -q -n 2 tests/control/test_random_kills.py
	$(BIN)/pytest -q -m soak

# Needs root for gloo and the shaped link, which run on test hosts. Leave the machine idle meanwhile.
# PLOT=docs/performance.png also draws that figure anew.
bench: .venv/heavy
	$(BIN)/python -m tests.benchmarks.patterns
	$(BIN)/python -m tests.benchmarks.mpi $(if $(PLOT),--plot $(PLOT))
	$(BIN)/python -m tests.benchmarks.full_host
	$(BIN)/python -m tests.benchmarks.costs
	$(BIN)/python -m tests.benchmarks.layer
	$(BIN)/python -m tests.benchmarks.gloo
	$(BIN)/python -m tests.benchmarks.shaped_link
	$(BIN)/python -m tests.benchmarks.graphs
	$(BIN)/collectives run -n 2 --transport tcp tests/benchmarks/many.py

# Needs micromamba, which fetches the Pythons and an old glibc from conda-forge.
PYTHONS ?= 3.11 3.12 3.13 3.14
DIST ?= dist
wheels: .venv/wheels .conda/sysroot $(addprefix .conda/,$(PYTHONS))
	.ci/wheels $(DIST) $(PYTHONS)

clean:
	rm -rf .conda dist .venv .peers build *.egg-info collectives/_engine/*.so

.venv/installed: $(SOURCES)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[test,lint]'
	$(BIN)/python -m compileall -q collectives launcher
	touch $@

.venv/heavy: .venv/installed
	$(BIN)/pip install -q torch==2.13.0 ray lightning
	touch $@

# Apart from the rest, so that the other tests run without the real mpi4py.
.venv/mpi4py-libraries: .venv/installed
	rm -rf $@
	$(BIN)/pip install -q --no-deps --target $@ mpi4py==4.1.2 schwimmbad==0.4.2 emcee==3.1.6 mpipool==2.2.1 \
		executorlib==1.11.0 dill errr multiprocess tblib

.venv/wheels: | .venv/installed
	$(BIN)/pip install -q auditwheel patchelf
	touch $@

CONDA = micromamba create -q -y -p $(abspath $@) --override-channels -c conda-forge

.conda/sysroot:
	$(CONDA) sysroot_linux-$(subst x86_64,64,$(shell uname -m))=2.28

.conda/3.%t:
	$(CONDA) python=3.$* python-freethreading pip

.conda/3.%:
	$(CONDA) python=3.$* pip

.conda/aarch64:
	$(CONDA) --platform linux-aarch64 python=3.12
