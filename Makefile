# Each target sets up what it needs in .venv. Only Python 3.11 or newer is required.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/.package
	$(BIN)/batchloom demo

test: lint
	$(BIN)/pytest -n 2

lint: .venv/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.package
	$(BIN)/pip install -q -r benchmarks/requirements.txt
	$(BIN)/python -m benchmarks

.venv/.package: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.tests: .venv/.package $(wildcard tests/requirements/*.txt)
	$(BIN)/pip install -q $(addprefix -r ,$(wildcard tests/requirements/*.txt))
	touch $@
