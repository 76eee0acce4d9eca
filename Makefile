PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo compile test lint docs site manual

demo: .venv/installed
	$(BIN)/v7xsim run

# Does nothing unless a compiled module was edited.
compile: .venv/installed-dev
	$(BIN)/python hatch_build.py

test: compile
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The presets are left out: fitting them changes results, so it is a step of its own.
# So is at_capacity.py, which needs a trace that is not in the repository.
docs: .venv/installed-dev
	for script in $(filter-out %/presets.py %/at_capacity.py docs/generate/_%,$(wildcard docs/generate/*.py)); do $(BIN)/python $$script || exit; done

# Fails on a broken link. The pages' examples are run by `make test`.
site: .venv/installed-dev
	$(BIN)/mkdocs build --strict

manual: .venv/installed-dev
	$(BIN)/mkdocs serve

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q v7xsim
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/python -m compileall -q v7xsim
	touch $@
