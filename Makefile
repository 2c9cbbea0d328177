PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-versions lint benchmark gpu

demo: .venv/installed
	$(BIN)/ringwood train examples/demo/pipeline.yaml --restart

test: lint
	$(BIN)/pytest -q -n 2

# The suite on the oldest torch and transformers that are supported, and on the newest of each.
test-versions:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --editable '.[dev]' 'torch==2.11.*' 'transformers==5.17.*'
	.venv-oldest/bin/pytest -q -n 2
	$(PYTHON) -m venv .venv-newest
	.venv-newest/bin/pip install --quiet --upgrade --editable '.[dev]' torch transformers
	.venv-newest/bin/pytest -q -n 2

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed
	$(BIN)/python benchmarks/run.py $(DATA)

# It installs and downloads nothing, so $(PYTHON) must already have what docs/gpu.md lists.
gpu:
	$(PYTHON) -c 'import torch; assert torch.cuda.is_available(), "torch sees no GPU"'
	PYTHONPATH=$(CURDIR)/src $(PYTHON) -m pytest -q tests/gpu
	PYTHONPATH=$(CURDIR)/src HF_HUB_OFFLINE=1 $(PYTHON) benchmarks/gpu.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
