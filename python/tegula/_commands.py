"""Runs the commands that come with the package, each in a process of its own."""

import functools
import itertools
import os
import signal
import subprocess
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from tegula import _native, _splitting
from tegula._errors import InternalError, ResourceError, error_for

BIN = Path(__file__).parent / "bin"

# The file after one of these is no model, whatever it holds.
_FILE_FLAGS = ("-o", "--output", "--parameters", "--metadata", "--tuning")


@functools.cache
def _compiler(folder: Path) -> "_native.Compiler":
    return _native.Compiler(os.fsencode(folder / "tegula-compile"))


def run_compiler(tokens: Sequence[str], standard_input: bytes = b"") -> bytes:
    """As `run_command` for `tegula compile`, whose process is kept for the next time."""
    arguments = [os.fsencode(token) for token in tokens]
    exit_code, output, messages = _compiler(BIN).run(arguments, standard_input)
    if exit_code != 0:
        raise error_for(exit_code, messages.decode(errors="replace"))
    if messages:
        print(messages.decode(errors="replace"), end="", file=sys.stderr)
    return output


def run_command(name: str, tokens: Sequence[str]) -> bytes:
    """Gives what it printed, or raises what it complained of."""
    try:
        ended = subprocess.run(
            [BIN / name, *tokens],
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        raise ResourceError(f"cannot start {BIN / name}: {error.strerror}") from None

    messages = ended.stderr.decode(errors="replace")
    if ended.returncode == 0:
        if messages:
            print(messages, end="", file=sys.stderr)
        return ended.stdout
    if ended.returncode > 0:
        raise error_for(ended.returncode, messages.removeprefix("tegula: error: ").rstrip())

    number = -ended.returncode
    if number == signal.SIGKILL:
        raise ResourceError(f"{name} was killed, most likely for lack of memory")
    if number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGXCPU, signal.SIGXFSZ):
        raise ResourceError(f"{name} was stopped: {signal.strsignal(number)}")
    raise InternalError(f"{name} crashed: {signal.strsignal(number)}\n{messages}".rstrip())


def _with_model_split(token: str) -> str:
    """A model, perhaps after its function's name. The new one is in memory that outlives `exec`."""
    name, equals, path = ("", "", token) if os.path.exists(token) else token.partition("=")
    if not path or (text := _splitting.split(Path(path))) is None:
        return token
    with open(os.memfd_create("model", 0), "wb", closefd=False) as file:
        file.write(text.encode())
        return f"{name}{equals}/proc/{os.getpid()}/fd/{file.fileno()}"


def main() -> NoReturn:
    """Becomes the `tegula` command, once JAX has split the models that it shards automatically."""
    tokens = sys.argv[1:]
    if tokens[:1] in (["compile"], ["verify"]):
        warnings.formatwarning = lambda text, *_: f"tegula: warning: {text}\n"
        tokens[1:] = [
            token if token.startswith("-") or before in _FILE_FLAGS else _with_model_split(token)
            for before, token in itertools.pairwise(tokens)
        ]
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which exec would keep.
        signal.signal(number, signal.SIG_DFL)
    os.execv(BIN / "tegula", ["tegula", *tokens])
