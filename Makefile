PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: setup demo test lint bench bench-demo bench-accuracy

setup: $(INSTALLED)

# The pinned torch comes first: any other order may resolve to a CUDA build of several GB.
$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt torch
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/simloader demo

test: setup
	$(BIN)/python -m pytest --numprocesses 2

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Benchmarks want a machine that does nothing else.
bench: bench-demo bench-accuracy

bench-demo: setup
	$(BIN)/python benchmarks/demo.py

bench-accuracy: setup
	$(BIN)/python benchmarks/accuracy.py
