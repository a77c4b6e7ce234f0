"""IREE's flags on each target that they name. Android, CUDA and Vulkan are emulated."""

import json
import re
import shlex
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import ROOT, TEGULA, tegula
from machines import ARM_TEGULA, CUDA_EMULATOR

COMMANDS = TEGULA.parent / "iree"
CPU = "--iree-hal-target-backends=llvm-cpu"

W = np.arange(16, dtype=np.float32).reshape(4, 4) / 8
X = np.float32([[1, -2, 3, 0.5]])
FIRST = X @ W.T
RESULT = FIRST @ W
MODEL = f"""
func.func @forward(%x: tensor<1x4xf32>) -> tensor<1x4xf32> {{
  %w = stablehlo.constant dense<{W.tolist()}> : tensor<4x4xf32>
  %t = stablehlo.transpose %w, dims = [1, 0] : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %0 = stablehlo.dot %x, %t : (tensor<1x4xf32>, tensor<4x4xf32>) -> tensor<1x4xf32>
  %1 = stablehlo.dot %0, %w : (tensor<1x4xf32>, tensor<4x4xf32>) -> tensor<1x4xf32>
  return %1 : tensor<1x4xf32>
}}"""
CALL = "--module=m.vmfb --function=forward --input=1x4xf32=1,-2,3,0.5"


@dataclass(frozen=True)
class Target:
    flags: str
    variant: str
    device: str = "local-task"
    launcher: tuple = ()
    commands: object = COMMANDS


TARGETS = [
    Target(f"{CPU} --iree-llvmcpu-target-cpu=host", "host"),
    Target(
        "--iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu"
        " --iree-llvmcpu-target-triple=x86_64-unknown-linux-gnu",
        "x86-64-v2",
        device="local-sync",
    ),
    Target(
        f"{CPU} --iree-llvmcpu-target-triple=aarch64-none-linux-android34"
        " --iree-llvmcpu-target-cpu-features=+v9a,+dotprod,+i8mm",
        "aarch64+v9a+dotprod+i8mm",
        launcher=("qemu-aarch64", "-cpu", "max"),
        commands=ARM_TEGULA.parent / "iree",
    ),
    Target("--iree-hal-target-backends=vmvx", "vmvx"),
    Target(
        "--iree-hal-target-backends=cuda --iree-hal-cuda-llvm-target-arch=sm_80",
        "cuda:sm_80",
        device="cuda://0",
        launcher=("env", f"LD_LIBRARY_PATH={CUDA_EMULATOR}"),
    ),
    Target(
        "--iree-hal-target-backends=vulkan-spirv",
        "vulkan",
        device="vulkan",
        launcher=(ROOT / "tests/validated",),
    ),
]


class Commands:
    def __init__(self, target, folder):
        self.target, self.folder = target, folder
        (folder / "m.mlir").write_text(MODEL)

    def execute(self, command, line, exit_code=0):
        words = [*command, *shlex.split(line)]
        process = subprocess.run(words, cwd=self.folder, capture_output=True, text=True)
        assert process.returncode == exit_code, process.stderr
        return process

    def compile(self, flags="", model="m.mlir", output="m.vmfb"):
        line = f"{model} -o {output} {self.target.flags} {flags}"
        return self.execute([COMMANDS / "iree-compile"], line)

    def run(self, line, command="iree-run-module", exit_code=0):
        command = [*self.target.launcher, self.target.commands / command]
        return self.execute(command, f"--device={self.target.device} {line}", exit_code)

    def result(self, flags=""):
        self.run(f"{CALL} --output=@r.npy {flags}")
        return np.load(self.folder / "r.npy").tolist()


@pytest.fixture(params=TARGETS, ids=lambda target: target.variant)
def iree(request, tmp_path):
    return Commands(request.param, tmp_path)


@pytest.mark.parametrize(
    "flags",
    [
        "--output-format=vm-bytecode --iree-input-type=stablehlo --iree-opt-level=O2"
        " --iree-flow-enable-data-tiling --iree-opt-data-tiling=true --iree-cuda-target=sm_80"
        " --iree-llvmcpu-enable-microkernels --iree-llvmcpu-enable-ukernels=all"
        " --iree-consteval-jit-target-backend=vmvx --iree-consteval-jit-debug"
        " --iree-stream-external-resources-mappable=true",
        "--iree-opt-data-tiling=false",
        "--iree-opt-const-eval=false",
    ],
    ids=["tuning", "no-data-tiling", "no-const-eval"],
)
def test_compile_flags_keep_the_result(iree, flags):
    iree.compile(flags)
    described = json.loads(tegula("inspect", iree.folder / "m.vmfb", "--json").stdout)
    assert [variant["target"] for variant in described["variants"]] == [iree.target.variant]
    assert iree.result() == RESULT.tolist()


def test_demotes(iree):
    flags = "--iree-input-demote-f64-to-f32 --iree-input-demote-i64-to-i32"
    iree.compile(flags, model=ROOT / "tests/peers/wide.mlir")
    printed = iree.run("--module=m.vmfb --input=2xf32=1,2 --input=2xi32=3,4").stdout
    assert printed.splitlines()[2::2] == ["2xf32=0.5 6", "2xi32=-4 12"]


def test_stops_at_each_phase(iree):
    texts = {}
    for phase in ("input", "flow", "stream", "hal", "vm"):
        iree.compile(f"--compile-to={phase}", output="form.mlir")
        texts[phase] = (iree.folder / "form.mlir").read_text()
        assert "@forward" in texts[phase]
    assert len(set(texts.values())) == 4

    iree.compile("--compile-to=input --mlir-elide-elementsattrs-if-larger=4", output="form.mlir")
    assert "elided" in (iree.folder / "form.mlir").read_text()
    assert "elided" not in texts["input"]


def test_breaks_and_traces(iree):
    iree.compile("--iree-flow-break-dispatch=@forward:0 --iree-flow-trace-dispatch-tensors")
    assert iree.result() == FIRST.tolist()
    assert iree.run(CALL).stderr.count("=== forward_dispatch_0::") == 2


def test_run_flags(iree):
    iree.compile()
    (iree.folder / "flags").write_text("--device_allocator=caching\n--task_topology_cpu_ids=0\n")
    for flags in ("--flagfile=flags", "--task_topology_group_count=2"):
        assert iree.result(flags) == RESULT.tolist()

    assert "[SUCCESS]" in iree.run(f"{CALL} --expected_output=@r.npy").stdout
    assert "[FAILED]" in iree.run(f"{CALL} --expected_output=1x4xf32=0", exit_code=1).stdout

    statistics = iree.run(f"{CALL} --print_statistics=true").stderr
    assert int(re.search(r"DEVICE_LOCAL: +(\d+)B peak", statistics)[1]) >= RESULT.nbytes


def test_parameters(iree):
    (iree.folder / "scaled.mlir").write_text("""
    func.func @main(%w: tensor<2xf32> loc("w"), %x: tensor<2xf32>) -> tensor<2xf32> {
      %0 = stablehlo.multiply %w, %x : tensor<2xf32>
      return %0 : tensor<2xf32>
    }""")
    weights = iree.folder / "w.safetensors"
    save_file({"w": np.float32([2, 3])}, weights)
    flags = ("--target", iree.target.variant, "--parameters", weights, "--external-parameters")
    tegula("compile", iree.folder / "scaled.mlir", "-o", iree.folder / "m.vmfb", *flags)

    printed = iree.run("--module=m.vmfb --input=2xf32=5 --parameters=model=w.safetensors").stdout
    assert printed.endswith("2xf32=10 15\n")


def test_benchmark_flags(iree):
    iree.compile()
    flags = "--benchmark_repetitions=2 --benchmark_min_time=0.01s --benchmark_format=json"
    rows = json.loads(iree.run(f"{CALL} {flags}", "iree-benchmark-module").stdout)["benchmarks"]
    ends = ("", "", "_mean", "_median", "_stddev", "_cv")
    assert [row["name"] for row in rows] == [f"BM_forward/process_time/real_time{e}" for e in ends]


@pytest.mark.parametrize("device", ["", "--device=local-task", "--device=local-sync"])
def test_a_local_device_is_never_a_gpu(tmp_path, device):
    cuda = TARGETS[-2]
    iree = Commands(cuda, tmp_path)
    iree.compile()
    command = [*cuda.launcher, COMMANDS / "iree-run-module"]
    assert "cuda:sm_80" in iree.execute(command, f"{CALL} {device}", exit_code=1).stderr
