"""Times Tegula and its peers side by side, after checking what each computes.

Exports, and what the peers compile from them, are kept in the cache folder, so only the first run
is slow. docs/performance.md describes the method.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.contestant import Contestant
from benchmarks.engines import ENGINES, find_engine
from benchmarks.engines.tegula import MODULE
from benchmarks.export import Export, write_export
from benchmarks.measure import BIN, run_probe
from benchmarks.models import COMPUTE_BOUND, SUITE, VARIATIONS
from benchmarks.process import ChildError, run_in_child
from benchmarks.report import describe_run
from benchmarks.results import Measurement, Run, save_runs
from benchmarks.tuning import Tuning


@dataclass
class Entry:
    """One engine on one model and a number of threads, while its rounds last."""

    tuning: Tuning
    measurement: Measurement
    contestant: Contestant | None = None
    samples: list[float] = field(default_factory=list)


def prepare(model: str, engine: str, options: argparse.Namespace) -> Tuning:
    export = Export(options.cache / model)
    if not export.exists():
        print(f"{model}: exporting", file=sys.stderr)
        run_in_child(lambda: write_export(export), options.cpus)

    tuning = Tuning(engine, export)
    tuning.try_settings(1 if engine == "tegula" else options.settings, options.cpus)
    return tuning


def make_entry(tuning: Tuning, threads: int) -> Entry:
    best, export = tuning.best(), tuning.export
    costs = [x.compile_cost.cpu_seconds for x in tuning.trials if x.compile_cost and not x.failure]
    measurement = Measurement(
        export.name,
        tuning.engine_name,
        threads,
        export.describe().operations,
        setting=best.setting,
        settings_tried=len(tuning.trials),
        failure=best.failure,
        compile_cost=best.compile_cost,
        quickest_compile_cpu_seconds=min(costs, default=0),
    )
    return Entry(tuning, measurement)


def list_entries(model: str, threads: int, options: argparse.Namespace) -> list[Entry]:
    """Whatever is compared with a model's time takes its turns in the same rounds."""
    tunings = {engine: prepare(model, engine, options) for engine in options.engines}
    entries = [make_entry(tuning, threads) for tuning in tunings.values()]
    if "tegula" not in tunings:
        return entries

    for variation in VARIATIONS.get(model, {}):
        entries.append(make_entry(prepare(variation, "tegula", options), threads))
    if model in COMPUTE_BOUND:
        entries += [make_entry(tunings["tegula"], fewer) for fewer in (1, 2) if fewer < threads]
    return entries


def take_turns(entries: list[Entry], options: argparse.Namespace) -> None:
    """Fills in the measurements. An engine that fails is left out from then on."""
    with ExitStack() as stack:
        for entry in entries:
            if not entry.measurement.failure:
                cpus = options.cpus[: entry.measurement.threads]
                entry.contestant = stack.enter_context(
                    entry.tuning.start(entry.tuning.best(), cpus)
                )

        for round_number in range(1 + options.rounds):
            for entry in entries:
                if entry.contestant is None or entry.measurement.failure:
                    continue
                try:
                    if round_number == 0:  # All have loaded before any is timed.
                        check = entry.contestant.check()
                        entry.measurement.error = check.error
                        entry.measurement.peak_bytes = check.peak_bytes
                    else:
                        entry.samples += entry.contestant.take_turn(options.seconds)
                except ChildError as error:
                    entry.measurement.failure = str(error)

    for entry in entries:
        entry.measurement.samples = len(entry.samples)
        entry.measurement.median_seconds = statistics.median(entry.samples or [0])
        entry.measurement.fastest_seconds = min(entry.samples or [0])


def time_c_call(run: Run, entry: Entry) -> None:
    module = entry.tuning.folder_of(entry.tuning.best()) / MODULE
    nanoseconds, allocations = subprocess.check_output([BIN / "call-overhead", module]).split()
    run.c_call_nanoseconds, run.c_call_allocations = float(nanoseconds), int(allocations)


def benchmark(model: str, run: Run, options: argparse.Namespace) -> None:
    entries = list_entries(model, run.threads, options)
    cpus = options.cpus[: run.threads]

    # A limit is the best that the machine was ever seen to do in this run.
    run.fma_peak_gflops = max(run.fma_peak_gflops, run_probe("fma-peak", cpus))
    run.read_bandwidth_gbs = max(run.read_bandwidth_gbs, run_probe("read-bandwidth", cpus))
    take_turns(entries, options)

    for entry in entries:
        x = entry.measurement
        run.measurements.append(x)
        outcome = x.failure or f"{x.median_seconds * 1e3:.4g} ms"
        print(f"{x.model}: {x.engine} on {x.threads}: {outcome}", file=sys.stderr)
        if (x.model, x.engine, x.failure) == ("mlp-tiny", "tegula", ""):
            time_c_call(run, entry)


def name_processor() -> str:
    information = Path("/proc/cpuinfo").read_text()
    fields = dict(
        re.findall(r"^(model name|cpu family|model)\s*: (.*)$", information, re.MULTILINE)
    )
    if len(fields) < 3:
        return os.uname().machine
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, allowed = parser.add_argument, sorted(os.sched_getaffinity(0))
    add("--models", nargs="+", choices=SUITE, default=list(SUITE))
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    add("--cpus", nargs="+", type=int, choices=allowed, default=allowed, metavar="CPU")
    add("--threads", nargs="+", type=int, help="a table for each; by default, all CPUs and then 1")
    add("--rounds", type=int, default=5, help="turns for each engine")
    add("--seconds", type=float, default=1, help="the length of a turn")
    add(
        "--settings",
        type=int,
        default=sys.maxsize,
        help="try at most this many settings of each peer",
    )
    add("--cache", type=Path, default=Path("build/bench"), help="for exports and compiled models")
    add("--fresh", action="store_true", help="export and compile the models again")
    add("--prepare-only", action="store_true", help="fill the cache and time nothing")
    add("--output", type=Path, default=Path("build/bench/results.json"))
    options = parser.parse_args()

    options.threads = options.threads or sorted({len(options.cpus), 1}, reverse=True)
    if not all(1 <= threads <= len(options.cpus) for threads in options.threads):
        parser.error(f"--threads must be from 1 to {len(options.cpus)}")
    if options.rounds < 1 or options.seconds <= 0 or options.settings < 0:
        parser.error("--rounds and --seconds must be positive, and --settings not negative")
    return options


def main() -> int:
    options = parse_options()
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.sched_setaffinity(0, options.cpus)

    for model in options.models:
        for name in (model, *VARIATIONS.get(model, {})) if options.fresh else ():
            shutil.rmtree(options.cache / name, ignore_errors=True)
        list_entries(model, 1, options)
    if options.prepare_only:
        return 0

    versions = {engine: find_engine(engine).version() for engine in options.engines}
    runs = []
    for threads in options.threads:
        runs.append(Run(name_processor(), threads, versions))
        for model in options.models:
            benchmark(model, runs[-1], options)
            save_runs(runs, options.output)
        print(f"\n{describe_run(runs[-1])}")

    measurements = [x for run in runs for x in run.measurements]
    return 1 if any(x.failure and x.engine == "tegula" for x in measurements) else 0


if __name__ == "__main__":
    sys.exit(main())
