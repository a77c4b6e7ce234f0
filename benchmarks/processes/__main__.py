"""Times a transformer on two processes of one core each, beside JAX on the same two cores.

    make bench-processes BENCH_FLAGS='--tasks prefill --engines xla-gloo tegula-1 tegula-2'

`prefill` and `decode` are tensor-parallel, and `training` is data-parallel. `tegula-1` and `xla-1`
have one core. `xla-devices` is one process with two devices. `xla-mpi` runs by default only if
MPITRAMPOLINE_LIB names a build of MPIwrapper, through which alone jaxlib uses MPI. Engines take
turns, and each one's result must be that of the first.
"""

import argparse
import contextlib
import os
import shlex
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contestant import largest_error
from benchmarks.processes.tasks import TASKS, Sizes
from benchmarks.processes.worker import Order

# The worker's kind, and the numbers of shards and of processes.
ENGINES = {
    "xla-1": ("devices", 1, 1),
    "xla-devices": ("devices", 2, 1),
    "xla-gloo": ("gloo", 2, 2),
    "xla-mpi": ("mpi", 2, 2),
    "tegula-1": ("tegula", 1, 1),
    "tegula-2": ("tegula", 2, 2),
}
START_SECONDS = 120

Workers = Sequence[Connection]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextlib.contextmanager
def start(engine: str, task: str, folder: Path, options: argparse.Namespace) -> Iterator[Workers]:
    kind, shard_count, count = ENGINES[engine]
    address, cpus, port = str(folder / engine), options.cpus[:shard_count], _free_port()
    command = [sys.executable, "-m", "benchmarks.processes.worker", address]
    if count > 1:
        command = [*shlex.split(options.launcher), "-n", str(count), *command]

    with socket.socket(socket.AF_UNIX) as server, contextlib.ExitStack() as stack:
        server.bind(address)
        server.listen()
        server.settimeout(START_SECONDS)
        environment = os.environ | {"JAX_PLATFORMS": "cpu"}
        launcher = stack.enter_context(
            subprocess.Popen(command, env=environment, stdout=sys.stderr)
        )
        stack.callback(launcher.terminate)
        workers = [Connection(server.accept()[0].detach()) for _ in range(count)]
        for worker in workers:
            rank = stack.enter_context(worker).recv()
            own = cpus if count == 1 else [cpus[rank]]
            worker.send(Order(task, sizes_of(options), kind, shard_count, own, folder, port))
        yield workers
        for worker in workers:
            worker.send(0)
        launcher.wait()


def sizes_of(options: argparse.Namespace) -> dict[str, int]:
    return {name: getattr(options, name) for name in ("width", "layers", "tokens")}


def take_turn(workers: Workers, count: int) -> list[float]:
    """The times of the process that took longest. A first call wakes them all, and is left out."""
    for worker in workers:
        worker.send(count + 1)
    return max((list(worker.recv()[1:]) for worker in workers), key=sum)


def compare(task: str, folder: Path, options: argparse.Namespace) -> None:
    np.savez(folder / "weights.npz", **TASKS[task](Sizes(**sizes_of(options))).arguments[0])
    samples: dict[str, list[float]] = {engine: [] for engine in options.engines}
    with contextlib.ExitStack() as stack:
        teams, errors, counts = {}, {}, {}
        expected: Any = None
        for engine in options.engines:
            teams[engine] = stack.enter_context(start(engine, task, folder, options))
            results = [worker.recv() for worker in teams[engine]]
            expected = results[0] if expected is None else expected
            errors[engine] = largest_error(results, [expected] * len(results))
            counts[engine] = max(1, round(options.seconds / take_turn(teams[engine], 1)[0]))

        for _ in range(options.rounds):
            for engine, workers in teams.items():
                samples[engine] += take_turn(workers, counts[engine])

    medians = {engine: statistics.median(each) for engine, each in samples.items()}
    peers = [x for name, x in medians.items() if name.startswith("xla") and name != "xla-1"]
    for engine, median in medians.items():
        others = medians.get("tegula-1"), min(peers, default=None)
        speeds = " | ".join(f"{other / median:.2f}x" if other else "" for other in others)
        times = f"{median * 1e3:.1f} | {min(samples[engine]) * 1e3:.1f}"
        print(f"| {task} | {engine} | {times} | {speeds} | {errors[engine]:.0e} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    usual = [name for name in ENGINES if name != "xla-mpi" or "MPITRAMPOLINE_LIB" in os.environ]
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=[*TASKS])
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=usual)
    parser.add_argument("--width", type=int, default=2048, help="a multiple of 256")
    parser.add_argument("--layers", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--cpus", type=int, nargs=2, default=sorted(os.sched_getaffinity(0))[:2])
    parser.add_argument("--launcher", default="mpiexec")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each engine")
    parser.add_argument("--seconds", type=float, default=1, help="the length of a turn")
    options = parser.parse_args()
    if len(options.cpus) < 2:
        parser.error("it needs two cores")

    speeds = "Against tegula-1 | Against JAX's best on two cores"
    print(f"| Task | Engine | Median, ms | Least, ms | {speeds} | Error |")
    print("|---|---|--:|--:|--:|--:|--:|", flush=True)
    for task in options.tasks:
        with tempfile.TemporaryDirectory(prefix="tegula-") as folder:
            compare(task, Path(folder), options)


if __name__ == "__main__":
    main()
