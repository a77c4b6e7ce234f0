"""What the benchmark needs of an engine. Its methods run in processes that do nothing else."""

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.export import Export
from benchmarks.measure import Cost

MAX_COMPILE_SECONDS = 900


@dataclass(frozen=True)
class Loaded:
    call: Callable[[], Any]  # Runs the model to its end. Only this is timed.
    read: Callable[[Any], Sequence[Any]]  # Turns what a call returns into arrays.


class Engine(ABC):
    @abstractmethod
    def version(self) -> str:
        """What was compiled by another version is compiled again."""

    def settings(self, model: str) -> list[str]:
        """The ways to run a model that might be the fastest, the likeliest first."""
        return ["default"]

    @abstractmethod
    def compile(self, export: Export, setting: str, folder: Path) -> Cost | None:
        """Leaves in `folder` what load() needs. The cost is without building the source model."""

    @abstractmethod
    def load(self, export: Export, setting: str, folder: Path) -> Loaded:
        """Readies the model to run on every CPU that this process may use."""


def thread_count() -> int:
    return len(os.sched_getaffinity(0))


def run_compiler(*command: str | Path) -> None:
    """Raises the compiler's first complaint, if it fails."""
    try:
        ended = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=MAX_COMPILE_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise RuntimeError(f"compiling took more than {MAX_COMPILE_SECONDS} s") from None
    if ended.returncode != 0:
        complaint = ended.stderr.partition("error: ")[2] or ended.stderr
        raise RuntimeError(f"exit {ended.returncode}: {complaint}")
