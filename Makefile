# Each target makes its own virtual environment. Only Python, make and a C compiler are needed.
PYTHON ?= python3

# Hundreds of tests start Python, which would otherwise compile every module each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test test-platforms lint bench

demo: .venv-demo/installed
	.venv-demo/bin/layerscope demo

# The quick tier: tests skip as soon as they ask for a download, a browser, PyTorch or another process.
check: lint
	LAYERSCOPE_QUICK_TESTS=1 .venv/bin/pytest --numprocesses 2 --dist loadfile --quiet -rfE

# A file stays on one worker: the tests of real Arm NN share the one socket that it connects to.
# Many tests wait for another process, so three workers suit two cores.
test: .venv/installed
	.venv/bin/pytest --numprocesses 3 --dist loadfile

# Windows under Wine, Arm under QEMU, and Linux with the calls that macOS lacks taken away.
test-platforms: .venv/installed
	.ci/other-platforms
	CI=true .venv/bin/pytest tests/emulated

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# One at a time, on an otherwise idle machine. A benchmark that breaks does not stop the others.
bench: .venv/installed
	@status=0; for script in benchmarks/bench_*.py; do \
		echo "== $$script"; .venv/bin/python $$script || status=1; \
	done; exit $$status

BUILD_INPUTS = pyproject.toml setup.py $(shell find src -name "*.[ch]")

.venv-demo/installed: $(BUILD_INPUTS)
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable '.[onnx]'
	touch $@

.venv/installed: $(BUILD_INPUTS) requirements-dev.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --requirement requirements-dev.txt --editable '.[all]'
	touch $@
