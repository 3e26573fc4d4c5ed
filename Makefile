# With the conda environment of environment.yml active, the targets use it. Otherwise they build .venv.
SEED ?= 0
PYTHON3 ?= python3
# Linux's usual torch brings gigabytes of CUDA. This may name an index that has builds without it.
TORCH_INDEX ?=
TORCH := $(shell grep '^torch==' constraints.txt)
ifneq ($(shell test -n "$$CONDA_PREFIX" && test -x "$$CONDA_PREFIX/bin/labkit" && echo active),)
BIN := "$(CONDA_PREFIX)/bin"
else
BIN := .venv/bin
FOR_NOTEBOOKS := .venv/installed-for-notebooks
FOR_DEVELOPERS := .venv/installed
endif
PYTHON := $(BIN)/python
PIP_INSTALL := $(PYTHON) -m pip install --constraint constraints.txt
# A notebook's cells must stay in one process, so each file goes whole to one core. The two
# variables put idle threads to sleep, which would otherwise spin on the other process's core.
PYTEST := OPENBLAS_THREAD_TIMEOUT=4 OMP_WAIT_POLICY=PASSIVE \
  $(PYTHON) -m pytest --numprocesses auto --dist loadfile --no-loadscope-reorder

.PHONY: lab install quick test system lint notebooks site bench bench-jax data reproduce

lab: $(FOR_NOTEBOOKS)
	$(PYTHON) -m labkit start notebooks $(ARGS)

install: $(FOR_DEVELOPERS)

.venv/installed-for-notebooks: pyproject.toml constraints.txt
	@$(PYTHON3) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
	  || { echo "This needs Python 3.11 or later. Name one: make lab PYTHON3=python3.12" >&2; exit 1; }
	$(PYTHON3) -m venv .venv
	$(PIP_INSTALL) --editable .
	$(PIP_INSTALL) --no-deps $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) "$(TORCH)+cpu" 2>/dev/null \
	  || echo "Found no CPU build of PyTorch, so taking the usual one. The README says how to avoid it."
	$(PIP_INSTALL) "torch; sys_platform != 'darwin' or platform_machine != 'x86_64'"
	$(PYTHON) -m labkit compile
	touch $@

.venv/installed: .venv/installed-for-notebooks
	$(PIP_INSTALL) --editable ".[dev]"
	touch $@

# Google Colab's packages, and then the lab as a student there installs it. See tests/system/test_colab.py.
.venv/colab/installed: pyproject.toml tests/system/colab-versions.txt
	$(firstword $(wildcard .venv/bin/python) $(PYTHON3)) -m venv --clear .venv/colab
	.venv/colab/bin/pip install --requirement tests/system/colab-versions.txt
	.venv/colab/bin/pip install --editable .
	touch $@

quick: install
	$(PYTHON) -m pytest -m quick $(ARGS)

test: install
	$(PYTEST) --ignore tests/system $(ARGS)

system: install .venv/colab/installed
	$(PYTEST) tests/system $(ARGS)

lint: install
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(BIN)/lint-imports --no-cache

notebooks: install
	$(PYTHON) tools/refresh_notebooks.py notebooks/*.ipynb

site: install
	$(PYTHON) -m tools.build_site site

bench: install
	$(PYTHON) -m benchmarks $(ARGS)

# JAX is only this benchmark's baseline, so it has an environment of its own.
.venv/jax/installed: pyproject.toml
	$(PYTHON3) -m venv .venv/jax
	.venv/jax/bin/pip install --constraint constraints.txt --editable . jax
	touch $@

bench-jax: .venv/jax/installed
	.venv/jax/bin/python -m benchmarks.jax_peer

data: install
	$(PYTHON) -m tools.reacher_data --seed $(SEED) $(ARGS)

reproduce: install
	$(PYTHON) -m tools.reacher_networks
