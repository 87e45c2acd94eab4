# Every target first installs what is missing: Debian packages, then a Python environment in $(VENV).
VENV ?= .venv
PYTHON ?= python3
GPU_PYTHON ?= 3.12
DIST ?= dist
BUILD := build/release
RACED := build/thread-sanitized
SANITIZED := build/sanitized
FUZZED := build/fuzz
TOSA_VENV := build/tosa-tools
FUZZERS ?= npy safetensors pickle size guard graph_text program
FUZZ_SECONDS ?= 600

export PATH := $(abspath $(VENV))/bin:$(PATH)
# Lets checkouts in different folders share compiled objects.
export CCACHE_BASEDIR := $(CURDIR)

CPP_FILES = $(shell find src include python tests benchmarks examples -regex '.*\.\(cpp\|h\|hpp\|cuh\)')
WERROR := -Ccmake.define.LOWBEAM_WERROR=$(if $(CI),ON,OFF)
TEST_OPTIONS := -Ccmake.define.LOWBEAM_TESTS=ON -Cbuild.targets=lowbeam -Cbuild.targets=_native

.PHONY: build wheel demo test test-threads test-aarch64 test-full fuzz bench gpu-kit gpu-check lint format packages pins
.NOTPARALLEL:

INSTALL = python -m pip install --quiet --no-build-isolation --no-deps --editable . -Cbuild-dir=$(BUILD) $(TEST_OPTIONS) $(WERROR)

build: packages $(VENV)/has-develop
	$(INSTALL)
	cmake --build $(BUILD)

wheel: packages $(VENV)/has-develop
	python -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir $(DIST) . -Cbuild-dir=build/wheel

demo: packages $(VENV)/has-demo
	$(INSTALL)
	python examples/classify_sentences.py

test: build
	tools/install_packages.sh chromium mlir-19-tools
	ctest --test-dir $(BUILD) --parallel $$(nproc) --output-on-failure --no-tests=error
	python -m pytest -m "not slow" --numprocesses auto --maxprocesses 4 --dist worksteal

test-threads: packages
	cmake -S . -B $(RACED) -G Ninja -DLOWBEAM_TESTS=ON -DLOWBEAM_SANITIZE_THREADS=ON -DLOWBEAM_CUDA=OFF
	cmake --build $(RACED) --target lowbeam_thread_tests
	TSAN_OPTIONS=halt_on_error=1 $(RACED)/lowbeam_thread_tests --gtest_brief=1

test-aarch64: packages
	tools/test_aarch64.sh

test-full: $(VENV)/has-full $(TOSA_VENV)/bin/tosa-opt test test-threads test-aarch64
	cmake -S . -B $(SANITIZED) -G Ninja -DLOWBEAM_TESTS=ON -DLOWBEAM_SANITIZE=ON -DCMAKE_UNITY_BUILD=OFF
	cmake --build $(SANITIZED)
	ctest --test-dir $(SANITIZED) --parallel $$(nproc) --output-on-failure --no-tests=error
	LOWBEAM_COMMAND=$(abspath $(SANITIZED))/lowbeam python -m pytest \
	  $(addprefix tests/python/,tools/test_command.py files/test_files.py files/test_input_files.py engine/test_memory_limit.py)
	LOWBEAM_RANDOM_GRAPHS=2000 ctest --test-dir $(BUILD) --parallel $$(nproc) --output-on-failure -R RandomGraph
	TOSA_TOOLS=$(abspath $(TOSA_VENV))/bin python -m pytest -m slow

fuzz: build
	tools/install_packages.sh clang-14 libclang-rt-14-dev llvm-14
	CC=clang-14 CXX=clang++-14 cmake -S . -B $(FUZZED) -G Ninja -DLOWBEAM_FUZZ=ON -DLOWBEAM_CUDA=OFF
	cmake --build $(FUZZED) --target $(addprefix fuzz_,$(FUZZERS))
	python tests/fuzz/run.py $(FUZZED) $(FUZZ_SECONDS) $(FUZZERS)

bench: build
	cmake --build $(BUILD) --target lowbeam_matmuls
	$(BUILD)/lowbeam_matmuls
	python benchmarks/against_itself.py
	python benchmarks/inside_pytorch.py
	python benchmarks/against_peers.py
	python benchmarks/quantized.py
	python benchmarks/generation.py
	python benchmarks/embedding.py
	python benchmarks/detection.py
	python benchmarks/serving.py
	python benchmarks/starts.py
	python benchmarks/by_depth.py
	python benchmarks/many_callers.py
	python benchmarks/larger_than_memory.py

gpu-kit: build
	tools/make_gpu_kit.sh $(GPU_PYTHON) $(WERROR)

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

format: $(VENV)/has-develop
	@clang-format-14 -i $(CPP_FILES)
	python -m ruff check --select I --fix
	python -m ruff format

packages:
	@tools/install_packages.sh $$(cat debian-packages.txt)

# Moves every pin to the newest releases that install together.
pins: $(VENV)/bin/uv
	uv pip compile --quiet --upgrade --no-annotate --custom-compile-command "make pins" requirements/full.txt \
	  --output-file requirements/constraints.txt

$(VENV)/bin/uv: | packages
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet -c requirements/constraints.txt uv

# Arm's tools pin an old NumPy, and so get an environment of their own.
$(TOSA_VENV)/bin/tosa-opt: | $(VENV)/bin/uv
	$(VENV)/bin/uv venv --quiet --allow-existing --python $(VENV)/bin/python $(TOSA_VENV)
	$(VENV)/bin/uv pip install --quiet --python $(TOSA_VENV)/bin/python tosa-tools==2026.11.0

$(VENV)/has-%: $(wildcard requirements/*.txt) | $(VENV)/bin/uv
	$(VENV)/bin/uv pip install --quiet --python $(VENV)/bin/python -c requirements/constraints.txt -r requirements/$*.txt
	touch $@
