PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PEER := .venv-transformers
OPTIMUM := .venv-optimum
UV := .venv-uv/bin/uv
# The machine's Python if it is new enough. Otherwise uv finds a 3.11, or downloads one.
SUITABLE_PYTHON = $(shell $(PYTHON) -c 'import sys; \
	print(sys.executable if (3, 11, 4) <= sys.version_info < (3, 13) else ">=3.11.4,<3.12")')
# tensorflow-tpu and tensorflow share a folder. Once this file exists, every install takes the first, and never the second.
TPU_MARK := $(VENV)/excluded-for-tpu.txt
TPU_WHEEL := --excludes $(TPU_MARK) tensorflow-tpu==2.19.1
# uv installs the 3 GB in under a minute; compiled bytecode halves TensorFlow's start-up.
INSTALL = $(UV) pip install --quiet --native-tls --compile-bytecode --python $(BIN)/python -c constraints.txt \
	$(if $(wildcard $(TPU_MARK)),$(TPU_WHEEL))

.PHONY: run test test-all test-quick lint docs bench smoke-gpu smoke-tpu install install-cuda install-tpu install-tpu-check lock

run: install
	$(BIN)/python -m experiments $(ARGS)

test: lint
	$(BIN)/pytest -n 2 --dist worksteal -m "not heavy" $(ARGS)

test-all: lint $(PEER)/.installed $(OPTIMUM)/.installed
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

test-quick: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not (heavy or slow or hub or shared or browser)" $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: install $(PEER)/.installed $(OPTIMUM)/.installed
	for name in $(if $(ARGS),,whole_commands serving http_server); do \
		$(BIN)/python benchmarks/$$name.py $(CURDIR)/$(PEER)/bin/python || exit; done
	cd benchmarks && ../$(BIN)/python -m speed --peer-python $(CURDIR)/$(PEER)/bin/python $(ARGS)

smoke-gpu: install-cuda
	$(BIN)/python benchmarks/smoke.py --device GPU strategy=mirrored $(ARGS)

smoke-tpu: install-tpu
	$(BIN)/python benchmarks/smoke.py --device TPU strategy=tpu $(ARGS)

install: $(VENV)/.installed

install-cuda: install
	$(INSTALL) -e '.[cuda]'

# The dry run comes first, so that an install that cannot succeed leaves the environment as it was.
install-tpu: install
	echo tensorflow > $(TPU_MARK).new
	$(INSTALL) --dry-run --excludes $(TPU_MARK).new tensorflow-tpu==2.19.1
	mv $(TPU_MARK).new $(TPU_MARK)
	$(UV) pip uninstall --quiet --python $(BIN)/python tensorflow
	$(INSTALL) $(TPU_WHEEL) --reinstall-package tensorflow-tpu

install-tpu-check: install
	$(INSTALL) -e '.[tpu-check]'

docs: install
	$(BIN)/python -m experiments.commands.reference > docs/keys.md

lock: $(UV)
	$(UV) pip compile --quiet --native-tls --no-header --no-annotate --python-version 3.11.4 --extra dev \
		pyproject.toml -o constraints.txt

# A system's Python may come with only one of pip and venv.
$(UV):
	$(PYTHON) -m pip install --quiet --target .venv-uv uv==0.13.15 \
		|| { $(PYTHON) -m venv .venv-uv && .venv-uv/bin/pip install --quiet uv==0.13.15; }

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --native-tls --seed --clear --python '$(SUITABLE_PYTHON)' $(VENV)

$(VENV)/.installed: pyproject.toml setup.py constraints.txt | $(UV) $(BIN)/python
	$(INSTALL) -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml setup.py constraints.txt | $(UV) $(BIN)/python
	$(INSTALL) -e '.[dev]'
	touch $(VENV)/.installed $@

# Transformers needs an older `tokenizers` than constraints.txt has.
$(PEER)/.installed: benchmarks/speed/requirements.txt | $(BIN)/python
	$(BIN)/python -m venv $(PEER)
	$(PEER)/bin/pip install --quiet -r $<
	touch $@

# Optimum needs an older Transformers still.
$(OPTIMUM)/.installed: tests/export/optimum-requirements.txt | $(BIN)/python
	$(BIN)/python -m venv $(OPTIMUM)
	$(OPTIMUM)/bin/pip install --quiet -r $<
	touch $@
