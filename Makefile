PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint examples site benchmarks voc voc-faster

demo: .venv/installed
	$(BIN)/rcnn demo

test: .venv/dev-installed
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

examples: .venv/dev-installed
	$(BIN)/pytest -q -m example --durations 0

site: .venv/dev-installed
	$(BIN)/python docs/site/build.py

# These need PASCAL VOC2007: make voc VOC=path/to/VOC2007
benchmarks: .venv/dev-installed
	$(BIN)/pip install -e ".[peers]"
	$(BIN)/python benchmarks/peers.py $(VOC) --write docs/performance.md

voc: FLAGS = --sampling.mirror --finetune.steps 12000
voc-faster: FLAGS = --recipe faster-rcnn --sampling.mirror --finetune.steps 14000
voc voc-faster: .venv/installed
	$(BIN)/rcnn train $(VOC) --split train $(FLAGS) --out build/$@
	rm -f rcnn_jax/detector/$@/*
	cp build/$@/config.json build/$@/*.safetensors rcnn_jax/detector/$@/

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
