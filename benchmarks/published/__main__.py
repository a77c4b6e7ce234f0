"""Times published models in f32, int8 and bf16, in Tegula and in its peers at the same precision.

All the engines and precisions of a model take turns in the same rounds. Exports, and what the
peers compile from them, are kept in the cache folder. Tegula compiles again when it was rebuilt.
"""

import argparse
import os
import shutil
import sys
from functools import partial
from pathlib import Path

from benchmarks.export import Export
from benchmarks.process import run_in_child
from benchmarks.published.accuracy import relative_error
from benchmarks.published.catalog import MODELS, PRECISIONS
from benchmarks.published.contenders import (
    AVX2,
    AVX2_SWITCHES,
    ENGINES,
    HOST,
    Contender,
    has_bf16,
    list_contenders,
)
from benchmarks.published.report import describe_run
from benchmarks.results import Run, save_runs
from benchmarks.run import make_entry, name_processor, take_turns
from benchmarks.tuning import Tuning


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.published", description=__doc__)
    add, allowed = parser.add_argument, sorted(os.sched_getaffinity(0))
    quick_engines = [engine for engine in ENGINES if engine != "torch-compile"]
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    add(
        "--engines",
        nargs="+",
        choices=ENGINES,
        default=quick_engines,
        help="torch-compile if asked",
    )
    add("--target", choices=[HOST, AVX2], default=HOST, help="for Tegula and the peers alike")
    add("--cpus", nargs="+", type=int, choices=allowed, default=allowed, metavar="CPU")
    add("--rounds", type=int, default=4, help="turns for each engine")
    add("--seconds", type=float, default=0.25, help="the length of a turn")
    add("--cache", type=Path, default=Path("build/published"), help="for exports and modules")
    add("--fresh", action="store_true", help="export and compile the models again")
    add("--prepare-only", action="store_true", help="fill the cache and time nothing")
    add("--output", type=Path, help="by default, results.json in the cache")
    options = parser.parse_args()

    if options.rounds < 1 or options.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    return options


def choose_contenders(options: argparse.Namespace) -> tuple[list[Contender], list[str]]:
    """Also returns notes for the report, such as why some that were asked for are left out."""
    precisions = [x for x in PRECISIONS if x in options.precisions]
    engines = [x for x in ENGINES if x in options.engines]
    notes = []
    if "bf16" in precisions and not has_bf16(options.target):
        precisions.remove("bf16")
        notes.append("bf16 is left out: the target has no instructions for it.")
    if options.target == AVX2:
        for engine in [x for x in engines if not ENGINES[x].can_be_held_to_avx2]:
            engines.remove(engine)
            notes.append(f"{ENGINES[engine].title} is left out: no switch holds it to AVX2.")
        if "openvino" in engines:
            notes.append("OpenVINO gives some f32 matmuls to MLAS, which no switch holds to AVX2.")
    return list_contenders(engines, precisions, options.target), notes


def export_model(export: Export) -> None:
    from benchmarks.published.export import write_export  # Its libraries take seconds to import.

    write_export(export)


def prepare(model: str, contenders: list[Contender], options: argparse.Namespace) -> list[Tuning]:
    export = Export(options.cache / model)
    if options.fresh:
        shutil.rmtree(export.folder, ignore_errors=True)
    if not export.exists():
        print(f"{model}: exporting", file=sys.stderr)
        run_in_child(partial(export_model, export), options.cpus)

    tunings = []
    for contender in contenders:
        if contender.precision in MODELS[model].precisions:
            judge = partial(relative_error, contender.precision)
            tunings.append(Tuning(contender.name, export, contender.make_engine(), judge))
            tunings[-1].try_settings(sys.maxsize, options.cpus)
    return tunings


def benchmark(tunings: list[Tuning], run: Run, options: argparse.Namespace) -> None:
    entries = [make_entry(tuning, run.threads) for tuning in tunings]
    take_turns(entries, options)
    for x in (entry.measurement for entry in entries):
        run.measurements.append(x)
        outcome = x.failure or f"{x.median_seconds * 1e3:.4g} ms"
        print(f"{x.model}: {x.engine}, {x.setting}: {outcome}", file=sys.stderr)


def main() -> int:
    options = parse_options()
    os.sched_setaffinity(0, options.cpus)
    if options.target == AVX2:
        os.environ.update(AVX2_SWITCHES)

    contenders, notes = choose_contenders(options)
    precisions = {x.precision for x in contenders} & set(options.precisions)
    models = [model for model in options.models if precisions & set(MODELS[model].precisions)]
    if not models:
        sys.exit("\n".join([*notes, "None of these engines and models has such a precision."]))

    versions = {x.engine: x.make_engine().version() for x in contenders}
    tunings = {model: prepare(model, contenders, options) for model in models}
    if options.prepare_only:
        return 0

    run = Run(name_processor(), len(options.cpus), versions)
    for model in tunings:
        benchmark(tunings[model], run, options)
        save_runs([run], options.output or options.cache / "results.json")
    print(describe_run(run, contenders), *notes, sep="\n\n")

    ours = {x.name for x in contenders if not x.listing.is_peer}
    return 1 if any(x.failure and x.engine in ours for x in run.measurements) else 0


if __name__ == "__main__":
    sys.exit(main())
