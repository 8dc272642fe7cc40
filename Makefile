# Every target sets up what it needs in $(VENV), from the versions pinned in requirements/.
PYTHON ?= python3
VENV ?= .venv
PORT ?= 9092
# Much of a test with workers is waiting, so more processes than cores still help.
JOBS ?= 3
BIN := $(VENV)/bin

.PHONY: help demo test lint broker fleet bench chaos lock

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-8s %s\n", $$1, $$2 }' Makefile

demo: $(VENV)/demo.installed ## features for 336,776 real flights; needs only Python 3.11 or later
	$(BIN)/python -m examples.flights.demo

test: $(VENV)/dev.installed ## the tests, on a real Kafka where Java and Maven are installed (ARGS= goes to pytest)
	$(BIN)/python -m pytest --numprocesses $(JOBS) --dist worksteal $(ARGS)

lint: $(VENV)/dev.installed ## ruff, mypy and import-linter
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

broker: ## a throwaway Apache Kafka on 127.0.0.1 (PORT=9092); needs Java 17 or later and Maven
	@$(PYTHON) -m scripts.broker --port $(PORT)

fleet: $(VENV)/demo.installed ## a broker, workers, a load generator and Prometheus, as plain processes
	$(BIN)/python -m compose.fleet $(ARGS)

bench: $(VENV)/bench.installed ## Muntin beside its peers (ONLY="kafka simulate"; ARGS=--small to try them out)
	$(BIN)/python -m benchmarks $(ONLY) $(ARGS)

chaos: $(VENV)/dev.installed ## a long, seeded soak of the fleet under random faults
	$(BIN)/python -m tests.fleet.chaos $(ARGS)

COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

lock: $(VENV)/bench.installed ## pin anew after a change to the dependencies (ARGS=--upgrade)
	$(COMPILE) $(ARGS) pyproject.toml --all-extras --group dev -o requirements/dev.txt
	for group in demo bench; do \
	  $(COMPILE) pyproject.toml --group $$group -c requirements/dev.txt -o requirements/$$group.txt || exit; done
	for peer in benchmarks/peers/requirements/*.in; do $(COMPILE) $(ARGS) $$peer -o $${peer%.in}.txt || exit; done

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Muntin needs Python 3.11 or later: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: requirements/%.txt pyproject.toml | $(BIN)/pip
	@echo "Installing the versions in $< into $(VENV)..."
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --requirement $<
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@
