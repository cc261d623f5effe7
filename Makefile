PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test gpu lint docs tables schema

run: .venv/installed
	$(BIN)/python -m benchmarks.run --track blinking_ball --preset brief $(ARGS)

# The tests' models are too small to gain from threads, so each of two workers takes one.
# Many are written for the CPU alone, so a GPU is left to `make gpu`.
test: .venv/installed-dev
	CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

# On a CUDA GPU: its tests, a short run of each task, and the speed and memory of each of the papers' models.
gpu: .venv/installed-dev
	$(BIN)/python -m benchmarks.gpu

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Zensical's cache doesn't see a change to the code from which the reference pages are written, hence --clean.
docs: .venv/installed-dev
	$(BIN)/python -m zensical build --clean
	$(BIN)/jepagym leaderboard --html site >/dev/null

# Rewrites the docs' tables of results from the shipped submissions and the study's record.
tables: .venv/installed
	$(BIN)/python -m docs.tables

schema: .venv/installed
	$(BIN)/python -c 'from jepagym.leaderboards.submission import json_schema; print(json_schema())' \
		> leaderboards/submission.schema.json

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
