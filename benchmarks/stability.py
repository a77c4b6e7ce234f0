"""Checks the verdict of `tegula bench`: stable when quiet, unstable beside a load.

    python3 -m benchmarks.stability

The load is a process on each CPU that spins and sleeps by turns. Quiet and loaded runs alternate.
It fails unless nine in ten of each kind get the right verdict, so stop other work first.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

TEGULA = Path(__file__).resolve().parents[1] / "build/bin/tegula"
LEAST_RIGHT = 0.9

PROGRAM = """
func.func @main(%x: tensor<128x384xf32>, %w: tensor<384x384xf32>) -> tensor<128x384xf32> {
  %0 = stablehlo.dot %x, %w : (tensor<128x384xf32>, tensor<384x384xf32>) -> tensor<128x384xf32>
  %1 = stablehlo.tanh %0 : tensor<128x384xf32>
  %2 = stablehlo.dot %1, %w : (tensor<128x384xf32>, tensor<384x384xf32>) -> tensor<128x384xf32>
  return %2 : tensor<128x384xf32>
}
"""
INPUTS = ["--input=128x384xf32=0.5", "--input=384x384xf32=0.01"]


def spin_and_sleep(cpu: int, phase_seconds: float, parent: int) -> None:
    os.sched_setaffinity(0, [cpu])
    while os.getppid() == parent:
        end = time.monotonic() + phase_seconds
        while time.monotonic() < end:
            pass
        time.sleep(phase_seconds)


@contextmanager
def load(phase_seconds: float) -> Iterator[None]:
    processes = [
        multiprocessing.Process(target=spin_and_sleep, args=(cpu, phase_seconds, os.getpid()))
        for cpu in os.sched_getaffinity(0)
    ]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.join()


def bench(command: list[str]) -> dict[str, Any]:
    report: dict[str, Any] = json.loads(subprocess.check_output([*command, "--json"]))
    return report


def count_right_verdicts(command: list[str], runs: int, phase_seconds: float) -> dict[str, int]:
    right = {"quiet": 0, "loaded": 0}
    for _ in range(runs):
        for kind in right:
            with load(phase_seconds) if kind == "loaded" else nullcontext():
                report = bench(command)
            right[kind] += report["stable"] == (kind == "quiet")
            verdict = "stable" if report["stable"] else f"{report['symptom']}, {report['cause']}"
            print(f"{kind:6}  {report['median_ms']:8.4f} ms  {verdict}", flush=True)
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=10, help="of each kind")
    parser.add_argument("--phase", type=float, default=0.2, help="seconds that the load is on")
    parser.add_argument("--seconds", default="2", help="for each run")
    parser.add_argument("bench", nargs="*", help="after --: a module and its flags, to time that")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        module = f"{folder}/program.tgm"
        if not arguments.bench:
            subprocess.run(
                [TEGULA, "compile", "-", "-o", module], input=PROGRAM.encode(), check=True
            )
        command = [str(TEGULA), "bench", f"--seconds={arguments.seconds}"]
        command += arguments.bench or [module, *INPUTS]
        right = count_right_verdicts(command, arguments.runs, arguments.phase)

    print(f"quiet runs called stable: {right['quiet']} of {arguments.runs}")
    print(f"loaded runs called unstable: {right['loaded']} of {arguments.runs}")
    return 0 if min(right.values()) >= LEAST_RIGHT * arguments.runs else 1


if __name__ == "__main__":
    sys.exit(main())
