"""An engine with a model loaded, in a process that runs only when it is given a turn."""

import ctypes
import gc
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.engines.engine import Engine
from benchmarks.export import Export
from benchmarks.measure import peak_resident_bytes, reset_peak_resident_bytes
from benchmarks.process import Child

# Of the largest value in a result. The training step moves each result by over 25 times this.
TOLERANCE = 3e-4
# Shorter calls are timed in batches, so that reading the clock does not count.
MIN_SAMPLE_SECONDS = 2e-4
# A turn's first call wakes the threads and refills the caches, which a long one does not notice.
MAX_WARM_UP_SECONDS = 0.05

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4

# Takes the results and those expected. Returns their error, or raises if it is too large.
Judge = Callable[[Sequence[Any], list[NDArray[Any]]], float]


def largest_error(results: Sequence[Any], expected: list[NDArray[Any]]) -> float:
    """As a share of the largest expected value of the same result. Raises if it is too large."""
    if not 0 < len(results) <= len(expected):
        raise ValueError(f"{len(results)} results, where {len(expected)} were expected")

    errors = []
    for index, (got, want) in enumerate(zip(map(np.asarray, results), expected, strict=False)):
        if got.shape != want.shape:
            raise ValueError(f"result {index} has the shape {got.shape}, not {want.shape}")
        errors.append(float(np.abs(got - want).max() / np.abs(want).max()))
        if not errors[-1] <= TOLERANCE:  # Also if it is NaN.
            raise ValueError(f"result {index} is wrong by {errors[-1]:.1e} of its largest value")
    return max(errors)


def keep_freed_memory() -> None:
    """Spares the engines that allocate their tensors in each call the page faults of doing so."""
    library = ctypes.CDLL(None)
    library.mallopt(M_MMAP_MAX, 0)
    library.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def time_calls(call: Callable[[], Any], seconds: float, clock: Callable[[], float]) -> list[float]:
    """Returns samples of one call's duration, at least one, from about `seconds` of calling."""
    samples: list[float] = []
    batch, deadline = 1, clock() + seconds
    while (start := clock()) < deadline or not samples:
        for _ in range(batch):
            call()
        elapsed = clock() - start
        if elapsed < MIN_SAMPLE_SECONDS:
            batch *= 2
        else:
            samples.append(elapsed / batch)

    is_first_cold = len(samples) > 1 and samples[0] < MAX_WARM_UP_SECONDS
    return samples[1:] if is_first_cold else samples


@dataclass(frozen=True)
class Check:
    error: float
    peak_bytes: int  # What loading and one call add to the process.


class Contestant(Child):
    """Starts loading at once. Call check(), then take_turn() any number of times."""

    def __init__(
        self,
        engine: Engine,
        export: Export,
        setting: str,
        folder: Path,
        cpus: list[int],
        judge: Judge = largest_error,
    ) -> None:
        def serve(connection: Connection) -> None:
            gc.disable()  # A collection of all that PyTorch imports would spoil a sample.
            baseline_bytes = reset_peak_resident_bytes()
            loaded = engine.load(export, setting, folder)
            keep_freed_memory()
            returned = loaded.call()
            peak_bytes = peak_resident_bytes(os.getpid()) - baseline_bytes
            error = judge(loaded.read(returned), export.arrays("expected"))
            del returned

            connection.send(Check(error, peak_bytes))
            while True:
                connection.send(time_calls(loaded.call, *connection.recv()))

        super().__init__(serve, cpus)

    def check(self) -> Check:
        return self._receive_and_stop()  # type: ignore[no-any-return]

    def take_turn(
        self, seconds: float, clock: Callable[[], float] = time.perf_counter
    ) -> list[float]:
        self.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # Receiving says how it died.
            self.connection.send((seconds, clock))
        return list(self._receive_and_stop())

    def _receive_and_stop(self) -> Any:
        """Every engine's threads spin for a while after a call. Stopped, they disturb no other."""
        answer = self.receive()
        self.send_signal(signal.SIGSTOP)
        return answer
