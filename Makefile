PYTHON ?= python3
BIN := .venv/bin

# torch and Ray have wheels for these Pythons only: on Linux, and on macOS 14 or later with Apple silicon.
SUITS := import sys; sys.exit(None if (3, 11) <= sys.version_info[:2] <= (3, 14) else \
  f"lyot-ray needs Python 3.11 to 3.14, not {sys.version.split()[0]}: try make install PYTHON=python3.12")
VENV_SUITS := $(shell $(BIN)/python -c '$(SUITS)' 2>/dev/null && echo yes)

.PHONY: install new-venv run test test-slow test-cluster test-gpu lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt $(if $(VENV_SUITS),,new-venv)
	test -x $(BIN)/pip || $(BIN)/python -m ensurepip --default-pip
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,cluster]'
	touch $@

# Without --clear, venv would keep its links to the Python that first made it.
new-venv:
	@$(PYTHON) -c '$(SUITS)'
	$(PYTHON) -m venv --clear .venv

# For example: make run ARGS="--arm s2x5r-coverage"
run: install
	$(BIN)/python -m lyot_ray.tune search_spaces/star2x5.py $(ARGS)

# Two processes take a fixed half each, which tests/conftest.py chooses.
test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadgroup $(ARGS)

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
