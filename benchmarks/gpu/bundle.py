"""Makes a folder that checks Tegula on any x86-64 Linux machine with a GPU and Python.

It has the runtime, the workloads' modules without their weights, the conformance cases if they are
beside the checkout, and the scripts.
"""

import argparse
import lzma
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.gpu.compiling import Cache, compile_program
from benchmarks.gpu.layout import PROBE, PRODUCT_PROBE, TARGETS, Bundle, Manifest, import_suite
from benchmarks.gpu.workloads import SIZES, WORKLOADS
from benchmarks.measure import BIN
from tegula import Error

ROOT = Path(__file__).resolve().parents[2]
MOST_BYTES = 60 << 20
SHARD_CASES = 64
ONLY_FOR_BUILDING = ("bundle.py", "compiling.py")

START = """import sys
from pathlib import Path

sys.dont_write_bytecode = True
from scripts.check import main

sys.exit(main(Path(__file__).resolve().parent))
"""
PROBES = {
    PROBE: b"""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %doubled = stablehlo.add %x, %x : tensor<4xf32>
      return %doubled : tensor<4xf32>
    }""",
    PRODUCT_PROBE: b"""!matrix = tensor<64x64xf16>
    func.func @main(%x: !matrix) -> !matrix {
      %square = stablehlo.dot %x, %x : (!matrix, !matrix) -> !matrix
      return %square : !matrix
    }""",
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    add("--sizes", nargs="+", choices=SIZES, default=SIZES, help="small is for emulated devices")
    add("--workloads", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    add("--suite", type=Path, default=ROOT.parent / "shared/conformance", help="if it exists")
    add("--cases", default="", help="only the conformance cases that match")
    add("--cache", type=Path, default=ROOT / "build/gpu-cache")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    return parser.parse_args()


def start_folder(bundle: Bundle) -> None:
    folder = bundle.folder
    if folder.exists() and any(folder.iterdir()):
        if not (folder / "scripts/check.py").exists():
            raise SystemExit(f"{folder} is neither empty nor a bundle")
        shutil.rmtree(folder)
    for part in ("scripts", "modules", "conformance"):
        (folder / part).mkdir(parents=True)
    for script in Path(__file__).parent.glob("*.py"):
        if script.name not in ONLY_FOR_BUILDING:
            shutil.copy(script, folder / "scripts")
    shutil.copy(BIN / "tegula", bundle.command)
    shutil.copy(BIN.parent / "lib/libtegula.so", bundle.library)


def add_workloads(bundle: Bundle, cache: Cache, options: argparse.Namespace) -> None:
    def add(name: str, size: str, target: str) -> None:
        try:
            bundle.module(name, size, target).write_bytes(cache.workload_module(name, size, target))
        except Error as error:
            raise SystemExit(f"{name} ({size}) does not compile for {target}: {error}") from None

    for target in options.targets:
        for name, program in PROBES.items():
            probe = lzma.compress(compile_program(program, target))
            bundle.module(name, "small", target).write_bytes(probe)
    with ThreadPoolExecutor(options.jobs) as pool:
        added = []
        for name in options.workloads:
            for size in options.sizes:
                cache.program(name, size)  # Once, and not by each target's thread.
                added += [pool.submit(add, name, size, target) for target in options.targets]
        for each in added:
            each.result()


def add_conformance(bundle: Bundle, cache: Cache, options: argparse.Namespace) -> list[list[str]]:
    """Returns the names in each shard."""
    if not options.suite.is_dir():
        print(f"There is no {options.suite}, so the bundle has no conformance cases.")
        return []
    shutil.copy(options.suite / "cases.py", bundle.suite)
    for licence in options.suite.glob("LICENSE*"):
        shutil.copy(licence, bundle.suite.parent)

    suite = import_suite(options.suite / "cases.py")
    files = sorted(options.suite.glob("*.jsonl.xz"))
    cases = [x for path in files for x in suite.load(path) if re.search(options.cases, x.name)]
    shards = [cases[first : first + SHARD_CASES] for first in range(0, len(cases), SHARD_CASES)]

    def add(shard: int) -> None:
        bundle.shard_cases(shard).write_bytes(cache.shard_cases(suite, shards[shard]))
        bundle.shard_modules(shard).write_bytes(cache.shard_modules(shards[shard], options.targets))

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(add, range(len(shards))))
    return [[case.name for case in shard] for shard in shards]


def check_size(folder: Path) -> None:
    size_bytes = sum(path.stat().st_size for path in folder.rglob("*"))
    print(f"{folder}: {size_bytes / 2**20:.1f} MiB")
    if size_bytes >= MOST_BYTES:
        raise SystemExit(f"the bundle must stay under {MOST_BYTES >> 20} MiB")


def main() -> None:
    options = parse_options()
    options.targets = [target for target in TARGETS if target in options.targets]
    options.workloads = [name for name in WORKLOADS if name in options.workloads]
    os.environ["JAX_PLATFORMS"] = "cpu"

    bundle, cache = Bundle(options.folder), Cache(options.cache)
    start_folder(bundle)
    add_workloads(bundle, cache, options)
    shards = add_conformance(bundle, cache, options)

    known = (ROOT / "tests/conformance-known.txt").read_text().splitlines()
    describe = ["git", "-C", str(ROOT), "describe", "--always", "--dirty"]
    manifest = Manifest(
        targets=options.targets,
        sizes=list(options.sizes),
        workloads=options.workloads,
        shards=shards,
        known=[line.partition(" ")[0] for line in known],
        commit=subprocess.run(describe, capture_output=True, text=True).stdout.strip(),
    )
    bundle.write_manifest(manifest)
    check_size(bundle.folder)
    (bundle.folder / "check.py").write_text(START)


if __name__ == "__main__":
    main()
