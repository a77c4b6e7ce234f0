"""Runs work in child processes, so that an engine's threads, memory and crashes are its own.

Children are forked, which spares each the seconds that importing PyTorch takes. That is safe only
because the parent never runs an engine, and so has no threads of theirs.
"""

import ctypes
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Self, TypeVar

PR_SET_PDEATHSIG = 1
MAX_REASON_LENGTH = 200

Result = TypeVar("Result")


class ChildError(Exception):
    """Why a child gave no answer, in one line."""


class Child:
    """Runs `work(connection)` on some CPUs, and is killed when it leaves a `with` block."""

    def __init__(self, work: Callable[[Connection], None], cpus: list[int]) -> None:
        def main() -> None:
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            os.sched_setaffinity(0, cpus)
            try:
                work(theirs)
            except Exception as error:
                traceback.print_exception(error, limit=-3)
                reason = str(error).strip().partition("\n")[0] or type(error).__name__
                theirs.send(ChildError(reason[:MAX_REASON_LENGTH]))

        self.connection, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(target=main)
        self._process.start()
        theirs.close()

    def receive(self) -> Any:
        try:
            answer = self.connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise ChildError(f"its process ended with status {self._process.exitcode}") from None
        if isinstance(answer, ChildError):
            raise answer
        return answer

    def send_signal(self, number: signal.Signals) -> None:
        if self._process.pid and self._process.is_alive():
            os.kill(self._process.pid, number)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


def run_in_child(work: Callable[[], Result], cpus: list[int]) -> Result:
    with Child(lambda connection: connection.send(work()), cpus) as child:
        result: Result = child.receive()
        return result
