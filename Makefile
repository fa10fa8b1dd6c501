PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.13.0
LATEST := torch==2.14.1 torchvision==0.29.1 timm

.PHONY: demo test test-hub test-latest bench lint

demo: .venv/.base
	$(BIN)/python examples/demo.py

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

test-hub: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal -m hub

# The main tests again on the latest torch, with those that need torchvision.
test-latest: .venv-latest/.dev
	OMP_NUM_THREADS=1 .venv-latest/bin/pytest -n 2 --dist worksteal -m 'not hub'

# The peers are installed only here.
bench: .venv/.dev
	$(BIN)/pip install --quiet $(TORCH) ninja polygraphy onnx-graphsurgeon mindstudio-probe
	$(BIN)/python benchmarks/run.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH) --editable .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]'
	touch $@

.venv-latest/.dev: pyproject.toml
	$(PYTHON) -m venv .venv-latest
	.venv-latest/bin/pip install --quiet $(LATEST) --editable '.[dev]'
	touch $@
