# Each target installs what it needs and this machine lacks. The build itself is CMake's.
PRESET ?= release
PREFIX ?= /usr/local
CMAKE_FLAGS ?=
BUILD := build/$(PRESET)
HEADRACE := $(BUILD)/bin/headrace
export ORT_DISABLE_TELEMETRY = 1
PYTHON = "$$(scripts/python-env models)/bin/python"

.PHONY: help run test test-models test-pip soak fuzz python-stubs bench bench-operators bench-streams bench-monitor install lint clean program configure

help:
	@echo 'make run                  classify handwritten digits'
	@echo 'make run MODEL=file.onnx  benchmark that model (ARGS="--shape x=1x3" adds options)'
	@echo 'make test                 build and run the tests (PRESET=debug, asan or tsan)'
	@echo 'make test-models          compare with ONNX Runtime and PyTorch (downloads about 6 GB)'
	@echo 'make test-pip             install the last commit with pip, from git and as a wheel'
	@echo 'make soak                 submit, cancel, pause and destroy from many threads, for 10 minutes'
	@echo 'make fuzz                 fuzz the five readers, for 10 minutes each'
	@echo 'make python-stubs         rewrite the stubs of the Python extension'
	@echo 'make bench                time public models and training beside other runtimes, and draw the chart'
	@echo 'make bench-operators      time every ONNX operator alone, beside ONNX Runtime'
	@echo 'make bench-streams        time streams and the pool beside other libraries'
	@echo 'make bench-monitor        time recording, analysis and device groups'
	@echo 'make install PREFIX=DIR   install the libraries, headers, CMake package and program'
	@echo 'make lint                 check formatting, and run the linters'

# $(call configure,ON or OFF): with the tests, or without them and so without their packages.
# The Python package comes with the tests of the release build: no interpreter has the sanitizers.
define configure
	@scripts/setup build $(if $(filter ON,$(1)),test python)
	@mkdir -p $(BUILD)
	@cmake --preset $(PRESET) -DHEADRACE_BUILD_TESTS=$(1) \
		-DHEADRACE_BUILD_PYTHON=$(if $(filter release,$(PRESET)),$(1),OFF) $(CMAKE_FLAGS) \
		>$(BUILD)/configure.log 2>&1 || { cat $(BUILD)/configure.log; exit 1; }
endef

configure:
	$(call configure,ON)

program:
	$(call configure,OFF)
	@cmake --build $(BUILD) --target headrace_cli >&2

# The path goes through the environment, so that it may hold spaces and quotes.
export MODEL
run: program
	@if [ -n "$$MODEL" ]; then $(HEADRACE) bench "$$MODEL" $(ARGS); else $(HEADRACE) demo $(ARGS); fi

test: configure
	@scripts/setup viewers
	@scripts/fetch-promtool
	cmake --build $(BUILD)
	ctest --preset $(PRESET) --parallel $$(getconf _NPROCESSORS_ONLN) --no-tests=error $(ARGS)

test-models: configure
	cmake --build $(BUILD)
	$(PYTHON) scripts/check_models.py $(HEADRACE) $(ARGS)
	PYTHONPATH=$(BUILD)/python $(PYTHON) scripts/check_architectures.py $(ARGS)
	PYTHONPATH=$(BUILD)/python $(PYTHON) scripts/check_libraries.py $(ARGS)
	PYTHONPATH=$(BUILD)/python $(PYTHON) scripts/check_language_models.py $(ARGS)
	PYTHONPATH=$(BUILD)/python $(PYTHON) scripts/check_training.py $(ARGS)
	HEADRACE_TEST_MODELS=$$($(PYTHON) scripts/model_cache.py | paste -sd: -) \
		ctest --preset $(PRESET) --tests-regex CompilesTheKernelsOfModels

test-pip:
	@scripts/setup build python
	scripts/check-pip $(ARGS)

soak: configure
	@cmake --build $(BUILD) --target soak >&2
	$(BUILD)/bin/soak $(ARGS)

fuzz:
	scripts/fuzz $(ARGS)

python-stubs: configure
	@cmake --build $(BUILD) --target headrace_python >&2
	PYTHONPATH=$(BUILD)/python "$$(scripts/python-env test)/bin/python" scripts/write_stubs.py

bench: configure
	@cmake --build $(BUILD) --target headrace_python fma_peak >&2
	PYTHONPATH=scripts:$(BUILD)/python $(PYTHON) bench/models/run.py $(BUILD)/bin/fma_peak --chart docs/speed.svg $(ARGS)

bench-operators: configure
	@cmake --build $(BUILD) --target headrace_python >&2
	PYTHONPATH=bench/models:$(BUILD)/python $(PYTHON) bench/operators/sweep.py $(ARGS)

bench-streams:
	@scripts/setup peers
	$(call configure,ON)
	@cmake --build $(BUILD) --target streams_bench >&2
	$(BUILD)/bin/streams_bench

bench-monitor: configure
	@cmake --build $(BUILD) --target monitor_bench group_bench >&2
	$(BUILD)/bin/monitor_bench $(ARGS)
	$(BUILD)/bin/group_bench

install: program
	cmake --install $(BUILD) --prefix "$(PREFIX)"

lint: configure
	@scripts/setup lint
	scripts/lint

clean:
	rm -rf build
