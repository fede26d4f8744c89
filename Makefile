PYTHON ?= python3
VENV ?= .venv
DEVICE ?= cuda
BIN := $(VENV)/bin
# Python compiles the modules that are imported, once. pip would compile four times as many.
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)
YEARS := $(BIN)/budgetlm eval $(DEMO) --data $(DEMO)/years/year.csv \
	--validation $(DEMO)/years/validation.csv --device cpu

STARTUP := $(abspath tests/startup)
PYTEST = PYTHONPATH=$(STARTUP)$(TORCH_PATH)$(if $(PYTHONPATH),:$(PYTHONPATH)) \
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal
FAST := -m "not slow and not matrix"
OLDEST_TORCH := $(shell sed -n 's/.*"torch>=\([0-9.]*\)".*/\1/p' pyproject.toml)
OLDEST := .tools/torch-$(OLDEST_TORCH)
# What these test does not compute with torch, so its version cannot matter.
WITHOUT_TORCH = tests/analysis tests/docs tests/leaderboard \
	$(shell grep -L 'import torch' tests/data/test_*.py tests/slips/test_*.py)

.PHONY: demo test-fast test test-all oldest-torch test-oldest docs lint workflows board wheel-check gpu-check gpu-study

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

test-all: $(VENV)/.installed-dev
	$(PYTEST)

oldest-torch: $(OLDEST)/.installed

# The GPU tests are rehearsed here, on the CPU, because from PyPI this torch is a CUDA build.
test-oldest: TORCH_PATH := :$(abspath $(OLDEST))
test-oldest: $(VENV)/.installed-dev oldest-torch
	PYTHONPATH=$(abspath $(OLDEST)) $(BIN)/python -c \
		'import torch; assert torch.__version__.startswith("$(OLDEST_TORCH)."), torch.__version__'
	GPU_CHECK_DEVICE=cpu $(PYTEST) $(FAST) $(addprefix --ignore=,$(WITHOUT_TORCH))
	$(PYTEST) -m "not matrix" -k check_compiling tests/model/test_contract.py

docs: $(VENV)/.installed-dev
	NO_MKDOCS_2_WARNING=1 PATH="$(abspath $(BIN)):$$PATH" mkdocs build --strict

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

workflows:
	.ci/tools
	PATH="$(abspath .tools/bin):$$PATH" actionlint

board: $(VENV)/.installed
	$(BIN)/budgetlm leaderboard verify
	$(BIN)/budgetlm leaderboard build

wheel-check: $(VENV)/.installed-dev
	PYTHONPATH=$(STARTUP) bash .ci/wheel $(VENV)

# These install nothing: they run from the checkout, in whatever environment $(PYTHON) has.
CHECKOUT := $(PYTHON) benchmarks/from_checkout.py
gpu-check:
	GPU_CHECK_DEVICE=$(DEVICE) $(CHECKOUT) -m pytest --quiet tests/gpu
	$(CHECKOUT) benchmarks/gpu_check.py --device $(DEVICE)

PARTS ?= modernbert race memory bert convolution downstream
gpu-study:
	for part in $(PARTS); do \
		$(CHECKOUT) benchmarks/gpu_study.py $$part --device $(DEVICE) $(if $(DATA),--data '$(DATA)') \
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
