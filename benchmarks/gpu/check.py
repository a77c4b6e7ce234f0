"""Checks Tegula's results on this machine's GPUs against NumPy's, and times it beside its peers.

It needs only NumPy. JAX and PyTorch are timed if they are installed and see a GPU. The exit code is
1 if a result is wrong or no GPU could be used.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .peers import PEERS, time_peer
from .workloads import Library, Workload, workloads

# Of the error's norm, as a share of the result's.
TOLERANCES = {False: 1e-4, True: 3e-2}
EMULATED = ("emulated", "llvmpipe")


class Case:
    """One workload's files, and what NumPy makes of them in f32."""

    def __init__(self, bundle: Path, name: str, workload: Workload, folder: Path) -> None:
        self.workload, self.output = workload, folder / "result.bin"
        self.tegula, self.flags = bundle / "tegula", [str(bundle / f"{name}.tgm")]

        weights, inputs = workload.draw()
        if weights:
            np.savez(folder / "weights.npz", allow_pickle=False, **weights)
            self.flags.append(f"--parameters={folder}/weights.npz")
        for input_name, x in inputs.items():
            path = folder / f"{input_name}.bin"
            path.write_bytes((x.view(np.uint16)[..., 1::2] if workload.is_bf16 else x).tobytes())
            element = "bf16" if workload.is_bf16 else "f32"
            self.flags.append(f"--input={'x'.join([*map(str, x.shape), element])}=@{path}")
        self.expected: NDArray[np.float32] = workload.function(Library(), weights, *inputs.values())

    def call(self, command: str, *flags: str) -> subprocess.CompletedProcess[str]:
        words = [str(self.tegula), command, *self.flags, *flags]
        return subprocess.run(words, capture_output=True, text=True)

    def error(self) -> float:
        bits = np.fromfile(self.output, np.uint16 if self.workload.is_bf16 else np.uint32)
        got = (bits.astype(np.uint32) << (32 - 8 * bits.itemsize)).view(np.float32)
        difference = got.astype(np.float64) - self.expected.ravel()
        return float(np.linalg.norm(difference) / np.linalg.norm(self.expected))


def report_on(case: Case, device: str, seconds: float, peers: list[float | None]) -> list[str]:
    """The cells of a row, from the device on. The second is the verdict."""
    done = case.call("run", f"--device={device}", f"--output=@{case.output}", "--print-statistics")
    if done.returncode != 0:
        is_absent = "cannot run the module" in done.stderr
        return [device, "absent" if is_absent else "FAILED", " ".join(done.stderr.split())]

    (model,) = re.findall(r"^device: (.*)$", done.stderr, re.MULTILINE)
    error = case.error()
    cells = [
        model,
        "right" if error <= TOLERANCES[case.workload.is_bf16] else "WRONG",
        f"{error:.1e}",
    ]
    if any(word in model for word in EMULATED):
        return [*cells, "emulated, so no GPU's speed"]

    timed = case.call("bench", f"--device={device}", f"--seconds={seconds}", "--json")
    if timed.returncode != 0:
        return [model, "FAILED", " ".join(timed.stderr.split())]
    timing = json.loads(timed.stdout)
    own = timing["median_ms"]
    cells.append(f"{own:.3g} ms{'' if timing['stable'] else ', unstable'}")
    return cells + [
        f"{x:.3g} ms; Tegula has {x / own:.0%} of its speed" if x else "" for x in peers
    ]


def main(bundle: Path) -> int:
    all_workloads = workloads(is_small=(bundle / "small").exists())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=all_workloads, default=list(all_workloads))
    parser.add_argument("--devices", nargs="+", default=["cuda", "vulkan"])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seconds", type=float, default=1, help="of each timing")
    options = parser.parse_args()
    # JAX would otherwise take most of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    titles = ["Model", "Device", "Result", "Error", "Tegula", *options.peers]
    print("| " + " | ".join(titles) + " |\n" + "|---" * len(titles) + "|")
    verdicts = set()
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            case = Case(bundle, name, all_workloads[name], Path(folder))
            peers = [time_peer(peer, case.workload, options.seconds) for peer in options.peers]
            for device in options.devices:
                cells = report_on(case, device, options.seconds, peers)
                verdicts.add(cells[1])
                print("| " + " | ".join([name, *cells]) + " |", flush=True)
    return 0 if verdicts - {"absent"} == {"right"} else 1
