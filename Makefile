PYTHON ?= python$(shell cat .python-version)
BIN = .venv/bin

.PHONY: demo test test-jax test-install lint docs notebooks gpu-check

demo: .venv/installed
	$(BIN)/python -m experiments.table1 --dataset fmnist --quick --models buh-capsnet,hd-capsnet,hd-capsnet-no-skip

# Most of a test's time is tracing, on one core.
test: .venv/installed
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

# The backend-neutral tests on JAX, in an environment that has no TensorFlow.
test-jax: .venv-jax/installed
	KERAS_BACKEND=jax .venv-jax/bin/python -m pytest -m both

# Needs the network, and tests the last commit.
test-install:
	PYTHON=$(PYTHON) tests/install.sh

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed
	$(BIN)/python -m experiments.docs README.md docs/*.md
	$(BIN)/python -m experiments.figures --output docs

notebooks: .venv/installed
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute --inplace notebooks/*.ipynb

# Uses .venv with the CUDA extra. To use an environment of your own: make gpu-check GPU_PYTHON=python
GPU_PYTHON ?= $(BIN)/python
gpu-check: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),.venv/cuda)
	$(GPU_PYTHON) -c "from hdcaps_tf import device; exit('No GPU is visible.' if device.on_cpu() else 0)"
	$(GPU_PYTHON) -m pytest tests/test_fast_paths.py tests/test_layers.py tests/test_losses.py
	$(GPU_PYTHON) -m experiments.benchmark --output outputs/benchmark-gpu

.venv/installed: setup.cfg requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	touch $@

.venv/cuda: .venv/installed
	$(BIN)/python -m pip install --quiet -e '.[cuda]'
	touch $@

.venv-jax/installed: setup.cfg requirements-jax.txt
	$(PYTHON) -m venv .venv-jax
	.venv-jax/bin/python -m pip install --quiet -r requirements-jax.txt pytest hypothesis hiclass
	.venv-jax/bin/python -m pip install --quiet --no-deps -e .
	touch $@
