PYTHON ?= python3
MARKS ?= not slow
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable

.PHONY: train test test-all lint pytest gpu

train: .venv/.core
	$(BIN)/python src/train.py $(ARGS)

test: .venv/.test
	$(MAKE) --no-print-directory --jobs 2 lint pytest

test-all:
	$(MAKE) --no-print-directory test MARKS=

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

pytest: .venv/.test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m "$(MARKS)"

# To use the torch that a machine already has, give its interpreter: make gpu GPU_PYTHON=python3
GPU_PYTHON ?= $(BIN)/python
gpu: export PYTHONPATH := $(CURDIR)/src:$(PYTHONPATH)
gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),.venv/.test)
	@$(GPU_PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('make gpu needs a GPU, and torch finds none.')"
	$(GPU_PYTHON) -m pytest tests/test_gpu.py tests/test_ops.py
	$(GPU_PYTHON) benchmarks/gpu.py $(if $(ARXIV),--arxiv $(ARXIV))

.venv/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/.test: .venv/.core
	$(INSTALL) '.[test]'
	touch $@
