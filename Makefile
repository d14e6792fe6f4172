# Every target sets up what it needs, in .venv.

PYTHON ?= python3
BIN := .venv/bin

# The extra that suits the first GPU, or nothing without one of compute capability 7.5. CUDA 13
# needs driver 580.
CUDA := $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F, 'NR == 1 && $$2 + 0 >= 7.5 { print ($$1 + 0 >= 580 ? "cuda13" : "cuda12") }')

.PHONY: run test lint docs

run: .venv/run.installed
	$(BIN)/python examples/wages.py

# joblib counts the cores that a container may use; xdist would count the machine's.
test: .venv/test.installed
	$(BIN)/pytest --maxprocesses 8 -n $$($(BIN)/python -c "import joblib; print(joblib.cpu_count())")

lint: .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/docs.installed
	$(BIN)/mkdocs build --strict

.venv/run.installed: EXTRAS = examples $(CUDA)
.venv/test.installed: EXTRAS = test $(or $(CUDA),harness)
.venv/lint.installed: EXTRAS = lint dask plot
.venv/docs.installed: EXTRAS = docs

# Two builds of CuPy cannot share an environment, so a change of GPU starts a new one.
ENVIRONMENT := .venv/$(or $(CUDA),cpu).created

$(ENVIRONMENT):
	$(PYTHON) -m venv --clear .venv
	touch $@

.venv/%.installed: pyproject.toml $(ENVIRONMENT)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$$(echo $(EXTRAS) | tr ' ' ,)]"
	touch $@
