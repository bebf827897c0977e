VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
export PATH := $(BIN):$(PATH)

.PHONY: demo test lint constraints

demo: $(VENV)/.demo
	@$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins what the environment holds now.
constraints: $(VENV)/.dev
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

$(VENV)/pyvenv.cfg:
	@python=$$(sh scripts/find-python) && "$$python" -m venv $(VENV)

# One stamp for each extra that is installed: .demo, .dev.
$(VENV)/.%: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	@echo "Installing retape[$*] into $(VENV) ..."
	@$(INSTALL) -e '.[$*]'
	@touch $@
