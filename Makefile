PYTHON ?= python3
BIN := .venv/bin
PYTEST = $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: fuzz test test-all gate lint format setup

fuzz: setup
	@$(BIN)/opwitness fuzz $(ARGS)

test: .venv/.test
	$(PYTEST) $(ARGS)

# `-m ""` undoes the default of leaving out the tests that need an extra or sweep every op.
test-all: .venv/.extras
	$(PYTEST) -m "" $(ARGS)

gate: setup
	$(BIN)/opwitness gate corpus --target bundled
	$(BIN)/opwitness gate corpus --target torch

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.tools
	$(BIN)/ruff check --fix --exit-zero --quiet .
	$(BIN)/ruff format .

setup: .venv/.core

INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt

.venv/.core: pyproject.toml constraints.txt
	@echo "Installing into .venv" >&2
	@test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@$(INSTALL) --editable .
	@touch $@

.venv/.test: .venv/.core
	$(INSTALL) --editable '.[test]'
	touch $@

.venv/.tools: .venv/.core
	$(INSTALL) --editable '.[dev]'
	touch $@

.venv/.extras: .venv/.core
	$(INSTALL) --editable '.[dev,dask,executorch,fbgemm,torch-mlir,triton]'
	@# For examples/. FlagGems pins an old numpy that it does not need.
	$(INSTALL) pyyaml sqlalchemy
	$(INSTALL) --no-deps flag_gems liger_kernel
	touch $@
