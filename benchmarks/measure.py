"""Measures the machine's arithmetic peak, and the time and memory that a piece of work takes."""

import os
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

BIN = Path(__file__).resolve().parents[1] / "build/bin"
POLL_SECONDS = 0.01


def fma_peak() -> float:
    """In f32 operations a second, over the CPUs that this process may use."""
    return float(subprocess.check_output([BIN / "fma-peak"])) * 1e9


@dataclass
class Cost:
    seconds: float = 0
    peak_bytes: int = 0


def peak_resident_bytes(process: int) -> int:
    """Adds up the high-water marks of a process and of its descendants that are alive."""
    total = 0
    with suppress(FileNotFoundError, ProcessLookupError):  # Any of them may end as we look.
        if mark := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text()):
            total += int(mark[1]) * 1024
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            total += sum(peak_resident_bytes(int(child)) for child in children.read_text().split())
    return total


@contextmanager
def measure_cost() -> Iterator[Cost]:
    """Fills in how long the block takes, and the most it adds to this process and its children.

    getrusage() will not do: it charges a child for all that its parent held when it started.
    """
    Path("/proc/self/clear_refs").write_text("5")  # Lowers our own mark to the present size.
    baseline_bytes = peak_resident_bytes(os.getpid())
    cost, done = Cost(), threading.Event()

    def watch() -> None:
        finished = False
        while not finished:
            finished = done.wait(POLL_SECONDS)
            added_bytes = peak_resident_bytes(os.getpid()) - baseline_bytes
            cost.peak_bytes = max(cost.peak_bytes, added_bytes)

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    try:
        yield cost
    finally:
        cost.seconds = time.perf_counter() - start
        done.set()
        watcher.join()
