PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PORT ?= 8000
INSTALL := $(BIN)/python -m pip install -q --no-compile -c tests/constraints.txt
# Installs a release that only some tests load.
BESIDE := $(BIN)/python -m pip install -q --no-deps --no-compile --upgrade --target
# Packages are installed uncompiled, which is quick. Python must then cache what it compiles, or else each
# process that the tests start would compile torch and pandas from source again.
unexport PYTHONDONTWRITEBYTECODE
# Both workers import the same modules at once, and would each compile them all. Here two cores share that.
COMPILE := $(BIN)/python -c 'import torch._dynamo' & \
	$(BIN)/python -c 'import perfdb.api.app, playwright.sync_api, schemathesis, scipy.optimize'; wait

.PHONY: serve test lint system-packages

serve: $(VENV)/.serving
	$(BIN)/perfdb serve --port $(PORT)

# One thread for each of the two workers. `worksteal` keeps a file's tests, and so its fixtures, together.
test: $(VENV)/.testing system-packages
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal --durations=15

lint: $(VENV)/.testing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

system-packages:
	@tests/install-system-packages

# The system's own pip, where it can, installs the newest in half the time that venv and an upgrade take.
$(BIN)/python:
	$(PYTHON) -m venv --without-pip $(VENV)
	$(PYTHON) -m pip --python $@ install -q --no-compile pip uv 2>/dev/null \
		|| { $(PYTHON) -m venv $(VENV) && $@ -m pip install -q --upgrade pip; }

# uv takes a quarter of pip's time, but does not know of a mirror that only pip is configured for.
$(VENV)/.serving: pyproject.toml | $(BIN)/python
	$(BIN)/uv pip install -q --python $(BIN)/python -e . || $(BIN)/python -m pip install -q --no-compile -e .
	touch $@

# libtpu is not open source, and not every package index carries it.
$(VENV)/.testing: pyproject.toml tests/constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[gpu,ray,dev]'
	$(INSTALL) -e '.[tpu]' || echo 'warning: libtpu could not be installed; tests of the TPU compiler will be skipped'
	$(BESIDE) $(VENV)/triton/3.6.0 triton==3.6.0
	$(BESIDE) $(VENV)/tpu-inference/0.13.3 tpu-inference==0.13.3
	$(BESIDE) $(VENV)/tpu-inference/0.25.0 tpu-inference==0.25.0
	$(COMPILE)
	touch $@ $(VENV)/.serving
