PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PEER := .venv-transformers
# uv installs the 3 GB in under a minute; compiled bytecode halves TensorFlow's start-up.
INSTALL := $(BIN)/uv pip install --quiet --native-tls --compile-bytecode --python $(BIN)/python -c constraints.txt

.PHONY: run test lint bench install install-cuda install-tpu install-tpu-check lock

run: install
	$(BIN)/python -m experiments $(ARGS)

test: lint
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install $(PEER)/.installed
	cd benchmarks && ../$(BIN)/python -m speed --peer-python $(CURDIR)/$(PEER)/bin/python $(ARGS)

install: $(VENV)/.installed

install-cuda: install
	$(INSTALL) -e '.[cuda]'

# This wheel shares its folder with `tensorflow`, so it must be installed last.
install-tpu: install
	$(BIN)/uv pip install --native-tls --compile-bytecode --python $(BIN)/python --no-deps --reinstall \
		tensorflow-tpu==2.20.0 'libtpu~=0.0.14'

install-tpu-check: install
	$(INSTALL) -e '.[tpu-check]'

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --native-tls --no-header --no-annotate --extra dev pyproject.toml -o constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv==0.13.15

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e '.[dev]'
	touch $(VENV)/.installed $@

# Transformers needs an older `tokenizers` than we do.
$(PEER)/.installed: benchmarks/speed/requirements.txt
	$(PYTHON) -m venv $(PEER)
	$(PEER)/bin/pip install --quiet -r $<
	touch $@
