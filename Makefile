PYTHON ?= python3
VENV ?= .venv
PRESET ?= rotation
BIN := $(VENV)/bin
# uv provides the Python of .python-version. Where uv is missing, any Python can install it.
UV := $(or $(shell command -v uv),.venv-uv/bin/uv)

.PHONY: run test lint install constraints peers

run: install
	$(BIN)/rewardsim-tf train $(PRESET) --out runs/$(PRESET)
	$(BIN)/rewardsim-tf evaluate runs/$(PRESET)
	$(BIN)/rewardsim-tf export runs/$(PRESET) --out exports/$(PRESET)

# glibc would return each large tensor's memory to the system, and fault it in again.
test: export MALLOC_MMAP_THRESHOLD_ = 1000000000
test: export MALLOC_TRIM_THRESHOLD_ = 1000000000
# Each of the two test processes gets one core.
test: export TF_NUM_INTRAOP_THREADS = 1
test: export TF_NUM_INTEROP_THREADS = 1
test: export OMP_NUM_THREADS = 1
test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed

$(VENV)/.installed: setup.cfg constraints.txt .python-version | $(UV)
	$(UV) venv --quiet --clear --seed $(VENV)
	$(UV) pip install --quiet --python $(VENV) --compile-bytecode \
		--constraint constraints.txt --editable '.[dev]'
	touch $@

# Run from /, because pyenv would fail on a .python-version that it has not installed.
.venv-uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/pip install --quiet uv

# The benchmarks' peers, in an environment of their own because they require PyTorch.
peers: | $(UV)
	$(UV) venv --quiet --clear .venv-peers
	$(UV) pip install --quiet --python .venv-peers \
		--editable . --requirement benchmarks/peers/requirements.txt

# Locks the latest release of each library that setup.cfg allows, for every platform.
constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --python-version 3.14 --no-annotate \
		--no-header setup.cfg --extra dev --output-file constraints.txt
