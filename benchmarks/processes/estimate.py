"""Estimates a transformer layer on many machines, for docs/processes.md.

Messages are those of the module that is compiled for that many processes. Kernels are timed here,
on one core, as one process's program without its exchanges. All else is assumed: the network, and
that a machine's cores share its kernels perfectly.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

import tegula
from benchmarks.processes.tasks import AXIS, TASKS, Sizes, Task


@dataclass(frozen=True)
class Network:
    name: str
    bytes_per_second: float
    exchange_seconds: float
    message_seconds: float

    def seconds_for(self, exchanges: list[dict[str, Any]]) -> float:
        """One after another, with no kernel in between."""
        return sum(
            self.exchange_seconds
            + self.message_seconds * (exchange["group_size"] - 1)
            + float(exchange["sent_bytes"]) / self.bytes_per_second
            for exchange in exchanges
        )


NETWORKS = (Network("10 Gb/s", 1.25e9, 50e-6, 5e-6), Network("100 Gb/s", 12.5e9, 5e-6, 0.5e-6))
# Enough weights for a call to find none of its own in the cache.
COLD_BYTES = 512 << 20


def mesh_of(count: int) -> Any:
    return jax.sharding.AbstractMesh((count,), (AXIS,), (jax.sharding.AxisType.Auto,))


def map_sharded(task: Task, arguments: Any, change: Any) -> Any:
    """`change` takes an array, and its sharded axis or None."""

    def change_all(spec: Any, tree: Any) -> Any:
        axis = list(spec).index(AXIS) if AXIS in spec else None
        return jax.tree.map(lambda array: change(array, axis), tree)

    return jax.tree.map(change_all, task.in_specs, arguments)


def shards_of(task: Task, count: int) -> Any:
    """In training, each machine has a batch of its own."""
    parts = 1 if task.changes_weights else count
    return map_sharded(
        task,
        task.arguments,
        lambda x, axis: x if axis is None else np.split(x, parts, axis)[0].copy(),
    )


def exchanges_of(task: Task, shards: Any, count: int, folder: Path) -> list[dict[str, Any]]:
    def whole(shard: Any, axis: int | None) -> Any:
        shape = [size * (count if at == axis else 1) for at, size in enumerate(shard.shape)]
        return jax.ShapeDtypeStruct(shape, shard.dtype)

    path = folder / "module.tgm"
    tegula.compile(task.on(mesh_of(count)), *map_sharded(task, shards, whole)).save(path)
    command = [sys.executable, "-m", "tegula", "inspect", "--json", str(path)]
    return list(json.loads(subprocess.check_output(command))["functions"][0].get("exchanges", []))


def kernel_seconds(task: Task, shards: Any, folder: Path) -> float:
    function = task.on(mesh_of(1))
    if task.changes_weights:
        modules, given = [tegula.compile(function, *shards, threads=1)], shards
    else:
        np.savez(folder / "weights.npz", **shards[0])
        options: dict[str, Any] = {"parameters": folder / "weights.npz", "threads": 1}
        copies = -(-COLD_BYTES // sum(weight.nbytes for weight in shards[0].values()))
        modules = [
            tegula.compile(function, *shards, external_parameters=True, **options)
            for _ in range(copies)
        ]
        given = shards[1:]

    samples = []
    for module in modules * max(2, 6 // len(modules)):
        start = time.perf_counter()
        module(*given)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[len(modules) :])


def estimate(name: str, options: argparse.Namespace, folder: Path) -> None:
    task = TASKS[name](Sizes(options.width, 1, options.tokens))
    alone = kernel_seconds(task, task.arguments, folder) / options.cores
    print(f"| {name} | 1 | | | {alone * 1e3:.3g} | | |")
    for count in options.machines:
        shards = shards_of(task, count)
        exchanges = exchanges_of(task, shards, count, folder)
        work = count if task.changes_weights else 1
        kernels = alone if work > 1 else kernel_seconds(task, shards, folder) / options.cores
        totals = [kernels + network.seconds_for(exchanges) for network in NETWORKS]
        cells = [
            str(len(exchanges)),
            f"{sum(exchange['sent_bytes'] for exchange in exchanges) / 2**10:,.0f}",
            f"{kernels * 1e3:.3g}",
            *(f"{total * 1e3:.3g} ({work * alone / total:.1f}x)" for total in totals),
        ]
        print(f"| | {count} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--machines", type=int, nargs="+", default=[8, 64])
    parser.add_argument("--cores", type=int, default=16, help="of each machine")
    parser.add_argument("--width", type=int, default=4096, help="64 or more for each machine")
    parser.add_argument("--tokens", type=int, default=512)
    options = parser.parse_args()

    networks = " | ".join(f"Estimate at {network.name}, ms" for network in NETWORKS)
    print(f"| Task | Machines | Exchanges | Each sends, KiB | Kernels, ms | {networks} |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in TASKS:
        with tempfile.TemporaryDirectory(prefix="tegula-") as folder:
            estimate(name, options, Path(folder))


if __name__ == "__main__":
    main()
