PYTHON ?= python3
BIN := .venv/bin
C_SOURCES := $(wildcard kernels_c/*.c kernels_c/*/*.c)
BUILT_FROM := pyproject.toml setup.py $(C_SOURCES) $(wildcard kernels_c/*.py kernels_c/*.h kernels_c/*/*.h)

# Or each of the many Pythons that a study and the tests start would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install install-dev study lab test lint pytest benchmarks reference notebooks clean

install: .venv/installed
install-dev: .venv/installed-dev

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: WANTED := --editable ".[lab]"
# Most of the libraries' modules are never imported, so the tests compile those that they need.
.venv/installed-dev: WANTED := --no-compile --editable ".[lab,marking,dev]"

# The extension is optional to pip, which hides a failed build; the import below does not.
.venv/installed .venv/installed-dev: $(BUILT_FROM) | $(BIN)/python
	rm -f analysis/syscost/_*.so
	$(BIN)/python -m pip install --quiet $(WANTED)
	@$(BIN)/python -c "import syscost._kernels" 2>/dev/null || { \
		echo "The C kernels did not build. They need Linux, a C compiler and Python's headers."; \
		$(BIN)/python -c "import syscost.core.installation as e; print(e.why_no_compiling() or \
			'For the cause: $(BIN)/python -m pip install -v -e .')"; exit 1; }
	$(BIN)/python -m compileall -q analysis/syscost
	touch .venv/installed $@

study: install
	$(BIN)/syscost study --out study

lab: install
	$(BIN)/syscost lab

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@for source in $(C_SOURCES); do \
		$(CC) -O2 -std=gnu11 -Wall -Wextra -Werror -c $$source -o /dev/null || exit 1; done

test: lint pytest

pytest: install-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 2 --dist loadfile --no-loadscope-reorder

benchmarks: install-dev
	$(BIN)/python benchmarks/targets.py

# Records data/reference on this machine, then redraws the committed notebooks from it.
reference: install
	$(BIN)/python scripts/refresh_notebooks.py --measure

notebooks: install
	$(BIN)/python scripts/refresh_notebooks.py

clean:
	rm -rf .venv build study analysis/*.egg-info analysis/syscost/_*.so
