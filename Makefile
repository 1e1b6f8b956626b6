PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
EXTRAS := sb3,mujoco,box2d,atari,dm-control,minari,hdf5,ros,minigrid,onnx,gpu,dev

# pip would take minutes to compile every file, so Python compiles what is imported. It must keep
# the result, or each of Ray's processes starts several times slower.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo lint test test-slow

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check \
		--constraint constraints.txt --editable ".[$(EXTRAS)]"
	$(BIN)/python -c "import tail_dist.job.sweep, tail_dist.methods.run, mlflow, ray.tune"
	touch $@

demo: setup
	$(BIN)/tail-dist demo
	@# A log of a fall cannot show the repair at work, so its verdict is partial, with status 3.
	$(BIN)/tail-dist adapt examples/pup/repair.yaml || test $$? -eq 3

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PYTEST) -m "not slow"

test-slow: setup
	$(PYTEST) -m slow
