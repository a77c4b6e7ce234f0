"""The time of an exchange, beside that of the same messages through mpi4py.

    mpiexec -n 2 python -m benchmarks.exchanges

In each step of a loop, every process passes a piece on to the next one.
"""

import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

import tegula

SIZES_BYTES = (4, 8 << 10, 256 << 10, 16 << 20)
REPEATS = 15


def program(count: int, size: int) -> str:
    piece, one = f"tensor<{size}xi32>", "tensor<i32>"
    return f"""module attributes {{mhlo.num_partitions = {count} : i32, tegula.partitioned}} {{
      func.func @main(%steps: {one}, %x: {piece}) -> {one} {{
        %zero = stablehlo.constant dense<0> : {one}
        %one = stablehlo.constant dense<1> : {one}
        %loop:2 = stablehlo.while(%i = %zero, %y = %x) : {one}, {piece} cond {{
          %more = stablehlo.compare LT, %i, %steps : ({one}, {one}) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        }} do {{
          %next = stablehlo.add %i, %one : {one}
          %z = "stablehlo.collective_permute"(%y) {{
            source_target_pairs = dense<{[[rank, (rank + 1) % count] for rank in range(count)]}>
              : tensor<{count}x2xi64>,
            channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>}}
              : ({piece}) -> {piece}
          stablehlo.return %next, %z : {one}, {piece}
        }}
        %first = stablehlo.slice %loop#1 [0:1] : ({piece}) -> tensor<1xi32>
        %result = stablehlo.reshape %first : (tensor<1xi32>) -> {one}
        return %result : {one}
      }}
    }}"""


def best_seconds(work: Callable[..., object], *arguments: object) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    world = MPI.COMM_WORLD
    after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size

    def by_mpi(steps: int, sent: np.ndarray, received: np.ndarray) -> None:
        for _ in range(steps):
            world.Sendrecv(sent, after, recvbuf=received, source=before)
            sent, received = received, sent

    for size_bytes in SIZES_BYTES:
        x = np.ones(size_bytes // 4, np.int32)
        steps = int(np.clip((32 << 20) // size_bytes, 4, 500))
        module = tegula.compile(program(world.size, x.size), threads=1)
        empty = best_seconds(module, np.int32(0), x)
        own = (best_seconds(module, np.int32(steps), x) - empty) / steps
        theirs = best_seconds(by_mpi, steps, x, x.copy()) / steps
        if world.rank == 0:
            print(
                f"{size_bytes:>9} bytes: {own * 1e6:8.1f} us, {size_bytes / own / 1e9:5.2f} GB/s;"
                f" MPI_Sendrecv {theirs * 1e6:8.1f} us; a call without one {empty * 1e6:6.1f} us"
            )


if __name__ == "__main__":
    main()
