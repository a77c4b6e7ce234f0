"""Keeps compiled modules on disk, under a hash of all that went into them.

An entry appears by a rename and is never written again, so processes share the folder without
locks. Two that miss at once both compile, and one module replaces its equal.
"""

import contextlib
import functools
import hashlib
import os
import platform
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tegula import _compile
from tegula._commands import BIN
from tegula._errors import InputError
from tegula._job import Job
from tegula._module import Module, ModuleFile, Placement
from tegula._program import Program

# Beyond this, the entries that were used longest ago are deleted.
MOST_BYTES = 10 << 30

# The lines of /proc/cpuinfo that describe the processor rather than its moment or its number.
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "cache size", "flags", "Features", "CPU ")


def cache_folder() -> Path:
    if chosen := os.environ.get("TEGULA_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tegula/modules"


@functools.cache
def _machine() -> list[str]:
    """What the target `host` depends on."""
    facts = [platform.machine()]
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        facts += sorted({line for line in lines if line.startswith(_CPU_FIELDS)})
        sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        facts += [path.read_text() for path in sorted(sizes)]
    return facts


def start_key(facts: Any) -> "hashlib._Hash":
    """A hash of the `repr` of some facts, and of the compiler and the machine."""
    compiler = (BIN / "tegula-compile").stat()
    return hashlib.sha256(
        repr((compiler.st_size, compiler.st_mtime_ns, _machine(), facts)).encode()
    )


def _key_of(job: Job) -> str:
    key = start_key(job.tokens(Path()))
    for name, pieces in job.files():
        content = hashlib.sha256()
        for piece in pieces:
            content.update(piece)
        key.update(name.encode() + content.digest())
    return key.hexdigest()


def _trim(folder: Path, kept: Path) -> None:
    entries = []
    for path in folder.glob("[0-9a-f]" * 64 + ".tgm"):
        with contextlib.suppress(OSError):
            entries.append((path.stat(), path))

    total_bytes = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total_bytes += status.st_size
        if total_bytes > MOST_BYTES and path != kept:
            with contextlib.suppress(OSError):
                path.unlink()


def compile_cached(
    program: Program,
    *,
    threads: int | None = None,
    cpus: Sequence[int] = (),
    device: str | None = None,
    seed: int | None = None,
    tensors: bool = False,
    communicator: Any = None,
    **options: Any,
) -> Module:
    """`tegula.compile`, unless the same has been compiled before."""
    job = Job({None: program}, options)
    placement = Placement(threads, cpus, device, seed, tensors)
    if isinstance(program.model, Path) or options.get("parameters") or options.get("tuning"):
        # Files can name other files, which no key would cover.
        return _compile.run(job, placement, communicator)

    def open_module(path: Path, checksum: bool) -> ModuleFile:
        return job.open(path, checksum=checksum, is_mapped=False, device=device)

    # The processes meet only once each has its file: one may find an entry that another lacks.
    file = cached(_key_of(job), job.run, open_module)
    file.join(communicator)
    return Module(file, placement)


def cached(
    key: str, compile_in: Callable[[Path], Path], open_module: Callable[[Path, bool], ModuleFile]
) -> ModuleFile:
    """The entry of a key. If there is none, `compile_in` makes it in the folder that it is given.

    `open_module` is told whether to check the file's checksum.
    """
    folder = cache_folder()
    entry = folder / f"{key}.tgm"
    with contextlib.suppress(InputError):  # It is absent or damaged.
        file = open_module(entry, True)
        with contextlib.suppress(OSError):
            os.utime(entry)
        return file

    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        workplace = tempfile.TemporaryDirectory(prefix=".compiling-", dir=folder)
    except OSError as error:
        warnings.warn(f"cannot cache modules in {folder}: {error.strerror}", stacklevel=3)
        with tempfile.TemporaryDirectory(prefix="tegula-") as elsewhere:
            return open_module(compile_in(Path(elsewhere)), False)

    with workplace:
        path = compile_in(Path(workplace.name))
        file = open_module(path, False)
        path.replace(entry)
    _trim(folder, entry)
    return file
