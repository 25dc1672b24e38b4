PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# An environment that has torchvision, timm and litdata. Name your own, or let test-vision build this one.
VISION_VENV ?= .venv-vision
LOWEST_VENV ?= .venv-lowest
# A small build of torch. Set it to torch==2.4.0, the lowest, where a CUDA build's gigabytes do not matter.
LOWEST_TORCH ?= $(shell grep ^torch== constraints.txt)
LOWEST_TESTS ?= tests/cli tests/scenario tests/probe/test_readers.py tests/probe/test_formats.py tests/probe/test_undecoded.py
OLD_ENV ?= .venv-old
TRACEML_VENV ?= .venv-traceml
SITE := import sysconfig; print(sysconfig.get_path('purelib'))
WHEELS ?= .gpu-wheels
GPU_OUT ?= benchmarks/out/gpu-check
GPU_PYTHON_VERSION ?= $(shell $(PYTHON) -c "import platform; print(platform.python_version())")

.PHONY: setup demo app browser old-environment test test-slow test-vision test-lowest lint bench bench-tuning bench-live bench-stages bench-recording bench-traceml gpu-check gpu-wheels
.NOTPARALLEL:

# Compiled as a wheel's install is. Under PYTHONDONTWRITEBYTECODE every process of the tests would compile it again.
setup: $(INSTALLED)
	$(BIN)/python -m compileall -q simloader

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

# The oldest Python and torch that a program may run under. Without micromamba, their tests are skipped.
old-environment:
	@test -x $(OLD_ENV)/bin/python || ! command -v micromamba >/dev/null \
		|| micromamba create --quiet --yes --prefix "$(abspath $(OLD_ENV))" --channel conda-forge python=3.9 "pytorch=2.0.0=cpu*" "numpy<2"

test: setup browser old-environment
	SIMLOADER_OLD_PYTHON="$(abspath $(OLD_ENV))/bin/python" $(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not slow"

test-slow: setup
	$(BIN)/python -m pytest --numprocesses 2 -m slow

# These libraries need a newer torch than the pinned one. They run the scripts, while simloader runs from .venv.
.venv-vision/.installed: calibrate/scripts/requirements-vision.txt
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@

test-vision: setup $(filter .venv-vision/.installed,$(VISION_VENV)/.installed)
	SIMLOADER_VISION_PYTHON="$(abspath $(VISION_VENV))/bin/python" $(BIN)/python -m pytest -m vision tests/libraries

# The lowest version of each library that pyproject.toml allows, in an environment that is built afresh.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST_VENV)
	$(LOWEST_VENV)/bin/python -m pip install --quiet --no-deps "$(LOWEST_TORCH)" uv
	$(LOWEST_VENV)/bin/uv pip install --quiet --python $(LOWEST_VENV) --constraints constraints.txt pytest hypothesis
	$(LOWEST_VENV)/bin/uv pip install --quiet --python $(LOWEST_VENV) --resolution lowest-direct \
		--requirements pyproject.toml --extra readers --extra dask
	PYTHONPATH="$(CURDIR)" $(LOWEST_VENV)/bin/python -m pytest $(LOWEST_TESTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Benchmarks want a machine that does nothing else. Each part runs alone too: make bench-accuracy
bench: $(addprefix bench-,demo model programs device stages accuracy memory ranks tuning first_answer live plan recording loops causes top compare logs speed fidelity)

# Run this where there is a network, with the GPU machine's version of Python, and take the folder along.
gpu-wheels:
	$(PYTHON) -m pip download --quiet --only-binary :all: --python-version $(GPU_PYTHON_VERSION) \
		--requirement benchmarks/requirements-gpu-check.txt --constraint constraints.txt --dest $(WHEELS)
	rm -f $(WHEELS)/numpy-*
	du -sh $(WHEELS)

# PYTHON has torch and numpy. Nothing is installed into it.
gpu-check:
	$(PYTHON) benchmarks/gpu_check.py $(GPU_OUT) --wheels $(WHEELS)

bench-tuning bench-live: setup
	$(BIN)/python -m pip install --quiet --constraint constraints.txt loadtune==0.3.0
	$(BIN)/python benchmarks/$(@:bench-%=%).py

# TraceML gets an environment of its own, which takes torch from ours.
bench-traceml: setup
	test -x $(TRACEML_VENV)/bin/python || $(BIN)/python -m venv $(TRACEML_VENV)
	$(TRACEML_VENV)/bin/python -m pip install --quiet traceml-ai==0.5.0
	$(BIN)/python -c "$(SITE)" > "$$($(TRACEML_VENV)/bin/python -c "$(SITE)")/torch.pth"
	$(BIN)/python benchmarks/compare_traceml.py $(TRACEML_VENV)

bench-stages: setup
	$(BIN)/python benchmarks/stages.py
	$(BIN)/python benchmarks/stages.py cures

bench-recording: setup
	for task in overhead waiting predict healthy long; do $(BIN)/python benchmarks/recording.py $$task || exit; done

bench-%: setup
	$(BIN)/python benchmarks/$*.py
