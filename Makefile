PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test test-slow test-cluster test-gpu lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,cluster]'
	touch $@

# For example: make run ARGS="--arm s2x5r-coverage"
run: install
	$(BIN)/python -m lyot_ray.tune search_spaces/star2x5.py $(ARGS)

test: install
	$(BIN)/python -m pytest $(ARGS)

test-slow: install
	$(BIN)/python -m pytest -m slow $(ARGS)

# Needs root, OpenSSH's server and client, and rsync.
test-cluster: install
	.ci/offline $(BIN)/python -m pytest -m cluster $(ARGS)

# It installs nothing. With no .venv, it takes a Python that has its own torch.
test-gpu:
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m lyot_ray.bench.gpu $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
