"""Makes a folder that checks Tegula on any x86-64 Linux machine with a GPU, Python and NumPy.

It has the runtime, a module for each workload without its weights, and the scripts.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.gpu.peers import Jax
from benchmarks.gpu.workloads import Workload, workloads
from benchmarks.measure import BIN

MOST_BYTES = 50_000_000
START = """import sys
from pathlib import Path

from scripts.check import main

sys.exit(main(Path(__file__).resolve().parent))
"""


def compile_workload(workload: Workload, module: Path, scratch: Path) -> None:
    dtype = jnp.bfloat16 if workload.is_bf16 else jnp.float32
    weights = {name: np.zeros(shape, np.float32) for name, shape in workload.weights.items()}
    inputs = [jax.ShapeDtypeStruct(shape, dtype) for shape in workload.inputs.values()]
    exported = jax.export.export(Jax().function_of(workload))(weights, *inputs)
    (scratch / "model.mlirbc").write_bytes(exported.mlir_module_serialized)

    flags = ["--target=cuda:sm_80", "--target=vulkan", f"--output={module}"]
    if weights:
        np.savez(scratch / "weights.npz", allow_pickle=False, **weights)
        flags += [f"--parameters={scratch}/weights.npz", "--external-parameters"]
    subprocess.run([BIN / "tegula", "compile", scratch / "model.mlirbc", *flags], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--small", action="store_true", help="models that an emulator can run")
    options = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"

    folder = options.folder
    (folder / "scripts").mkdir(parents=True, exist_ok=True)
    for name in ("__init__.py", "check.py", "peers.py", "workloads.py"):
        shutil.copy(Path(__file__).with_name(name), folder / "scripts")
    (folder / "check.py").write_text(START)
    (folder / "small").unlink(missing_ok=True)
    if options.small:
        (folder / "small").touch()
    shutil.copy(BIN / "tegula", folder)

    with tempfile.TemporaryDirectory() as scratch:
        for name, workload in workloads(options.small).items():
            compile_workload(workload, folder / f"{name}.tgm", Path(scratch))

    size_bytes = sum(path.stat().st_size for path in folder.rglob("*"))
    print(f"{folder}: {size_bytes / 1e6:.1f} MB")
    if size_bytes > MOST_BYTES:
        raise SystemExit(f"the bundle must stay under {MOST_BYTES / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
