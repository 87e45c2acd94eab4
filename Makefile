# Every target first installs what is missing: Debian packages, then a Python environment in $(VENV).
VENV ?= .venv
PYTHON ?= python3
GPU_PYTHON ?= python3.12
BUILD := build/release
SANITIZED := build/sanitized

export PATH := $(abspath $(VENV))/bin:$(PATH)
# Lets checkouts in different folders share compiled objects.
export CCACHE_BASEDIR := $(CURDIR)

CPP_FILES = $(shell find src python tests benchmarks -name '*.cpp' -o -name '*.h' -o -name '*.cuh')
TEST_OPTIONS := -Ccmake.define.LOWBEAM_TESTS=ON -Cbuild.targets=lowbeam -Cbuild.targets=_native

.PHONY: build demo test test-full bench gpu-kit gpu-check lint format packages
.NOTPARALLEL:

build: packages $(VENV)/installed
	python -m pip install --quiet --no-build-isolation --no-deps --editable . -Cbuild-dir=$(BUILD) $(TEST_OPTIONS) \
	  -Ccmake.define.LOWBEAM_WERROR=$(if $(CI),ON,OFF)

demo: build
	python examples/classify_sentences.py

test: build
	tools/install_packages.sh chromium mlir-19-tools
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --parallel $$(nproc) --output-on-failure --no-tests=error
	python -m pytest -m "not slow"

test-full: test
	cmake -S . -B $(SANITIZED) -G Ninja -DLOWBEAM_TESTS=ON -DLOWBEAM_SANITIZE=ON
	cmake --build $(SANITIZED)
	ctest --test-dir $(SANITIZED) --parallel $$(nproc) --output-on-failure --no-tests=error
	LOWBEAM_COMMAND=$(abspath $(SANITIZED))/lowbeam python -m pytest tests/python/test_command.py tests/python/test_files.py
	LOWBEAM_RANDOM_GRAPHS=2000 ctest --test-dir $(BUILD) --parallel $$(nproc) --output-on-failure -R RandomGraph
	python -m pytest -m slow

bench: build
	cmake --build $(BUILD) --target lowbeam_products
	$(BUILD)/lowbeam_products
	python benchmarks/against_itself.py
	python benchmarks/inside_pytorch.py
	python benchmarks/against_peers.py
	python benchmarks/quantized.py

gpu-kit: build
	tools/make_gpu_kit.sh $(GPU_PYTHON)

# The one target that installs nothing.
gpu-check:
	python3 tools/gpu_check.py

lint: build
	tools/install_packages.sh clang-format-14 clang-tidy-22
	@clang-format-14 --dry-run --Werror $(CPP_FILES)
	python -m ruff format --check
	python -m ruff check
	python -m mypy
	python tools/tidy.py $(BUILD)

format: $(VENV)/installed
	@clang-format-14 -i $(CPP_FILES)
	python -m ruff check --select I --fix
	python -m ruff format

packages:
	@tools/install_packages.sh $$(cat debian-packages.txt)

$(VENV)/installed: requirements.txt constraints.txt | packages
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet -r requirements.txt
	touch $@
