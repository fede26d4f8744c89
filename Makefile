PYTHON ?= python3
VENV ?= .venv
DEVICE ?= cuda
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)
YEARS := $(BIN)/budgetlm eval $(DEMO) --data $(DEMO)/years/year.csv \
	--validation $(DEMO)/years/validation.csv --device cpu

PYTEST := $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal
FAST := -m "not slow and not matrix"
OLDEST_TORCH := $(shell sed -n 's/.*"torch>=\([0-9.]*\)".*/\1/p' pyproject.toml)
OLDEST := .tools/torch-$(OLDEST_TORCH)

.PHONY: demo test-fast test test-all oldest-torch test-oldest docs lint board wheel-check gpu-check gpu-study

# On the CPU, because a GPU would go over the embedded corpus hundreds of times in two minutes.
demo: $(VENV)/.installed
	$(BIN)/budgetlm train --minutes 2 --data builtin:sotu --device cpu --out $(DEMO)
	@$(BIN)/budgetlm fill $(DEMO) "The President of the United [MASK] spoke to the [MASK] people."
	@$(BIN)/python examples/speech_years.py $(DEMO)/years
	@printf "\nIn what year was a paragraph spoken? From 200 examples, without pretraining:\n"
	@$(YEARS) --untrained
	@printf "\nAnd with the two minutes of pretraining:\n"
	@$(YEARS) --save $(DEMO)/years/model
	@printf "\nIts guesses for three sentences that no president spoke:\n"
	@$(BIN)/budgetlm predict $(DEMO)/years/model \
		"The militia having been called forth, I lay before you the treaty concluded with the tribes." \
		"The railroads and great corporations engaged in interstate commerce should be supervised." \
		"Tonight, let's make sure every kid in America can get online and afford college."
	@echo "To type budgetlm yourself: source $(BIN)/activate"

test-fast: $(VENV)/.installed-dev
	$(PYTEST) $(FAST)

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not matrix"

# Every recipe, and the GPU tests, which are rehearsed on the CPU.
test-all: $(VENV)/.installed-dev
	GPU_CHECK_DEVICE=cpu $(PYTEST)

oldest-torch: $(OLDEST)/.installed

test-oldest: $(VENV)/.installed-dev oldest-torch
	PYTHONPATH=$(abspath $(OLDEST)) $(BIN)/python -c \
		'import torch; assert torch.__version__.startswith("$(OLDEST_TORCH)."), torch.__version__'
	PYTHONPATH=$(abspath $(OLDEST)) $(PYTEST) $(FAST)

docs: $(VENV)/.installed-dev
	NO_MKDOCS_2_WARNING=1 PATH="$(abspath $(BIN)):$$PATH" mkdocs build --strict

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

board: $(VENV)/.installed
	$(BIN)/budgetlm leaderboard verify
	$(BIN)/budgetlm leaderboard build

wheel-check:
	bash .ci/wheel $(PYTHON)

# These install nothing: they run from the checkout, in whatever environment $(PYTHON) has.
gpu-check gpu-study: export PYTHONPATH := src$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu-check:
	GPU_CHECK_DEVICE=$(DEVICE) $(PYTHON) -m pytest --quiet tests/gpu
	$(PYTHON) benchmarks/gpu_check.py --device $(DEVICE)

PARTS ?= modernbert race memory bert downstream
gpu-study:
	for part in $(PARTS); do \
		$(PYTHON) benchmarks/gpu_study.py $$part --device $(DEVICE) $(if $(DATA),--data '$(DATA)') \
			$(if $(TASKS),--tasks '$(TASKS)') || exit; \
	done

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into $(VENV). This takes a few minutes, once."
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into $(VENV). This takes a few minutes, once."
	$(INSTALL) --editable '.[dev]'
	@touch $(VENV)/.installed $@

# The lowest torch that pyproject.toml allows, in a folder that goes before the pinned one's.
$(OLDEST)/.installed: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --no-warn-conflicts --target $(OLDEST) 'torch==$(OLDEST_TORCH)'
	@touch $@
