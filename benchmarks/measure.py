"""Measures the machine's limits, and the time and memory that a piece of work takes."""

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
POLL_SECONDS = 0.02


def mib(size_bytes: float) -> str:
    return f"{size_bytes / 2**20:,.1f} MiB"


def run_probe(name: str, cpus: list[int], *arguments: str) -> float:
    """Runs `fma-peak` or `dot-peak` (G operations/s) or `read-bandwidth` (GB/s) on some CPUs."""
    command = ["taskset", "--cpu-list", ",".join(map(str, cpus)), str(BIN / name)]
    return float(subprocess.check_output([*command, *arguments]))


def cpu_features() -> set[str]:
    """As Linux names them."""
    information = Path("/proc/cpuinfo").read_text()
    listed = re.search(r"^(?:flags|Features)\s*:(.*)$", information, re.MULTILINE)
    return set(listed[1].split()) if listed else set()


@dataclass
class Cost:
    seconds: float = 0
    cpu_seconds: float = 0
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


def reset_peak_resident_bytes() -> int:
    """Lowers this process's high-water mark to its present size, and returns it."""
    Path("/proc/self/clear_refs").write_text("5")
    return peak_resident_bytes(os.getpid())


def cpu_seconds() -> float:
    """Of this process and of its children that have ended."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


@contextmanager
def measure_cost() -> Iterator[Cost]:
    """Fills in how long the block takes, and the most it adds to this process and its children.

    getrusage() will not do: it charges a child for all that its parent held when it started.
    """
    baseline_bytes = reset_peak_resident_bytes()
    cost, done = Cost(), threading.Event()

    def watch() -> None:
        finished = False
        while not finished:
            finished = done.wait(POLL_SECONDS)
            added_bytes = peak_resident_bytes(os.getpid()) - baseline_bytes
            cost.peak_bytes = max(cost.peak_bytes, added_bytes)
        cost.cpu_seconds -= time.thread_time()  # Watching is not part of the work.

    watcher = threading.Thread(target=watch)
    watcher.start()
    start, cpu_start = time.perf_counter(), cpu_seconds()
    try:
        yield cost
    finally:
        cost.seconds = time.perf_counter() - start
        done.set()
        watcher.join()
        cost.cpu_seconds = max(0, cost.cpu_seconds + cpu_seconds() - cpu_start)
