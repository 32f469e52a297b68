# Needs only Python 3.11 or later and make. `make help` lists the targets.
PYTHON ?= python3
BIN := .venv/bin

demo: .venv/.product ## show a kernel's PTX, and decompile it to NumPy
	mkdir -p build
	sed -n '536,587p' examples/linear.ptx | grep -v '//'
	$(BIN)/xdsl-ptx decompile examples/linear.ptx --launch examples/linear.toml -o build/linear.py
	cat build/linear.py

install: .venv/.development ## build .venv, with the tools for development

test: lint types lit pytest ## run the four targets below

lint: install ## check style and formatting
	$(BIN)/ruff check
	$(BIN)/ruff format --check

types: install ## check types
	$(BIN)/pyright

lit: install ## run the FileCheck tests
	$(BIN)/lit --succinct --verbose test/filecheck

pytest: install ## run the Python tests
	$(BIN)/pytest --quiet -rfEs --numprocesses=auto --dist=loadfile --durations=10

test-splices: install ## cut out and splice back every phase of enc4 (minutes)
	$(BIN)/python test/splice/every_phase.py

benchmarks: install ## run the benchmarks that need no GPU
	$(BIN)/python benchmarks/compile_time.py
	$(BIN)/python benchmarks/libraries.py
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/emulator.py
	$(BIN)/python benchmarks/decompile.py

generated: install ## rewrite docs/dialects.md and the report's JSON Schema
	$(BIN)/python docs/make_dialects.py
	$(BIN)/python test/report/make_schema.py

clean: ## remove what was built, except .venv
	rm -rf build dist

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1:/p' Makefile | awk -F: '{ printf "%-14s%s\n", $$1, $$2 }'

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("$(PYTHON) is older than 3.11; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -f $@; exit 1; }

# The demo does without the development tools, which take several hundred megabytes.
.venv/.product: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/.development: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/.product

.PHONY: demo install test lint types lit pytest test-splices benchmarks generated clean help
.NOTPARALLEL:
