PYTHON ?= python3
BIN := .venv/bin
# Python compiles the modules that it uses. Compiling all of them would add 400 MB.
PIP := $(BIN)/pip install --quiet --no-compile
# Container images often set this, and every command would then compile them anew.
unexport PYTHONDONTWRITEBYTECODE
INSTALLED := .venv/.installed
TOOLS := .venv/.tools
STUDY := runs/study-$(shell date +%Y%m%d-%H%M%S)

.PHONY: install system-packages run test drills lint bench

install: $(INSTALLED)

# torch comes first, by pip and at this version: other ways pull a CUDA build of several GB.
# Flower's own `flwr` calls outside hosts, so the checkout's runs it with that switched off.
$(INSTALLED): pyproject.toml setup.py $(wildcard fedpriv/core/kernels/*.[ch])
	$(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0
	$(PIP) --editable .
	$(BIN)/python -c 'import opacus, sklearn.ensemble, fedpriv.app.client, fedpriv.cli.config, \
	  fedpriv.runs.lifecycle, fedpriv.report.run.page'
	printf '#!/bin/sh\nexec "$$(dirname "$$0")/python" -P -m fedpriv.app.offline_flwr "$$@"\n' > $(BIN)/flwr
	touch $@

# The tests' and linters' tools, which a user of fedpriv does without.
$(TOOLS): $(INSTALLED)
	$(PIP) --editable '.[dev]'
	touch $@

# A compiler, a deployment's proxy, and for the tests a browser and `ip`. Debian and derivatives.
system-packages:
	@missing=$$(for pair in gcc:build-essential haproxy:haproxy chromium:chromium ip:iproute2; do \
	  PATH=$$PATH:/usr/sbin command -v $${pair%:*} >/dev/null || echo $${pair#*:}; done; \
	  $(PYTHON) -c 'import os, sysconfig; \
	os.path.exists(sysconfig.get_path("include") + "/Python.h") or print("python3-dev")'); \
	if [ -n "$$missing" ]; then \
	  sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
	  $$sudo apt-get update -qq && $$sudo apt-get install -y -qq --no-install-recommends $$missing; \
	fi

run: install
ifdef ARGS
	$(BIN)/fedpriv run $(ARGS)
else
	@echo "1 of 2. The reference run: seven large regions train a network, and it is attacked."
	$(BIN)/fedpriv run
	@echo; echo "2 of 2. A study of a raw file: a table, a model, and a page that may be published."
	$(BIN)/fedpriv study $(STUDY) datasets/bundled/opinion.csv.xz --region region --epsilon 3
	$(BIN)/fedpriv table $(STUDY) gender college_degree --share --epsilon 0.5
	$(BIN)/fedpriv train $(STUDY) college_degree --epsilon 1
	$(BIN)/fedpriv release $(STUDY) $(STUDY)-public
endif

test: $(TOOLS)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal -m 'not drill' $(ARGS)

drills: $(TOOLS)
	$(PIP) --editable '.[bench,optuna,ray,submitit]'
	$(BIN)/pytest -m drill $(ARGS)

lint: $(TOOLS)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(PIP) --editable '.[bench]'
	$(BIN)/python -m benchmarks $(ARGS)
