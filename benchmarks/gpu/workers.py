"""Runs tasks in other processes, so that a crash, a hang or a spoiled driver costs one task."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

POLL_SECONDS = 0.2
# A process that is stuck in a driver may outlast its killing.
KILL_SECONDS = 3
LOG_TAIL = 1000


@dataclass
class Outcome:
    # "known" is a wrong result of a conformance case whose published one is off.
    verdict: Literal["right", "known", "wrong", "failed", "unreached"] = "unreached"
    detail: str = ""
    facts: dict[str, Any] = field(default_factory=dict)

    def is_right(self) -> bool:
        return self.verdict == "right"

    def is_fault(self) -> bool:
        return self.verdict in ("wrong", "failed")


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.start, self.seconds = time.monotonic(), seconds

    def elapsed(self) -> float:
        return time.monotonic() - self.start

    def has_passed(self, share: float = 1) -> bool:
        return self.elapsed() >= share * self.seconds

    def end_now(self) -> None:
        self.seconds = 0


@dataclass(frozen=True)
class Workplace:
    """What all workers share."""

    bundle: Path
    scratch: Path
    deadline: Deadline


class Worker:
    """Its process starts with the first task, and again after one that it did not survive."""

    def __init__(self, workplace: Workplace, environment: Mapping[str, str] | None = None) -> None:
        self.workplace, self.environment = workplace, environment or {}
        self.process: subprocess.Popen[bytes] | None = None
        self.log = tempfile.TemporaryFile(buffering=0, dir=workplace.scratch)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.log.close()

    def ask(self, task: str, patience: float, share: float = 1, **arguments: Any) -> Outcome:
        """A task fails after `patience` seconds, and is given up at a share of the deadline."""
        deadline = self.workplace.deadline
        if deadline.has_passed(share):
            return Outcome()
        process = self.process = self.process or self._start()
        assert process.stdin and process.stdout
        self.log.seek(0)  # The process shares this position.
        self.log.truncate()
        with contextlib.suppress(BrokenPipeError):
            request = json.dumps({"task": task, "arguments": arguments})
            os.write(process.stdin.fileno(), f"{request}\n".encode())

        end = time.monotonic() + patience
        while not select.select([process.stdout], [], [], POLL_SECONDS)[0]:
            if process.poll() is not None:
                return self._lose()
            if time.monotonic() > end:
                self.stop()
                return self._with_log(Outcome("failed", f"no answer in {patience:g} s"))
            if deadline.has_passed(share):
                self.stop()
                return Outcome(detail="it was running when its time ended")

        line = process.stdout.readline()
        if not line.endswith(b"\n"):
            return self._lose()
        fields, goes_on = json.loads(line)
        if not goes_on:
            self.stop()
        return self._with_log(Outcome(**fields))

    def stop(self) -> None:
        """Also ends the processes that the worker has started."""
        if process := self.process:
            self.process = None
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=KILL_SECONDS)

    def _start(self) -> "subprocess.Popen[bytes]":
        root = Path(__file__).resolve().parents[len(__name__.split(".")) - 1]
        paths = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
        folders = [self.workplace.bundle, self.workplace.scratch]
        return subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.tasks", *folders],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env={**self.environment, **os.environ, "PYTHONPATH": paths},
            process_group=0,
        )

    def _lose(self) -> Outcome:
        assert self.process
        process = self.process
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(KILL_SECONDS)
        self.stop()
        code = process.returncode or 0
        reason = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return self._with_log(Outcome("failed", f"its process crashed: {reason}"))

    def _with_log(self, outcome: Outcome) -> Outcome:
        if outcome.is_fault():
            size_bytes = os.fstat(self.log.fileno()).st_size
            tail = os.pread(self.log.fileno(), LOG_TAIL, max(0, size_bytes - LOG_TAIL))
            outcome.detail = f"{outcome.detail}\n{tail.decode(errors='replace')}".strip()
        return outcome
