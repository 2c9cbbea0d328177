# The Python that .python-version names, where it is installed.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraints constraints.txt

# uv installs no bytecode. Where none may be written, every process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint benchmark gpu constraints

demo: .venv/for-demo
	$(BIN)/ringwood train examples/demo/pipeline.yaml --restart

test: lint
	$(BIN)/pytest -q -n 2

lint: .venv/for-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/for-tests
	$(BIN)/python benchmarks/run.py $(DATA)

# It installs and downloads nothing, so $(PYTHON) must already have what docs/gpu.md lists.
gpu:
	$(PYTHON) -c 'import torch; assert torch.cuda.is_available(), "torch sees no GPU"'
	PYTHONPATH=$(CURDIR)/src $(PYTHON) -m pytest -q tests/gpu
	PYTHONPATH=$(CURDIR)/src HF_HUB_OFFLINE=1 $(PYTHON) benchmarks/gpu.py

# Pin the latest releases that resolve.
constraints: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --upgrade --no-annotate \
		--custom-compile-command 'make constraints' --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/for-demo: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/for-tests: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[math,onnx,serve,tensorboard,wandb]' --group dev
	touch $@
