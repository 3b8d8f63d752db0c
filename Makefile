PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
# The tests are mostly small processes starting, so two at a time with a thread each is quickest.
# Each of those would compile the package afresh where Python is told to write no bytecode.
PYTEST := $(BIN)/python -m compileall -q fsqa && OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal
export MLFLOW_DISABLE_TELEMETRY := true

.PHONY: install quickstart test test-slow test-cluster gpu lint generate

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --constraint constraints.txt --editable ".[dev,distributed,postgres]"
	@# pip would compile on one core. Like pip, this passes over files meant for other Pythons.
	$(BIN)/python -W ignore -m compileall -qq -j0 .venv/lib || true
	touch $@

quickstart: install
	$(BIN)/fsqa study run quickstart

test: install
	$(PYTEST)

test-slow: install
	$(PYTEST) -m slow

test-cluster: install
	$(BIN)/pytest -m cluster

# DATA is the benchmarks' folder of public data: see docs/speed.md.
gpu: install
	$(BIN)/python -c "import torch; assert torch.accelerator.is_available(), 'there is no GPU'"
	$(BIN)/pytest tests/test_devices.py
	$(BIN)/python -m benchmarks $(DATA) trials short long smart predict

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

generate: install
	$(BIN)/python tools/generate.py
