"""Times Tegula and its peers side by side, after checking what each computes.

Each engine lives in a process of its own, and they take turns, so that a change in the machine's
speed falls on all alike. The FMA peak is measured between the turns, on the same CPUs.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from benchmarks.engines import ENGINES
from benchmarks.measure import Cost, fma_peak
from benchmarks.models import MODELS, Workload

TOLERANCE = 1e-3  # Absolute plus relative, against JAX running one op at a time.
SETTLE_SECONDS = 0.1  # Lets the last engine's spinning threads go to sleep.


def serve(engine: str, model: str, connection: Connection) -> None:
    """An engine's process: sends its results, then times as many calls as fit each turn."""
    with ENGINES[engine](MODELS[model]()) as compiled:
        connection.send((compiled.cost, [np.asarray(result) for result in compiled.run()]))

        while turn_seconds := connection.recv():
            compiled.run()  # Wakes the threads and refills the caches.
            durations: list[float] = []
            deadline = time.perf_counter() + turn_seconds
            while (start := time.perf_counter()) < deadline or not durations:
                compiled.run()
                durations.append(time.perf_counter() - start)
            connection.send(durations)


@dataclass
class Contestant:
    engine: str
    connection: Connection
    compile_cost: Cost
    correct: bool
    durations: list[float] = field(default_factory=list)

    def take_turn(self, seconds: float) -> None:
        time.sleep(SETTLE_SECONDS)
        self.connection.send(seconds)
        self.durations += self.connection.recv()


@contextmanager
def enter(engine: str, model: str, expected: list[NDArray[Any]]) -> Iterator[Contestant]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(engine, model, theirs), daemon=True)
    process.start()
    theirs.close()

    try:
        cost, results = ours.recv()
    except EOFError:
        raise SystemExit(f"{engine} failed on {model}") from None
    correct = all(
        got.shape == want.shape and np.allclose(got, want, rtol=TOLERANCE, atol=TOLERANCE)
        for got, want in zip(results, expected, strict=True)
    )
    yield Contestant(engine, ours, cost, correct)

    ours.send(0)
    process.join()


def report(workload: Workload, peak: float, contestants: list[Contestant]) -> None:
    print("| engine | results | median | fastest | GFLOP/s | of peak | compile | compile memory |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for contestant in contestants:
        median, cost = statistics.median(contestant.durations), contestant.compile_cost
        rate = workload.operations / median
        cells = [
            contestant.engine,
            "correct" if contestant.correct else "WRONG",
            f"{median * 1e3:.1f} ms",
            f"{min(contestant.durations) * 1e3:.1f} ms",
            f"{rate / 1e9:.1f}",
            f"{rate / peak:.1%}",
            f"{cost.seconds:.1f} s",
            f"{cost.peak_bytes >> 20} MiB ({cost.peak_bytes / workload.weight_bytes:.2f}x weights)",
        ]
        print(f"| {' | '.join(cells)} |")


def benchmark(model: str, options: argparse.Namespace) -> bool:
    """Prints one model's table. Returns whether every engine's results were right."""
    print(f"\nCompiling {model} with {', '.join(options.engines)}...", file=sys.stderr)
    workload = MODELS[model]()
    expected = [np.asarray(x) for x in jax.tree.leaves(workload.function(*workload.inputs))]

    peaks = []
    with ExitStack() as stack:
        contestants = [stack.enter_context(enter(e, model, expected)) for e in options.engines]
        for _ in range(options.rounds):
            peaks.append(fma_peak())
            for contestant in contestants:
                contestant.take_turn(options.seconds)

    print(
        f"\n{model}: {workload.operations / 1e9:.2f} GFLOP a call, on {len(options.cpus)} CPUs "
        f"with an f32 FMA peak of {max(peaks) / 1e9:.1f} GFLOP/s\n"
    )
    report(workload, max(peaks), contestants)
    return all(contestant.correct for contestant in contestants)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--cpus", nargs="+", type=int, default=os.sched_getaffinity(0))
    parser.add_argument("--rounds", type=int, default=5, help="turns for each engine")
    parser.add_argument("--seconds", type=float, default=2, help="the length of a turn")
    options = parser.parse_args()
    if options.rounds < 1 or options.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")

    os.sched_setaffinity(0, options.cpus)  # Every process that we start inherits it.
    os.environ["JAX_PLATFORMS"] = "cpu"
    correct = [benchmark(model, options) for model in options.models]
    return 0 if all(correct) else 1


if __name__ == "__main__":
    sys.exit(main())
