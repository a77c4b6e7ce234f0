"""A compiled module in memory: loading, calling, saving and inspecting it."""

import json
import operator
import os
import secrets
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tegula import _native
from tegula._arrays import as_numpy, element_type_of
from tegula._commands import run_command
from tegula._device import DeviceArray
from tegula._errors import InputError, ResourceError
from tegula._function import Function
from tegula._host import HostFunction, from_user
from tegula._module_file import ModuleFile as ModuleFile
from tegula._processes import ShardedFunction, Started, is_launched
from tegula._writes import WritingFunction

StrPath = str | os.PathLike[str]


def as_paths(paths: StrPath | Sequence[StrPath]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(each) for each in paths]


def _as_seed(seed: int) -> int:
    if not hasattr(seed, "__index__") or not 0 <= operator.index(seed) < 1 << 64:
        raise InputError(f"seed: expected a whole number from 0 to 2**64 - 1, got {seed!r}")
    return operator.index(seed)


@dataclass(frozen=True)
class Placement:
    """Where a module's calls run, which random numbers they draw, and whether they give tensors."""

    threads: int | None = None
    cpus: Sequence[int] = ()
    device: str | None = None
    seed: int | None = None
    tensors: bool = False

    def __post_init__(self) -> None:
        if self.threads is not None and self.threads < 1:
            raise InputError(f"threads: expected at least 1, got {self.threads}")
        if self.seed is not None:
            _as_seed(self.seed)

    def start(self, module: _native.Module) -> _native.Session:
        session = _native.Session(module, self.threads or 0, list(self.cpus))
        if self.seed is not None:
            session.seed(_as_seed(self.seed))
        return session


class _Start:
    """A session and its functions, which are made when they are first needed."""

    def __init__(self, file: ModuleFile, placement: Placement) -> None:
        self._file, self._placement = file, placement
        self._lock = threading.Lock()
        self.session: _native.Session | None = None
        self._functions: list[Function] = []

    def functions(self) -> list[Function]:
        with self._lock:
            if self.session is None:
                loaded = self._file.load()
                session = self._placement.start(loaded)
                numbers = range(loaded.function_count())
                self._functions = [self._function(loaded, session, each) for each in numbers]
                self.session = session
            return self._functions

    def started(self, number: int) -> Started:
        function = self.functions()[number]
        assert self.session
        return function, self._file.load(), self.session

    def _function(self, loaded: _native.Module, session: _native.Session, number: int) -> Function:
        interface, tensors = (
            self._file.interfaces.get(loaded.signature(number)[0]),
            self._placement.tensors,
        )
        function = (
            WritingFunction(loaded, session, number, interface, tensors)
            if interface and interface.written
            else Function(loaded, session, number, interface, tensors)
        )
        # A function may outlive its module, and the extension does not hold the host.
        vars(function)["_host"] = self._file.host
        return function


class Module:
    """Compiled functions, with the state and the memory to run them.

    Calling it calls its only function, or else `main`. Calls from several threads take turns. A
    module for several processes takes and gives this process's shards.
    """

    def __init__(self, file: ModuleFile, placement: Placement, *, may_wait: bool = False) -> None:
        """Use `tegula.compile` or `tegula.load`.

        With `may_wait`, processes that were given no communicator meet only at their first call.
        """
        self._file, self._tensors = file, placement.tensors
        self._start = start = _Start(file, placement)
        functions: Sequence[Function] = ()
        if file.process_count > 1:
            functions = [
                ShardedFunction(
                    each,
                    file.interfaces.get(each[0]),
                    self._tensors,
                    partial(start.started, number),
                )
                for number, each in enumerate(file.signatures)
            ]
            if file.communicator is not None or (is_launched() and not may_wait):
                start.functions()
        elif not file.refusal:
            functions = start.functions()
        self._functions = {function.name: function for function in functions}

        only = functions[0] if len(functions) == 1 else None
        self._default = self._functions.get("main", only)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self._default or self._find(None))(*args, **kwargs)

    def __getitem__(self, name: str) -> Function:
        return self._functions.get(name) or self._find(name)

    def shard(self, argument: int | str, whole: Any, /) -> Any:
        """`Function.shard` of the function that a call calls."""
        return (self._default or self._find(None)).shard(argument, whole)

    def gather(self, results: Any, /) -> Any:
        """`Function.gather` of that function."""
        return (self._default or self._find(None)).gather(results)

    def whole(self, /, *args: Any, **kwargs: Any) -> Any:
        """`Function.whole` of that function."""
        return (self._default or self._find(None)).whole(*args, **kwargs)

    def _loaded(self) -> _native.Module:
        self._start.functions()
        return self._file.load()

    def _find(self, name: str | None) -> Function:
        if self.process_count > 1:  # The processes need not meet to hear this.
            wanted = name or "main"
            raise InputError(
                f"the module has no function {wanted}, only {', '.join(self.functions)}"
            )
        number = self._loaded().find(name)
        return list(self._functions.values())[number]

    __iter__ = None  # Python would otherwise try `module[0]`.

    @property
    def functions(self) -> tuple[str, ...]:
        """Their names."""
        if self._file.refusal:
            return tuple(function["name"] for function in self.inspect()["functions"])
        return tuple(self._functions)

    @property
    def process_count(self) -> int:
        """How many processes run it together."""
        return self._file.process_count

    @property
    def rank(self) -> int:
        """Which of them this is. To find out, they meet if they have not yet."""
        return self._loaded().rank() if self.process_count > 1 else 0

    @property
    def device(self) -> str:
        """Where it keeps its tensors: "cpu", or such as "cuda:0"."""
        return self._loaded().device()

    def to_device(self, array: Any) -> DeviceArray:
        """A copy on the module's GPU. A call that is given one leaves its results there too."""
        try:
            given = as_numpy(array)
        except TypeError as error:
            raise InputError(f"to_device: {error}") from None
        dense = np.asarray(given, given.dtype.newbyteorder("="), order="C")
        element_type_of(dense.dtype, "to_device")
        memory = _native.upload(self._loaded(), dense.reshape(-1).view(np.uint8))
        return DeviceArray(memory, dense.shape, dense.dtype, self.device)

    def clone(
        self, *, threads: int | None = None, cpus: Sequence[int] = (), seed: int | None = None
    ) -> "Module":
        """A module that shares the weights, and has fresh state and random numbers."""
        placement = Placement(threads, cpus, seed=seed, tensors=self._tensors)
        return Module(self._file, placement, may_wait=self._start.session is None)

    def seed(self, seed: int) -> None:
        """Makes the random numbers of the following calls depend on `seed` alone."""
        self._loaded()
        assert self._start.session
        self._start.session.seed(_as_seed(seed))

    def cancel(self) -> bool:
        """Makes the running call raise `CancelledError`. False if no call is running."""
        return self._start.session is not None and self._start.session.cancel()

    def inspect(self) -> dict[str, Any]:
        """What `tegula inspect --json` prints."""
        with tempfile.TemporaryDirectory(prefix="tegula-") as folder:
            self.save(path := Path(folder, "module"))
            text = run_command("tegula", ["inspect", "--json", "--no-checksum", str(path)])
        described: dict[str, Any] = json.loads(text)
        return described

    def save(self, path: StrPath) -> None:
        """Writes a .tgm file. An earlier one is replaced whole or not at all."""
        target = Path(path).resolve()
        is_device = target.exists() and not target.is_file()
        written = target if is_device else target.with_name(f".tegula-{secrets.token_hex(8)}")
        try:
            with written.open("wb" if is_device else "xb") as file:
                file.write(self._file.content)
            if not is_device:
                written.replace(target)
        except OSError as error:
            is_bad_path = isinstance(
                error, FileNotFoundError | IsADirectoryError | NotADirectoryError | PermissionError
            )
            kind = InputError if is_bad_path else ResourceError
            raise kind(f"cannot write {path}: {error.strerror}") from None
        finally:
            if not is_device and os.path.lexists(written):
                written.unlink()

    def __repr__(self) -> str:
        lines = [repr(function) for function in self._functions.values()] or self.functions
        return f"<tegula.Module {'; '.join(lines)}>"


def load(
    path: StrPath,
    *,
    parameters: StrPath | Sequence[StrPath] = (),
    checksum: bool = True,
    map: bool = False,
    threads: int | None = None,
    cpus: Sequence[int] = (),
    device: str | None = None,
    seed: int | None = None,
    tensors: bool = False,
    host_functions: Mapping[str, HostFunction] | None = None,
    communicator: Any = None,
) -> Module:
    """Reads a .tgm file, which holds machine code: trust it as you would a shared library.

    `parameters` are the files of a module with external ones. With `map`, processes share the
    weights, and the file must not be written to while it is in use. Without `checksum` too, they
    stay unread until a call needs them. `device` is "cpu", "cuda" or "vulkan", and perhaps
    ":INDEX"; by default it is the best that the module can use. `seed` is that of `Module.seed`.
    With `tensors`, results on the host are PyTorch's tensors. `host_functions` are this module's
    own, by name, and otherwise like those of `register_host_function`.

    A module for several processes is loaded by all that the launcher started, or by all of
    `communicator`, which is mpi4py's. A process on its own can load it, but cannot call it.
    """
    placement = Placement(threads, cpus, seed=seed, tensors=tensors)
    file = ModuleFile(
        Path(path),
        as_paths(parameters),
        checksum=checksum,
        is_mapped=map,
        device=device,
        host_functions=from_user(host_functions),
        communicator=communicator,
    )
    return Module(file, placement)
