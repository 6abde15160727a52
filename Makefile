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

# In an environment of its own: the tokenizers that it pins are too new for the tests' Transformers.
benchmark: .venv-benchmarks/.package
	.venv-benchmarks/bin/python -m benchmarks

.venv-benchmarks/.package: pyproject.toml benchmarks/requirements.txt
	test -d .venv-benchmarks || $(PYTHON) -m venv .venv-benchmarks
	.venv-benchmarks/bin/pip install -q -e . -r benchmarks/requirements.txt
	touch $@

.venv/.package: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.tests: .venv/.package $(wildcard tests/requirements/*.txt)
	$(BIN)/pip install -q $(addprefix -r ,$(wildcard tests/requirements/*.txt))
	touch $@

# Slower checks, each in an environment of its own.
include $(wildcard tests/slow/*.mk)
