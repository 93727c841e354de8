PYTHON ?= python3
PYTHON312 ?= python3.12
BIN := .venv/bin
INSTALL := -m pip install --quiet -c constraints.txt torch==2.13.0

.PHONY: demo test lint docs test-scatter test-versions test-lowest test-py312

demo: .venv/.base
	$(BIN)/torch-mhr demo

test: lint docs
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

NOTEBOOKS := $(patsubst %.ipynb,%.md,$(wildcard docs/notebooks/*.ipynb))

# An error in a notebook fails the build.
docs/notebooks/%.md: docs/notebooks/%.ipynb .venv/.dev $(shell find torch_mhr -name '*.py')
	PATH=$(CURDIR)/$(BIN):$$PATH PYTHONWARNINGS=ignore OMP_NUM_THREADS=1 \
		$(BIN)/jupyter nbconvert --log-level WARN --execute --to markdown $<

docs: $(NOTEBOOKS)
	$(BIN)/zensical build --strict --clean

# torch-scatter compiles from source, which takes minutes. It gets a folder of its own, so that
# `make test` still runs without it.
test-scatter: .venv/.dev
	test -d .venv/scatter/torch_scatter || \
		$(BIN)/pip install --no-build-isolation --no-deps --target .venv/scatter torch-scatter==2.1.2
	PYTHONPATH=$(CURDIR)/.venv/scatter $(BIN)/python -c \
		"import torch_geometric.typing as t; assert t.WITH_TORCH_SCATTER"
	PYTHONPATH=$(CURDIR)/.venv/scatter OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

# Each of these has an environment of its own, with its own torch: several GB.
test-versions: test-lowest test-py312

test-lowest test-py312: test-%: .venv-%/.installed
	OMP_NUM_THREADS=1 .venv-$*/bin/python -m pytest -q

TESTED := -e ".[ogb,parquet,rdf,text,plot]" pytest hypothesis networkx hatchling

.venv-lowest/.installed: pyproject.toml scripts/lowest_versions.py
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python scripts/lowest_versions.py > $(@D)/lowest.txt
	$(@D)/bin/python -m pip install --quiet -c $(@D)/lowest.txt $(TESTED)
	touch $@

.venv-py312/.installed: pyproject.toml constraints.txt
	test -x $(@D)/bin/python || $(PYTHON312) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) $(TESTED)
	touch $@

.venv/.base: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) -e .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/python $(INSTALL) -e ".[dev]"
	touch $@
