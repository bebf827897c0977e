VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
CLIENTS := tests/e2e/clients
MCP := tests/e2e/mcp_sdk
BENCHMARKS ?= replay sdk startup scale bulk edited analysis plugin scratch tools suite growth collector
# `make quick` leaves these out, along with the tests that are marked slow.
SLOW := tests/e2e tests/formats tests/fuzz tests/surface \
	tests/cassettes/files/test_codec.py tests/replayer/diff/test_injected_faults.py
export PATH := $(BIN):$(PATH)
# The tests start Python a thousand times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: agents bench demo frameworks quick unit test lint pytest constraints

demo: $(VENV)/.demo
	@$(BIN)/python examples/demo.py

# The linters and the unit tests, side by side. `make test` adds the slow and end-to-end tests.
quick: $(VENV)/.dev
	@$(MAKE) --no-print-directory -j 2 lint unit

unit: $(VENV)/.dev
	$(BIN)/pytest -q -m 'not slow' $(addprefix --ignore=,$(SLOW))

# Side by side, since the linters use one core.
test: $(VENV)/.dev
	@$(MAKE) --no-print-directory -j 2 lint pytest

pytest: $(MCP)/.sdk-1/.installed $(if $(shell command -v npm),$(CLIENTS)/node_modules/.installed)
	$(BIN)/pytest -n 3 --dist worksteal

# The first run gives each peer an environment of its own, in benchmarks/.peers.
# `make bench BENCHMARKS=sdk` runs one script.
bench: $(VENV)/.dev
	@for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || exit; done

# Records and replays real coding agents, which the first run installs in tests/agents/.installed.
# `make agents AGENTS=codex` runs one. docs/coding-agents.md says what the machine needs.
agents: $(VENV)/.dev
	@$(BIN)/python -m tests.agents $(AGENTS)

# Replays examples/support under the frameworks that are too large for .venv. They are installed
# like the agents above. `make frameworks FRAMEWORKS=crewai` runs one.
frameworks: $(VENV)/.dev
	@$(BIN)/python -m tests.frameworks $(FRAMEWORKS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Pins what the environment holds now.
constraints: $(VENV)/.dev
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

# Without npm, the tests that need these are skipped.
$(CLIENTS)/node_modules/.installed: $(CLIENTS)/package.json
	cd $(CLIENTS) && npm install --no-package-lock --ignore-scripts --no-audit --no-fund
	@touch $@

# The tests run two generations of the MCP SDK, which cannot share an environment.
$(MCP)/.sdk-1/.installed: $(MCP)/requirements-1.txt | $(VENV)/.dev
	rm -rf $(@D)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --target $(@D) -r $<
	@touch $@

$(VENV)/pyvenv.cfg:
	@python=$$(sh scripts/find-python) && "$$python" -m venv $(VENV)

# One stamp for each extra that is installed: .demo, .dev.
$(VENV)/.%: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	@echo "Installing retape[$*] into $(VENV) ..."
	@$(INSTALL) -e '.[$*]'
	@touch $@
