"""Compiles small versions of well-known architectures, and compares them with eager PyTorch.

    python -m benchmarks.architectures [-k REGEX] [--again] [--jobs N]

Outcomes are kept in build/architectures/, and only what is not yet right runs. The exit code is 1
unless 95% are right, none is wrong, and none takes over a minute of CPU time to compile.
"""

import argparse
import dataclasses
import gc
import importlib
import json
import multiprocessing
import os
import re
import signal
import statistics
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch
import transformers

import tegula
from benchmarks.architectures import of_diffusers, of_transformers, of_vision, trial
from benchmarks.architectures.entry import Architecture
from benchmarks.architectures.trial import Outcome

FOLDER = Path(__file__).resolve().parents[2] / "build/architectures"
ALL = [*of_transformers.ARCHITECTURES, *of_vision.ARCHITECTURES, *of_diffusers.ARCHITECTURES]
LEAST_SHARE = 0.95
LONGEST_WAIT_SECONDS = 600  # For a trial that hangs without using a CPU.


def _run_in_child(architecture: Architecture, pipe: Connection) -> None:
    """Its process group holds the compiler too, so that both can be ended."""
    os.setpgrp()
    signal.setitimer(signal.ITIMER_PROF, 1.5 * trial.MOST_SECONDS)
    try:
        pipe.send(trial.run(architecture))
    except Exception:
        pipe.send(Outcome("bad entry", traceback.format_exc(limit=-3)))


def _collect(process: Any, pipe: Connection) -> Outcome:
    try:
        outcome: Outcome | None = pipe.recv() if pipe.poll() else None
    except EOFError:
        process.join()
        if process.exitcode != -signal.SIGPROF:
            return Outcome("wrong", f"the process ended with {process.exitcode}")
        outcome = None
    if outcome is None and process.is_alive():
        os.killpg(process.pid, signal.SIGKILL)
    process.join()
    return outcome or Outcome("too slow", "it was stopped", "", 1.5 * trial.MOST_SECONDS)


def outcomes_of(architectures: Sequence[Architecture], jobs: int) -> Iterator[tuple[str, Outcome]]:
    """Each trial is a fork of this process, which has imported all that tracing needs."""
    importlib.import_module("transformers.modeling_utils")
    tegula.compile(torch.nn.GELU(), torch.ones(2), dynamic={0: ("n",)}, threads=1)
    gc.freeze()
    context, waiting = multiprocessing.get_context("fork"), list(architectures)
    running: dict[Connection, tuple[str, Any, float]] = {}
    while waiting or running:
        while waiting and len(running) < jobs:
            architecture, (ours, theirs) = waiting.pop(0), context.Pipe()
            process = context.Process(target=_run_in_child, args=(architecture, theirs))
            process.start()
            theirs.close()
            running[ours] = architecture.name, process, time.monotonic() + LONGEST_WAIT_SECONDS

        ready = wait(list(running), timeout=10)
        for pipe, (name, process, deadline) in list(running.items()):
            if pipe in ready or time.monotonic() > deadline:
                del running[pipe]
                yield name, _collect(process, pipe)


def _line(name: str, outcome: Outcome) -> str:
    seconds = f"{outcome.tracing_seconds:5.1f} + {outcome.compiler_seconds:4.1f} s"
    detail = "".join(f"\n    {line[:300]}" for line in outcome.detail.splitlines()[:10])
    return f"{outcome.verdict:<10} {seconds}  {name} ({outcome.dynamic}){detail}"


def report(outcomes: Mapping[str, Outcome]) -> bool:
    """Prints the counts, and says whether they meet the bar."""
    for library in [*dict.fromkeys(name.partition("/")[0] for name in outcomes), ""]:
        part = [outcome for name, outcome in outcomes.items() if name.startswith(library)]
        counts = Counter(outcome.verdict for outcome in part)
        seconds = [outcome.seconds for outcome in part]
        print(
            f"{library or 'all'}: {len(part)}, of which",
            ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()),
            f"(median {statistics.median(seconds):.1f} s, at most {max(seconds):.1f} s)",
        )
    is_sound = not counts.keys() & {"wrong", "too slow", "bad entry"}
    is_fast = max(seconds) <= trial.MOST_SECONDS
    return is_sound and is_fast and counts["right"] >= LEAST_SHARE * len(outcomes)


def _file_of(name: str) -> Path:
    versions = f"torch-{torch.__version__}-transformers-{transformers.__version__}"
    return FOLDER / versions / f"{name}.json"


def _kept(name: str) -> Outcome | None:
    file = _file_of(name)
    return Outcome(**json.loads(file.read_text())) if file.exists() else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", metavar="REGEX", help="only the names that match")
    parser.add_argument("--again", action="store_true", help="also those that were right")
    parser.add_argument("--jobs", type=int, default=1, help="trials at once")
    arguments = parser.parse_args()
    chosen = [each for each in ALL if re.search(arguments.k, each.name)]
    if not chosen:
        parser.error(f"no architecture matches {arguments.k}")

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.ERROR)
    torch.set_num_threads(1)
    outcomes = {each.name: kept for each in chosen if (kept := _kept(each.name))}
    right = {name for name, outcome in outcomes.items() if outcome.verdict == "right"}
    pending = [each for each in chosen if arguments.again or each.name not in right]
    for name, outcome in outcomes_of(pending, arguments.jobs):
        outcomes[name] = outcome
        _file_of(name).parent.mkdir(parents=True, exist_ok=True)
        _file_of(name).write_text(json.dumps(dataclasses.asdict(outcome)))
        print(_line(name, outcome), flush=True)
    return 0 if report(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
