"""Estimates the speed-up of models on more cores than this machine has. It is no measurement.

    python -m benchmarks.scaling [--models bert-base gpt2-decode] [--target x86-64-v4]

Each launch is timed on one thread. On W workers, one of T equal tiles is taken to last
ceil(T / W) / T of that time, and what is outside kernels to last as long as before. So this shows
whether the schedules have enough tiles. It leaves out memory bandwidth, the hand-off to the
workers, and that a tile alone is slower than its share of a block.
"""

import argparse
import json
import math
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.export import Export, write_export
from benchmarks.measure import BIN
from benchmarks.models import MODELS

WORKERS = (8, 32, 64)
USUAL_MODELS = ["bert-base", "resnet-50", "gpt2-prefill", "gpt2-decode"]


@dataclass(frozen=True)
class Dispatch:
    kernel: str
    milliseconds: float
    tiles: int

    def estimate(self, workers: int) -> float:
        tiles = max(self.tiles, 1)
        return self.milliseconds * math.ceil(tiles / workers) / tiles


def speed_up(dispatches: list[Dispatch], workers: int) -> float:
    alone = sum(dispatch.milliseconds for dispatch in dispatches)
    return alone / sum(dispatch.estimate(workers) for dispatch in dispatches)


def profile(export: Export, target: str, seconds: float) -> list[Dispatch]:
    with tempfile.TemporaryDirectory() as folder:
        module = f"{folder}/model.tgm"
        donations = [f"--donate={argument}" for argument, _ in export.describe().donated]
        flags = [f"--target={target}", *donations, "-o", module]
        subprocess.run([BIN / "tegula", "compile", export.program, *flags], check=True)

        count = len(export.arrays("input"))
        flags = [f"--input=@{export.folder}/input_{number}.npy" for number in range(count)]
        flags += ["--threads=1", f"--seconds={seconds}", "--profile", "--json"]
        report = json.loads(subprocess.check_output([BIN / "tegula", "bench", module, *flags]))

    rows = report["profile"]["dispatches"]
    dispatches = [Dispatch(row["name"], row["total_ms"], row["tiles"]) for row in rows]
    return [*dispatches, Dispatch("outside kernels", report["profile"]["outside_kernels_ms"], 1)]


def worst_kernel(dispatches: list[Dispatch], workers: int) -> str:
    """The one that loses the most time against a perfect speed-up."""
    lost = dict.fromkeys((dispatch.kernel for dispatch in dispatches), 0.0)
    for dispatch in dispatches:
        lost[dispatch.kernel] += dispatch.estimate(workers) - dispatch.milliseconds / workers
    return max(lost, key=lambda kernel: lost[kernel])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=USUAL_MODELS)
    parser.add_argument("--target", default="host")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--cache", type=Path, default=Path("build/bench"), help="for exports")
    options = parser.parse_args()

    print("Estimated speed-up and efficiency, from tile counts and times on one thread:\n")
    print("| Model |", *(f"{workers} workers |" for workers in WORKERS), "Loses most on 32 |")
    print("|---|" + "--:|" * len(WORKERS) + "---|")
    for name in options.models:
        export = Export(options.cache / name)
        if not export.exists():
            write_export(export)
        dispatches = profile(export, options.target, options.seconds)
        gains = {workers: speed_up(dispatches, workers) for workers in WORKERS}
        cells = (f"{gain:.1f}x, {gain / workers:.0%} |" for workers, gain in gains.items())
        print(f"| {name} |", *cells, f"{worst_kernel(dispatches, 32)} |", flush=True)


if __name__ == "__main__":
    main()
