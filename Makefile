PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: setup demo app browser test lint bench bench-tuning bench-recording
.NOTPARALLEL:

setup: $(INSTALLED)

# The pinned torch comes first: any other order may resolve to a CUDA build of several GB.
$(INSTALLED): pyproject.toml setup.py constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt torch
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/simloader demo

app: setup
	$(BIN)/simloader app

# The browser tests use SIMLOADER_CHROMIUM, a Chromium on the PATH, or Playwright's own.
browser: setup
	@test -n "$$SIMLOADER_CHROMIUM" || command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| $(BIN)/python -m playwright install chromium \
		|| echo "No Chromium was found or could be installed: the browser tests will be SKIPPED."

test: setup browser
	$(BIN)/python -m pytest --numprocesses 2

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Benchmarks want a machine that does nothing else. Each part runs alone too: make bench-accuracy
bench: $(addprefix bench-,demo accuracy memory ranks tuning recording logs speed)

bench-tuning: setup
	$(BIN)/python -m pip install --quiet --constraint constraints.txt loadtune==0.3.0
	$(BIN)/python benchmarks/tuning.py

bench-recording: setup
	for task in overhead waiting predict healthy long; do $(BIN)/python benchmarks/recording.py $$task || exit; done

bench-%: setup
	$(BIN)/python benchmarks/$*.py
