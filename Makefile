PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint examples site benchmarks voc

demo: .venv/installed
	$(BIN)/rcnn demo

test: .venv/dev-installed
	$(BIN)/pytest -q

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

examples: .venv/dev-installed
	$(BIN)/pytest -q -m example --durations 0

site: .venv/dev-installed
	$(BIN)/python docs/site/build.py

# These two need PASCAL VOC2007: make voc VOC=path/to/VOC2007
benchmarks: .venv/dev-installed
	$(BIN)/python benchmarks/peers.py $(VOC) --write docs/performance.md

voc: .venv/installed
	$(BIN)/rcnn train $(VOC) --split train --out build/voc
	rm -f rcnn_jax/detector/voc/*
	cp build/voc/config.json build/voc/*.safetensors rcnn_jax/detector/voc/

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
