PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv --quiet
# All but `text`, which brings PyTorch.
EXTRAS := --extra dask --extra faiss --extra spss
WITH_TESTS := -r pyproject.toml $(EXTRAS) --group test -e .
PYTEST := pytest -q -n auto --dist loadgroup

# The tests start many processes, and without bytecode each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs test-slow test-lowest test-embeddings test-postgres test-install peers

demo: .venv/.base
	$(BIN)/mtml demo

test: .venv/.dev
	$(BIN)/$(PYTEST)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/sphinx-build -q --fresh-env --fail-on-warning docs build/site

test-slow: .venv/.dev
	$(BIN)/$(PYTEST) -m slow

# The oldest release of each dependency and extra that pyproject.toml allows; use Python 3.11.
# Those releases use deprecated parts of one another, so such warnings are let through.
test-lowest: $(BIN)/uv
	$(UV) venv --clear --python $(BIN)/python .venv-lowest
	$(UV) pip compile pyproject.toml $(EXTRAS) --no-deps --resolution lowest \
		--python .venv-lowest -o .venv-lowest/pins.txt
	$(UV) pip install --python .venv-lowest -c .venv-lowest/pins.txt $(WITH_TESTS)
	.venv-lowest/bin/$(PYTEST) -W ignore::DeprecationWarning -W ignore::pytest.PytestWarning

# The text search example and `text_encoder`. It installs PyTorch and downloads all-MiniLM-L6-v2.
test-embeddings: .venv/.dev
	$(BIN)/python -m pip install -q -e '.[text]'
	$(BIN)/pytest -q -m embeddings tests/test_examples.py tests/predictors/test_text.py

# The manual's pgvector recipe, on a server that the test starts. initdb must be on PATH.
test-postgres: .venv/.dev
	$(UV) pip install --python .venv 'psycopg[binary]'
	$(BIN)/pytest -q -s -m postgres tests/io/test_recipes.py

# Installs the committed tree away from the checkout, as a wheel and from a git URL.
test-install:
	PYTHON=$(PYTHON) bash .ci/install

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install -q uv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/uv
	$(UV) pip install --python .venv $(WITH_TESTS) --group lint --group docs
	touch $@ .venv/.base

# The libraries that benchmarks compare with. Their pins conflict, so each has an environment.
peers: .venv-peers/pylmnn .venv-peers/mlpack .venv-peers/metric-learn

.venv-peers/pylmnn: PACKAGES = pylmnn==1.6.4 six GPyOpt GPy matplotlib 'setuptools<81' 'scipy<1.11'
.venv-peers/mlpack: PACKAGES = mlpack==4.8.0
.venv-peers/metric-learn: PACKAGES = metric-learn==0.7.0 scikit-learn==1.7.2
.venv-peers/%: | $(BIN)/uv
	$(UV) venv --python $(BIN)/python $@
	$(UV) pip install --python $@ --only-binary scipy threadpoolctl $(PACKAGES) || (rm -r $@; false)
