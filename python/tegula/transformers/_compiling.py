"""Runs a compile in a forked process, and shows its steps on standard error.

Tracing leaves a hundred megabytes of modules and garbage behind, and patches PyTorch for all
threads while it lasts. A fork keeps both from the caller. Unlike a new interpreter it need not
import PyTorch again, and it knows the architectures that the caller has registered.
"""

import contextlib
import io
import multiprocessing
import os
import pickle
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NoReturn

import torch
from transformers.utils import logging

from tegula._errors import Error, InternalError, ResourceError

# It is given a function to tell each step to.
Work = Callable[[Callable[[str], None]], object]

_REFRESH_SECONDS = 1.0
_TOKENIZERS_SWITCH = "TOKENIZERS_PARALLELISM"


def _fork() -> int:
    """Without the warnings of libraries whose threads the child has no use for."""
    is_unset = _TOKENIZERS_SWITCH not in os.environ
    os.environ.setdefault(_TOKENIZERS_SWITCH, "false")
    try:
        with warnings.catch_warnings(action="ignore"):
            return os.fork()
    except OSError as error:
        raise ResourceError(f"cannot start a process to compile in: {error.strerror}") from None
    finally:
        if is_unset:
            del os.environ[_TOKENIZERS_SWITCH]


def _portable(error: Exception) -> Exception:
    """Its traceback cannot leave the process, and perhaps it cannot itself."""
    text = "".join(traceback.format_exception(error))
    if not isinstance(error, Error):
        error.add_note(f"In the process that compiled:\n{text}")
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return InternalError(text)
    return error


def _serve(work: Work, parent: Connection) -> NoReturn:
    """Sends each step, and at last the error or None with what was printed."""
    try:
        # As an exception, the signal also ends the compiler.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        torch.set_num_threads(1)  # The pool's threads are the parent's.
        failure = None
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            try:
                work(parent.send)
            except Exception as error:
                failure = _portable(error)
        parent.send((failure, printed.getvalue()))
    finally:
        os._exit(0)


def _follow(title: str, child: Connection) -> tuple[Exception | None, str]:
    """transformers' switch for its progress bars hides this one too."""
    with logging.tqdm(desc=title, bar_format="{desc} [{elapsed}]") as bar:
        while True:
            while not child.poll(_REFRESH_SECONDS if sys.stderr.isatty() else None):
                bar.refresh()
            try:
                message: str | tuple[Exception | None, str] = child.recv()
            except EOFError:
                return ResourceError("the compile was killed, most likely for lack of memory"), ""
            if not isinstance(message, str):
                bar.set_description_str(f"{title}: {'failed' if message[0] else 'done'}", False)
                return message
            bar.set_description_str(f"{title}: {message}")


def run_apart(title: str, work: Work) -> None:
    """Raises what `work` does. Its results are the files that it writes."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    with ours:
        with theirs:
            if (child := _fork()) == 0:
                ours.close()
                _serve(work, theirs)
        try:
            failure, printed = _follow(title, ours)
        except BaseException:
            os.kill(child, signal.SIGTERM)
            raise
        finally:
            with contextlib.suppress(ChildProcessError):  # The caller ignores SIGCHLD.
                os.waitpid(child, 0)

    print(printed, end="", file=sys.stderr)
    if failure:
        raise failure
