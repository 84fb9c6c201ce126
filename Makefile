PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: up down test lint e2e conformance bench

up down: $(READY)
	@$(BIN)/python scripts/local_stack.py $@

# Local clusters run alone, since two cores cannot also run other tests.
test: $(READY)
ifdef K
	$(BIN)/pytest -k '$(K)'
else
	$(BIN)/pytest -m 'not e2e and not cluster' --numprocesses auto --maxprocesses 4 --dist loadfile
	$(BIN)/pytest -m 'cluster and not e2e'
endif

e2e: $(READY)
	$(BIN)/pytest -m e2e -v $(if $(K),-k '$(K)')

conformance: $(READY)
	@$(BIN)/python -m tests.conformance $(if $(value K),--focus='$(subst ','\'',$(value K))') \
		$(if $(RERUN),--rerun) $(if $(PROCESSES),--processes='$(PROCESSES)')

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python scripts/lint_shell.py

bench: $(READY)
	$(BIN)/python -m benchmarks $(K)

# A .venv of an older Python is cleared, because `venv` would keep its interpreter.
# With a `pulumi` on PATH, installing the Equinix Metal SDK would try to download its plugin.
$(READY): requirements.txt pyproject.toml
	@$(PYTHON) scripts/require_python.py
	@echo "Installing Python packages into .venv"
	@$(PYTHON) -m venv $$($(BIN)/python scripts/require_python.py 2>/dev/null || echo --clear) .venv
	@PATH="$(CURDIR)/$(BIN)" $(BIN)/python -m pip install --quiet -r requirements.txt
	@$(BIN)/python -m compileall -q components stacks src
	@touch $@
