"""Files that all processes of a split model may want to write at once.

They take turns, and each writes what it does not find. So the work is done once on a shared file
system and once on each of several, and no process needs to know which it is on.
"""

import contextlib
import fcntl
import hashlib
import itertools
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tegula import _cache
from tegula._errors import ResourceError
from tegula.transformers._checkpoint import Pretrained
from tegula.transformers._compiling import run_apart


@contextlib.contextmanager
def in_turn(folder: Path, subject: str = "tegula") -> Iterator[None]:
    """Where nothing can be locked all go at once, so files must still appear by a rename."""
    lock = folder / f".{subject}.lock"
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            while True:
                file = stack.enter_context(lock.open("ab"))
                fcntl.flock(file, fcntl.LOCK_EX)
                if os.fstat(file.fileno()).st_nlink:  # Else its last holder has deleted it.
                    break
            stack.callback(lock.unlink, missing_ok=True)
        yield


def _write(path: Path, fill: Callable[[Path], object]) -> None:
    partial = path.with_name(f".tegula-{secrets.token_hex(8)}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        fill(partial)
        partial.replace(path)
    except OSError as error:
        raise ResourceError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _saved_names(module: Path) -> Iterator[Path]:
    return (module.with_name(f"{module.name}.parameters{n}") for n in itertools.count())


def saved_parameters(module: Path) -> list[Path]:
    """The files that `save_parameters` has put beside a module."""
    return list(itertools.takewhile(Path.is_file, _saved_names(module)))


def save_parameters(sources: Sequence[Path], module: Path) -> None:
    def stamp(path: Path) -> tuple[int, int]:
        return path.stat().st_size, path.stat().st_mtime_ns

    for source, copy in zip(sources, _saved_names(module), strict=False):
        if not (source.is_file() and copy.is_file() and stamp(copy) == stamp(source)):
            _write(copy, lambda partial, source=source: shutil.copy2(source, partial))  # type: ignore[misc]
    for stale in saved_parameters(module)[len(sources) :]:
        stale.unlink(missing_ok=True)


def use_safetensors(checkpoint: Pretrained, identity: object) -> None:
    """The runtime reads no pickles, so it gets a copy. One of an earlier `identity` is deleted."""

    def digest(facts: object) -> str:
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]

    folder, place = _cache.cache_folder() / "checkpoints", digest(checkpoint.files[0].absolute())
    copy = folder / f"{place}-{digest(identity)}.safetensors"
    with in_turn(_cache.cache_folder(), place):
        if not copy.is_file():
            for stale in folder.glob(f"{place}-*"):
                stale.unlink(missing_ok=True)
            run_apart("Copying the weights", lambda _: _write(copy, checkpoint.write_safetensors))
    checkpoint.read_from(copy)
