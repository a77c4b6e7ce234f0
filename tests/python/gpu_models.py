"""The benchmark's models on the GPU targets, with their real weights.

All their code goes to ptxas, spirv-val and RADV. Some also run on Vulkan, and must match the CPU.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.export import Export, write_export
from benchmarks.models import MODELS
from gpu_code import find_complaints
from harness import Module, tegula
from machines import GPUS, VULKAN

# Of a result's largest value, as in the benchmark.
TOLERANCE = 3e-4


def compile_for(export, folder, targets):
    path = folder / "model.tgm"
    tegula("compile", export.program, *(f"--target={x}" for x in targets), "-o", path)
    return path


def check(export, folder, runs):
    module = Module(compile_for(export, folder, GPUS), VULKAN.runtime)
    complaints, count = find_complaints([module.path])
    verdict = f"{export.name}: {count} kernels, {len(complaints)} complaints"
    if runs:
        inputs, like = export.arrays("input"), export.arrays("expected")
        on_gpu = module.run(inputs, like, ["--device=vulkan"])
        on_cpu = Module(compile_for(export, folder, ["host"])).run(inputs, like)
        error = max(
            np.abs(x - y).max() / np.abs(y).max() for x, y in zip(on_gpu, on_cpu, strict=True)
        )
        verdict += f"; Vulkan differs from the CPU by {error:.1e}"
        complaints += [] if error <= TOLERANCE else [f"{export.name} is wrong on Vulkan"]
    print(*complaints, verdict, sep="\n", flush=True)
    return not complaints


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--run", nargs="*", choices=MODELS, default=["gpt2-prefill", "resnet-50"])
    parser.add_argument("--cache", type=Path, default=Path("build/bench"), help="for exports")
    options = parser.parse_args()

    all_hold = True
    for name in options.models:
        export = Export(options.cache / name)
        if not export.exists():
            write_export(export)
        with tempfile.TemporaryDirectory() as folder:
            all_hold &= check(export, Path(folder), name in options.run)
    return 0 if all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
