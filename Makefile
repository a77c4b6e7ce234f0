# The front door. Each target installs what it needs; docs/development.md has the details.

PYTHON := .venv/bin/python
PEERS_PYTHON := build/peers/bin/python
GPT2 := build/gpt2
FUZZ_SECONDS := 600
NEWEST := build/newest
WHEEL_PYTHON := python3
DIST := build/dist

.PHONY: all aarch64 packages wheel demo test lint format check-all check-wheel check-gpt2 bench clean
.PHONY: bench-science demo-gpt2 test-sanitizers fuzz check-iree gpu-bundle gpu-check check-gpu-models
.PHONY: test-pytorch check-models check-onnx check-same bench-published bench-language bench-training
.PHONY: newest check-newest test-newest check-wheel-newest check-architectures bench-compile
.PHONY: new-vulkan try-new-vulkan other-mpis try-other-mpis bench-processes
.DELETE_ON_ERROR:

all: build/build.ninja
	cmake --build --preset release

# Wheels for all versions of Python share build/wheel, so a second one compiles only the extension.
wheel: | packages
	rm -rf $(DIST)
	$(WHEEL_PYTHON) -m venv --clear build/wheel-pip
	build/wheel-pip/bin/pip wheel --no-deps --wheel-dir $(DIST) --config-settings build-dir=build/wheel .

newest: all
	requirements/install-newest $(NEWEST)

aarch64: build/aarch64/build.ninja
	cmake --build --preset aarch64

demo: all build/peers/installed
	$(PEERS_PYTHON) -m tegula.chat HuggingFaceTB/SmolLM2-360M-Instruct --quantize int4 --temperature 0 \
		$(or $(DEMO_FLAGS),--prompt "What is a compiler? Answer in two sentences.")

demo-gpt2: $(GPT2)/gpt2.tgm
	$(PYTHON) -m examples.gpt2.generate $< $(DEMO_FLAGS)

test: all aarch64 .venv/installed try-new-vulkan try-other-mpis
	for unit_tests in build/bin/*-tests; do $$unit_tests --gtest_brief=1 || exit; done
	.venv/bin/lit --succinct --verbose tests/lit
	$(PYTHON) -m pytest --quiet --numprocesses=auto $(PYTEST_FLAGS)

test-pytorch: all build/peers/installed
	$(PEERS_PYTHON) -m pytest --quiet tests/pytorch $(PYTORCH_FLAGS)

test-sanitizers: all
	build/bin/tegula compile tests/runtime/concurrent_calls.mlir -o build/concurrent_calls.tgm
	set -e; for preset in asan tsan; do \
		cmake --preset $$preset --log-level=WARNING; \
		cmake --build --preset $$preset; \
		build/$$preset/bin/runtime-tests --gtest_brief=1; \
		build/$$preset/bin/concurrent-calls --gtest_brief=1 build/concurrent_calls.tgm; \
	done

fuzz: all .venv/installed
	cmake --preset fuzz --log-level=WARNING
	cmake --build --preset fuzz
	PYTHONPATH=.:tests/python $(PYTHON) tests/fuzz/seeds.py build/fuzz/seeds
	tests/fuzz/run $(FUZZ_SECONDS) $(FUZZ_TARGETS)

lint: all .venv/installed
	.ci/lint

format: .venv/installed
	.ci/lint --fix

check-all: PYTEST_FLAGS += --seeds=300 --long
check-all: PYTORCH_FLAGS += --all
check-all: test test-pytorch test-sanitizers lint check-wheel check-wheel-newest check-iree check-onnx
	.ci/outside-checks full

check-onnx: all .venv/installed
	$(PYTHON) -m benchmarks.onnx_nodes
	$(PYTHON) -m benchmarks.onnx_nodes --engine onnxruntime | tail -n 1

check-wheel: wheel
	.ci/check-wheel wheel $(DIST)/*.whl $(WHEEL_PYTHON)
	.ci/check-wheel chroot $(DIST)/*.whl
	.ci/check-wheel git

check-wheel-newest:
	python=$$(requirements/newest-python) && \
		$(MAKE) wheel WHEEL_PYTHON="$$python" DIST=$(DIST)-newest && \
		.ci/check-wheel wheel $(DIST)-newest/*.whl "$$python"

check-newest: newest
	$(NEWEST)/bin/python tools/list_gaps.py

test-newest: newest
	$(NEWEST)/bin/python -m pytest --quiet --numprocesses=auto $(PYTEST_FLAGS)
	$(NEWEST)/bin/python -m pytest --quiet tests/pytorch $(PYTORCH_FLAGS)

check-architectures: newest
	$(NEWEST)/bin/python -m benchmarks.architectures $(ARCHITECTURES_FLAGS)

check-gpt2: $(GPT2)/gpt2.tgm build/peers/installed
	$(PEERS_PYTHON) -m examples.gpt2.check $<

check-iree: all build/peers/installed
	$(PEERS_PYTHON) tests/peers/compare_with_iree.py

check-models: all build/peers/installed
	$(PEERS_PYTHON) -m pytest --quiet tests/pytorch/published_*models.py

bench: all build/peers/installed
	$(PEERS_PYTHON) -m benchmarks.run $(BENCH_FLAGS)

bench-published: all build/peers/installed
	$(PEERS_PYTHON) -m benchmarks.published $(BENCH_FLAGS)

bench-science: all .venv/installed
	$(PYTHON) -m benchmarks.science $(BENCH_FLAGS)

bench-compile: all .venv/installed
	$(PYTHON) -m benchmarks.compile_time $(BENCH_FLAGS)

bench-language: all build/peers/installed
	$(PEERS_PYTHON) -m benchmarks.language $(BENCH_FLAGS)

bench-training: all build/peers/installed
	$(PEERS_PYTHON) -m benchmarks.training $(BENCH_FLAGS)

bench-processes: all .venv/installed
	$(PYTHON) -m benchmarks.processes $(BENCH_FLAGS)

check-gpu-models: all .venv/installed try-new-vulkan
	PYTHONPATH=.:tests/python $(PYTHON) tests/python/gpu_models.py

check-same: all .venv/installed
	PYTHONPATH=.:tests/python $(PYTHON) tests/python/same_modules.py $(BEFORE) $(SAME_FLAGS)

gpu-bundle: all .venv/installed
	$(PYTHON) -m benchmarks.gpu.bundle build/gpu-check $(GPU_BUNDLE_FLAGS)
	tar --create --gzip --file build/gpu-check.tar.gz --directory build gpu-check

gpu-check: gpu-bundle
	$(PYTHON) build/gpu-check/check.py --output build/gpu-results $(GPU_CHECK_FLAGS)

clean:
	rm -rf build

packages:
	@requirements/install-debian

build/build.ninja: CMakePresets.json .venv/can-build | packages
	cmake --preset release

build/aarch64/build.ninja: CMakePresets.json | build/aarch64/zlib
	cmake --preset aarch64

build/aarch64/zlib: | packages
	requirements/unpack-debian arm64 zlib1g-dev $@

# Debian 12's Vulkan predates cooperative matrices. Their tests need these, and skip without them.
new-vulkan: build/new-vulkan/lavapipe/installed build/new-vulkan/radv

try-new-vulkan: | packages
	-$(MAKE) --no-print-directory --keep-going new-vulkan

build/new-vulkan/lavapipe/installed:
	@command -v micromamba > /dev/null || { echo "A newer lavapipe needs micromamba." >&2; exit 1; }
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge \
		mesa-lavapipe=26 spirv-tools vulkan-validation-layers=1.4
	touch $@

build/new-vulkan/radv: | packages
	requirements/unpack-debian --backports $$(dpkg --print-architecture) \
		mesa-vulkan-drivers libdrm2 libdrm-amdgpu1 $@

# Debian's MPICH has one of MPI's three binary interfaces. The tests of the others skip without these.
other-mpis: build/other-mpis/mpich/installed build/other-mpis/openmpi/installed

try-other-mpis:
	-$(MAKE) --no-print-directory other-mpis

build/other-mpis/%/installed:
	@command -v micromamba > /dev/null || { echo "Other MPIs need micromamba." >&2; exit 1; }
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge $*=5
	touch $@

# An environment can import the package from the build folder, as `make` leaves it.
SHOW_PACKAGE = echo $(CURDIR)/build/python \
	> "$$($(@D)/bin/python -c 'import site; print(site.getsitepackages()[0])')/tegula.pth"

.venv/can-build: requirements/build.txt | packages
	python3 -m venv $(@D)
	$(PYTHON) -m pip install --quiet --requirement $<
	$(SHOW_PACKAGE)
	touch $@

.venv/installed: requirements/python.txt | .venv/can-build
	$(PYTHON) -m pip install --quiet --requirement $<
	touch $@

build/peers/installed: requirements/peers.txt | packages
	python3 -m venv $(@D)
	$(PEERS_PYTHON) -m pip install --quiet --requirement $<
	$(SHOW_PACKAGE)
	touch $@

$(GPT2)/gpt2.tgm: build/bin/tegula-compile examples/gpt2/model.py examples/gpt2/export.py .venv/installed
	$(PYTHON) -m examples.gpt2.export $(GPT2)
	build/bin/tegula compile $(foreach name,prefill decode forward,$(name)=$(GPT2)/$(name).mlirbc) \
		--parameters $(GPT2)/weights.safetensors --donate cache -o $@

build/bin/tegula-compile: all ;
