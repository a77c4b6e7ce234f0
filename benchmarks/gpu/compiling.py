"""Compiles the bundle's modules, and caches each compressed file by a hash of its sources."""

import functools
import hashlib
import io
import lzma
import os
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.gpu.parameter_files import write_parameters
from benchmarks.gpu.workloads import WORKLOADS
from tegula import Error
from tegula._commands import BIN, run_compiler

# A workload's program comes from these.
PROGRAM_SOURCES = ("in_jax", "library", "models", "parameter_files", "workload", "workloads")
UNUSED_SECONDS = 7 * 24 * 3600


def compile_program(program: bytes, target: str, flags: Sequence[str] = ()) -> bytes:
    return run_compiler(["-", "--output=-", f"--target={target}", *flags], program)


@functools.cache
def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        for path in folder.glob("[0-9a-f]" * 64):
            if time.time() - path.stat().st_mtime > UNUSED_SECONDS:
                path.unlink()

    def get(self, facts: object, make: Callable[[], bytes]) -> bytes:
        path = self.folder / hashlib.sha256(repr(facts).encode()).hexdigest()
        if not path.exists():
            content = make()
            with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as draft:
                draft.write(content)
            os.replace(draft.name, path)
        os.utime(path)
        return path.read_bytes()

    def compiled(self, facts: object, make: Callable[[], bytes]) -> bytes:
        """Compresses what `make` gives, which also depends on the compiler."""
        return self.get((_digest(BIN / "tegula-compile"), facts), lambda: lzma.compress(make()))

    def program(self, name: str, size: str) -> bytes:
        def export() -> bytes:
            from benchmarks.gpu import in_jax

            return in_jax.export(WORKLOADS[name][size])

        sources = [_digest(Path(__file__).with_name(f"{x}.py")) for x in PROGRAM_SOURCES]
        return self.get((name, size, sources, version("jax")), export)

    def workload_module(self, name: str, size: str, target: str) -> bytes:
        workload, program = WORKLOADS[name][size], self.program(name, size)
        flags = list(workload.flags)
        if workload.budget_bytes:
            flags.append(f"--memory-budget={workload.budget_bytes}")

        def make() -> bytes:
            if not workload.weights:
                return compile_program(program, target, flags)
            with tempfile.NamedTemporaryFile() as weights:
                write_parameters(workload, Path(weights.name), is_hollow=True)
                external = [f"--parameters={weights.name}", "--external-parameters"]
                return compile_program(program, target, [*flags, *external])

        return self.compiled((program, workload.block_type, flags, target), make)

    def shard_cases(self, suite: Any, cases: Sequence[Any]) -> bytes:
        def save() -> bytes:
            with tempfile.NamedTemporaryFile() as file:
                suite.save(cases, Path(file.name))
                return file.read()

        content = hashlib.sha256()
        for case in cases:
            content.update(repr((case.name, case.program, case.exact, case.atol)).encode())
            for tensor in (*case.inputs, *case.expected):
                content.update(tensor.values.tobytes())
        return self.get((content.hexdigest(), _digest(Path(suite.__file__))), save)

    def shard_modules(self, cases: Sequence[Any], targets: Sequence[str]) -> bytes:
        """One archive, since modules have much in common."""

        def make() -> bytes:
            packed = io.BytesIO()
            with tarfile.open(fileobj=packed, mode="w") as archive:
                for case in cases:
                    for target in targets:
                        try:
                            content = compile_program(case.program.encode(), target)
                        except Error as error:
                            content = str(error).encode()
                        member = tarfile.TarInfo(f"{target}/{case.name}")
                        member.size = len(content)
                        archive.addfile(member, io.BytesIO(content))
            return packed.getvalue()

        return self.compiled(([(case.name, case.program) for case in cases], targets), make)
