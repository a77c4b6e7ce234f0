"""Compares Tegula with llama.cpp on the same GGUF files, and measures its quality and its loading.

llama.cpp, the files and Tegula's modules are kept in the cache folder. The part `loading` empties
the cache of modules first. The others compile only what is not there.
"""

import argparse
import importlib
import os
import shutil
import sys
from functools import partial
from pathlib import Path

from benchmarks.language import report
from benchmarks.language.llama_cpp import AVX2, HOST, VERSION, LlamaCpp
from benchmarks.language.loading import measure_loading
from benchmarks.language.models import MODELS, QUANTIZATIONS, RECIPES, SEEDED, Model, Subject
from benchmarks.language.quality import measure_quality
from benchmarks.language.speed import TASKS, measure_speed
from benchmarks.measure import run_probe
from benchmarks.process import run_in_child
from benchmarks.run import name_processor

PARTS = ["loading", *TASKS, "quality"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.language", description=__doc__)
    add, allowed = parser.add_argument, sorted(os.sched_getaffinity(0))
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="deep is decoding at 2,048")
    add("--models", nargs="+", choices=MODELS, default=["smollm2-360m", SEEDED])
    add("--weights", nargs="+", choices=[*RECIPES, *QUANTIZATIONS], default=[*RECIPES, "int4"])
    add("--target", choices=[HOST, AVX2], default=HOST, help="for Tegula and llama.cpp alike")
    add("--cpus", nargs="+", type=int, choices=allowed, default=allowed, metavar="CPU")
    add("--rounds", type=int, default=3, help="turns for each engine")
    add("--cache", type=Path, default=Path("build/language"))
    add("--prepare-only", action="store_true", help="build llama.cpp and make the files")
    options = parser.parse_args()

    if options.rounds < 1:
        parser.error("--rounds must be positive")
    return options


def run_loading(subjects: list[Subject]) -> None:
    shutil.rmtree(os.environ["TEGULA_CACHE_DIR"], ignore_errors=True)
    print(report.describe_loading(list(map(measure_loading, subjects))), end="\n\n", flush=True)


def run_speed(subjects: list[Subject], llama_cpp: LlamaCpp, options: argparse.Namespace) -> None:
    tasks = [task for name, task in TASKS.items() if name in options.parts]
    speeds, read_bandwidth_gbs = [], 0.0
    for subject in subjects:
        read_bandwidth_gbs = max(read_bandwidth_gbs, run_probe("read-bandwidth", options.cpus))
        for x in measure_speed(subject, tasks, llama_cpp, options.rounds, options.cpus):
            speeds.append(x)
            outcome = f"{x.tegula:.0f} against {x.llama_cpp:.0f}"
            print(f"{subject}: {x.task.title}: {outcome}", file=sys.stderr)
    print(report.describe_speed(speeds, read_bandwidth_gbs), end="\n\n", flush=True)


def run_quality(subjects: list[Subject], cpus: list[int]) -> None:
    results = []
    for model in dict.fromkeys(subject.model for subject in subjects):
        forms = [subject for subject in subjects if subject.model == model]
        results += run_in_child(partial(measure_quality, forms), cpus)
    print(report.describe_quality(results), end="\n\n", flush=True)


def main() -> None:
    options = parse_options()
    os.sched_setaffinity(0, options.cpus)
    cache, threads = options.cache.resolve(), len(options.cpus)
    cache.mkdir(parents=True, exist_ok=True)
    os.environ["TEGULA_CACHE_DIR"] = str(cache / "modules")
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # This process forks.

    llama_cpp = LlamaCpp(cache, options.target)
    llama_cpp.install()
    models = [Model(name, cache) for name in dict.fromkeys(options.models)]
    for model in models:
        run_in_child(partial(model.make_files, llama_cpp), options.cpus)
    if options.prepare_only:
        return

    # The seeded model says nothing about quality, so only its GGUF files count.
    subjects = [
        Subject(model, weights, options.target, threads)
        for model in models
        for weights in dict.fromkeys(options.weights)
        if weights in RECIPES or model.name != SEEDED
    ]
    files = [subject for subject in subjects if subject.file]
    trained = [subject for subject in subjects if subject.model.name != SEEDED]
    peer = f"llama.cpp of llama-cpp-python {VERSION}"
    print(f"{name_processor()}, {threads} threads, target {options.target}: {peer}.\n", flush=True)

    if "loading" in options.parts and subjects:
        run_loading(subjects)
    importlib.import_module("tegula.transformers")  # Once for all the children.
    if TASKS.keys() & set(options.parts) and files:
        run_speed(files, llama_cpp, options)
    if "quality" in options.parts and trained:
        run_quality(trained, options.cpus)


if __name__ == "__main__":
    main()
