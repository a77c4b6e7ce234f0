"""Measures some of the timings in docs/performance.md. Each check prints what it finds.

    python -m benchmarks.targets vmvx          GPT-2 prefill as bytecode, against machine code
    python -m benchmarks.targets iree-vmvx     the same on IREE's VMVX, which takes minutes
    python -m benchmarks.targets contention    BERT-Base beside a busy loop on one of two cores

All run on the first two CPUs that this process may use.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contestant import largest_error
from benchmarks.engines.engine import run_compiler
from benchmarks.export import Export, write_export
from benchmarks.measure import BIN
from benchmarks.process import ChildError, run_in_child

CPUS = sorted(os.sched_getaffinity(0))[:2]
ROUNDS = 3

IREE_FLAGS = [
    "--iree-input-type=stablehlo",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=vmvx",
    "--iree-opt-level=O2",
]
IREE_SETTINGS = [
    "--iree-vmvx-enable-microkernels --iree-global-opt-data-tiling",
    "--iree-vmvx-enable-microkernels --iree-opt-data-tiling",
    "--iree-vmvx-enable-microkernels",
    "",
]


@dataclass(frozen=True)
class Bench:
    cache: Path
    seconds: float
    limit_seconds: int
    scratch: Path

    def export(self, name: str) -> Export:
        export = Export(self.cache / name)
        if not export.exists():
            run_in_child(lambda: write_export(export), CPUS)
        return export

    def compile(self, export: Export, target: str) -> Path:
        module = self.scratch / f"{target}.tgm"
        run_compiler(BIN / "tegula", "compile", export.program, f"--target={target}", "-o", module)
        return module

    def median_seconds(self, export: Export, module: Path, cpus: list[int], *flags: str) -> float:
        """The median time of a call, after a check of its results."""
        files = sorted(export.folder.glob("input_*.npy"))
        words = [f"--input=@{path}" for path in files] + list(flags)
        words += [f"--expected-output=@{export.folder}/expected_0.npy", "--atol=2e-3", "--json"]
        command = ["taskset", "--cpu-list", ",".join(map(str, cpus)), str(BIN / "tegula"), "bench"]
        report = subprocess.check_output([*command, module, *words, f"--seconds={self.seconds}"])
        return float(json.loads(report)["median_ms"]) / 1000


def vmvx(bench: Bench) -> None:
    export = bench.export("gpt2-prefill")
    modules = [bench.compile(export, target) for target in ("host", "vmvx")]
    native, bytecode = (bench.median_seconds(export, module, CPUS) for module in modules)
    print(f"host {native:.3f} s, vmvx {bytecode:.3f} s: {bytecode / native:.2f} times as long")


def time_iree(export: Export, folder: Path, limit_seconds: int) -> float:
    from benchmarks.engines.iree import Iree

    loaded = Iree().load(export, "", folder)
    signal.alarm(limit_seconds)
    start = time.perf_counter()
    results = loaded.call()
    seconds = time.perf_counter() - start
    largest_error(loaded.read(results), export.arrays("expected"))
    return seconds


def iree_vmvx(bench: Bench) -> None:
    from benchmarks.engines.iree import COMPILER, MODULE

    export = bench.export("gpt2-prefill")
    ours = bench.median_seconds(export, bench.compile(export, "vmvx"), CPUS)
    print(f"tegula: {ours:.3f} s")
    for setting in IREE_SETTINGS:
        try:
            flags = [*IREE_FLAGS, *setting.split()]
            run_compiler(COMPILER, export.program, *flags, "-o", bench.scratch / MODULE)
            seconds = run_in_child(
                lambda: time_iree(export, bench.scratch, bench.limit_seconds), CPUS
            )
            outcome = f"{seconds:.1f} s, {seconds / ours:.0f} times as long"
        except (ChildError, RuntimeError) as error:
            is_late = f"status -{signal.SIGALRM}" in str(error)
            outcome = (
                f"over {bench.limit_seconds} s" if is_late else str(error).partition("\n")[0][:200]
            )
        print(f"IREE {setting or 'at its defaults'}: {outcome}", flush=True)


@contextmanager
def busy_loop(cpu: int) -> Iterator[None]:
    command = ["taskset", "--cpu-list", str(cpu), sys.executable, "-c", "while True: pass"]
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.kill()


def contention(bench: Bench) -> None:
    export = bench.export("bert-base")
    module = bench.compile(export, "host")
    free, busy = CPUS
    runs = {
        "one thread on the free core": ["--threads=1", f"--cpus={free}"],
        "two threads": ["--threads=2"],
        "two pinned threads": [f"--cpus={free},{busy}"],
        "eight threads": ["--threads=8"],
    }
    with busy_loop(busy):
        rounds = [
            [bench.median_seconds(export, module, CPUS, *flags) for flags in runs.values()]
            for _ in range(ROUNDS)
        ]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, seconds in zip(runs, medians, strict=True):
        print(f"{name}: {1000 * seconds:.1f} ms, {seconds / medians[0]:.2f} of the first")


CHECKS: dict[str, Callable[[Bench], None]] = {
    "vmvx": vmvx,
    "iree-vmvx": iree_vmvx,
    "contention": contention,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument(
        "--cache", type=Path, default=Path("build/bench"), help="of exported models"
    )
    parser.add_argument("--seconds", type=float, default=3, help="of each of Tegula's timings")
    parser.add_argument("--limit", type=int, default=120, help="seconds for one call of IREE's")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        CHECKS[options.check](Bench(options.cache, options.seconds, options.limit, Path(scratch)))


if __name__ == "__main__":
    main()
