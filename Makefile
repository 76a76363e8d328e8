# Every target sets up what it needs in $(VENV). docs/install.md has the plain commands, for Windows.

PYTHON ?= python3
VENV ?= .venv
DIST ?= dist
BIN := $(VENV)/bin
# The extra that suits the NVIDIA driver, if there is one. `make demo GPU=` leaves it out.
GPU ?= $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | \
	awk 'NR == 1 && $$1 + 0 { print ($$1 + 0 >= 580 ? "gpu" : "gpu-cu12") }')
# The stamp file of each extra, so that pip runs again only when pyproject.toml changes.
extras = $(addprefix $(VENV)/.extra-,$(1))

# The build tools are kept in $(VENV), or pip would unpack the compiler again for every install.
INSTALL := $(BIN)/python -m pip install --no-build-isolation
WHEEL := $(BIN)/python -m pip wheel --no-build-isolation --no-deps
WINDOWS := $(VENV)/windows
LIBRARY := framepipe/native/framepipe_native.bin
PLATFORMS := manylinux_2_17_x86_64 manylinux_2_17_aarch64 macosx_11_0_x86_64 macosx_11_0_arm64 win_amd64

.PHONY: demo test test-windows lint bench schema wheels
.PRECIOUS: $(VENV)/.extra-%

demo: $(VENV)/.installed $(call extras,$(GPU)) $(LIBRARY)
	$(BIN)/framepipe run pipelines/demo.yaml --overwrite
	$(BIN)/framepipe preview pipelines/demo.yaml -o out/preview.png --overwrite

# For example: make test ARGS="tests/cli -x", or on a GPU: make test ARGS=--require-gpu
test: $(call extras,test ray $(GPU)) $(LIBRARY)
	$(BIN)/python -m pytest $(ARGS)

# The Windows wheel, on Windows Python under Wine. It needs wine and micromamba, and takes ARGS too.
test-windows: $(WINDOWS)/.created
	rm -rf build $(WINDOWS)/dist
	FRAMEPIPE_PLATFORM=win_amd64 $(WHEEL) --wheel-dir $(WINDOWS)/dist .
	.ci/wine $(WINDOWS) install $(WINDOWS)/dist/*.whl
	.ci/wine $(WINDOWS) pytest $(ARGS)

lint: $(call extras,lint)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32

# make bench PAIRS=FOLDER, where FOLDER has rgb/*.png and 16-bit depth/*.png at 640x480.
bench: $(call extras,bench $(GPU)) $(LIBRARY)
	$(BIN)/python -m benchmarks "$(or $(PAIRS),$(error set PAIRS to a folder of real pairs))" \
		--work out/workloads --out out/benchmark.json $(ARGS)

# After a change to the keys.
schema: $(VENV)/.installed
	$(BIN)/framepipe schema > docs/pipeline.schema.json

# One machine builds them all. setup.py knows these platforms.
wheels: $(VENV)/.build-tools
	rm -rf build
	for platform in $(PLATFORMS); do \
		FRAMEPIPE_PLATFORM=$$platform $(WHEEL) --wheel-dir $(DIST) . || exit; \
	done

$(LIBRARY): setup.py $(wildcard framepipe/native/*.[ch]) | $(VENV)/.installed
	$(INSTALL) --no-deps --editable .

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.build-tools: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install $(shell sed -n 's/^requires = \[\(.*\)\]/\1/p' pyproject.toml | tr -d ,)
	touch $@

$(WINDOWS)/.created: .ci/wine $(VENV)/.build-tools
	$(BIN)/python -m pip install --upgrade uv
	.ci/wine $(WINDOWS) create $(BIN)
	touch $@

$(VENV)/.installed: $(VENV)/.build-tools
	$(INSTALL) --editable .
	touch $@

$(VENV)/.extra-%: $(VENV)/.installed
	$(INSTALL) --editable ".[$*]"
	touch $@
