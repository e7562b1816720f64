PYTHON ?= python3
BIN := .venv/bin
C_SOURCES := $(wildcard kernels_c/*.c kernels_c/*/*.c)

.PHONY: install study lab test lint benchmarks reference notebooks clean

install: .venv/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The extension is optional to pip, which hides a failed build; the import below does not.
.venv/installed: pyproject.toml setup.py $(C_SOURCES) $(wildcard kernels_c/*.py kernels_c/*.h kernels_c/*/*.h) | $(BIN)/python
	rm -f analysis/syscost/_*.so
	$(BIN)/python -m pip install --quiet --editable ".[lab]"
	@$(BIN)/python -c "import syscost._kernels" 2>/dev/null || { \
		echo "The C kernels did not build. They need Linux, a C compiler and Python's headers."; \
		echo "For the compiler's message: $(BIN)/python -m pip install -v -e ."; exit 1; }
	touch $@

.venv/installed-dev: pyproject.toml | .venv/installed
	$(BIN)/python -m pip install --quiet --editable ".[lab,dev]"
	touch $@

study: install
	$(BIN)/syscost study --out study

lab: install
	$(BIN)/syscost lab

lint: install .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@for source in $(C_SOURCES); do \
		$(CC) -O2 -std=gnu11 -Wall -Wextra -Werror -c $$source -o /dev/null || exit 1; done

test: lint
	$(BIN)/python -m pytest -n auto --maxprocesses 2 --dist loadfile --no-loadscope-reorder

benchmarks: install .venv/installed-dev
	$(BIN)/python benchmarks/targets.py

# Records data/reference on this machine, then redraws the committed notebooks from it.
reference: install
	$(BIN)/python scripts/refresh_notebooks.py --measure

notebooks: install
	$(BIN)/python scripts/refresh_notebooks.py

clean:
	rm -rf .venv build study analysis/*.egg-info analysis/syscost/_*.so
