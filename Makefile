PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench examples

demo: $(VENV)/.installed
	$(BIN)/python -m dspsim run scenarios/c3d.yaml

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks

examples: $(VENV)/.installed
	$(BIN)/python -m benchmarks.examples

# An environment of another Python version is replaced.
$(BIN)/python$(PYTHON_VERSION):
	@$(PYTHON) -c '' 2> /dev/null || { echo "$(PYTHON) was not found: install it from python.org, or with 'uv python install $(PYTHON_VERSION)'." >&2; exit 1; }
	$(PYTHON) -m venv $(if $(wildcard $(VENV)/pyvenv.cfg),--clear) $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python$(PYTHON_VERSION)
	$(BIN)/python -m pip install -q -e .
	$(BIN)/python -m compileall -q dspsim kernels
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python$(PYTHON_VERSION)
	$(BIN)/python -m pip install -q -e ".[$*]"
	$(BIN)/python -m compileall -q dspsim kernels
	touch $@
