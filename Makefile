EXTRAS ?=
STACKYARD := .venv/bin/stackyard
JUPYTER := .venv/bin/jupyter
# uv takes an installed interpreter of this version, and otherwise downloads one.
PYTHON ?= $(shell cat .python-version)
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --compile-bytecode
PYTEST := -m pytest --quiet -rs --numprocesses 2 --dist loadfile
include stages.mk
.PHONY: install test test-oldest lint benchmark

# It runs outside this directory, where pyenv would demand the version in .python-version.
.uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv

# constraints.txt has the tested versions. A marker file records that a set of packages is installed.
.venv/.has-base: pyproject.toml constraints.txt | $(filter .uv/%,$(UV))
	@.venv/bin/python -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null \
		|| $(UV) venv --quiet --clear --seed --python $(PYTHON) .venv
	$(INSTALL) --python .venv --constraint constraints.txt --editable .
	@touch $@

.venv/.has-%: .venv/.has-base
	$(INSTALL) --python .venv --constraint constraints.txt --editable '.[$*]'
	@touch $@

install: .venv/.has-base $(EXTRAS:%=.venv/.has-%) ## create .venv/bin/stackyard; EXTRAS='nets dask' adds those
	@:

help $(STAGES): install
notebook: install .venv/.has-notebook

test: install .venv/.has-dev ## run the tests
	.venv/bin/python $(PYTEST) $(ARGS)

test-oldest: PYTHON = 3.12
test-oldest: | $(filter .uv/%,$(UV)) ## run the tests on Python 3.12, with the oldest supported libraries
	PYENV_VERSION=3.12 $(UV) venv --quiet --clear --python $(PYTHON) .venv-oldest
	$(INSTALL) --python .venv-oldest --constraint constraints-oldest.txt --editable '.[dev]'
	.venv-oldest/bin/python $(PYTEST) $(ARGS)

lint: install .venv/.has-dev ## run ruff on all code and mypy on the source
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --num-workers 2

benchmark: install ## compare with the peers; see docs/benchmarks.md
	.venv/bin/python benchmarks/competitions.py $(ARGS)
