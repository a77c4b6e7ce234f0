"""One process of an engine. It sends its first result, and then times the calls that it is asked
for. Between turns it sleeps on its connection, and so leaves its core to the other engines."""

import functools
import gc
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contestant import keep_freed_memory


@dataclass(frozen=True)
class Order:
    """What a worker is told once it has connected."""

    task: str
    sizes: dict[str, int]
    # "tegula", "devices" for those of one JAX process, or JAX's collectives: "gloo" or "mpi".
    kind: str
    shard_count: int
    cpus: list[int]
    folder: Path
    port: int


def _tegula(order: Order, task: Any, _: int) -> Callable[[], Any]:
    import jax

    import tegula
    from benchmarks.processes.tasks import AXIS

    mesh = jax.sharding.AbstractMesh((order.shard_count,), (AXIS,), (jax.sharding.AxisType.Auto,))
    options: dict[str, Any] = {"threads": 1}
    if not task.changes_weights:
        options |= {"parameters": order.folder / "weights.npz", "external_parameters": True}
    module = tegula.compile(task.on(mesh), *task.arguments, **options)
    given = task.arguments if task.changes_weights else task.arguments[1:]
    shards = [module.shard(position, whole) for position, whole in enumerate(given)]
    return lambda: module(*shards)[0]


def _jax(order: Order, task: Any, rank: int) -> Callable[[], Any]:
    import jax
    from jaxlib import _jax

    from benchmarks.processes.tasks import AXIS

    jax.config.update("jax_cpu_enable_async_dispatch", False)  # Its MPI needs the main thread.
    if order.kind == "devices":
        jax.config.update("jax_num_cpu_devices", order.shard_count)
    else:
        # JAX would have Gloo listen at the address of the machine's name.
        on_loopback = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
        vars(_jax)["make_gloo_tcp_collectives"] = on_loopback
        jax.config.update("jax_cpu_collectives_implementation", order.kind)
        address = f"127.0.0.1:{order.port}"
        jax.distributed.initialize(
            address,
            order.shard_count,
            rank,
            local_device_ids=[0],
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )

    mesh = jax.sharding.Mesh(np.array(jax.devices()), (AXIS,))

    def place(spec: Any, tree: Any) -> Any:
        sharding = jax.sharding.NamedSharding(mesh, spec)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, lambda i: x[i].copy()), tree
        )

    arguments, function = jax.tree.map(place, task.in_specs, task.arguments), task.on(mesh)
    return lambda: jax.block_until_ready(function(*arguments))[0].addressable_data(0)


def main(address: str) -> None:
    rank = int(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or 0)
    with Client(address) as connection:
        connection.send(rank)
        order: Order = connection.recv()
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), order.cpus)

        from benchmarks.processes.tasks import TASKS, Sizes

        task = TASKS[order.task](Sizes(**order.sizes))
        call = (_tegula if order.kind == "tegula" else _jax)(order, task, rank)
        del task
        keep_freed_memory()
        connection.send(np.array(call()))

        gc.disable()
        while count := connection.recv():
            moments = [time.perf_counter()]
            for _ in range(count):
                call()
                moments.append(time.perf_counter())
            connection.send(np.diff(moments).tolist())


if __name__ == "__main__":
    main(sys.argv[1])
