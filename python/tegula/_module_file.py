"""What the clones of a module share: the file's content, and the module that is in it."""

import contextlib
import mmap
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tegula import _native, _trees
from tegula._errors import ResourceError
from tegula._function import Signature
from tegula._host import Host, HostFunction
from tegula._processes import address_of


def _map(path: Path) -> mmap.mmap | None:
    """None for a pipe, which can be read only once, and for what the runtime will refuse."""
    with contextlib.suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return None


class ModuleFile:
    """A module for one process is loaded at once, and one for several by the first `load`.

    `interfaces` are given for a module that this process has compiled. The weights of one that
    `is_cached` are checked at once in any case, while it can still be compiled again.
    """

    def __init__(
        self,
        path: Path,
        parameters: Sequence[Path] = (),
        *,
        checksum: bool,
        is_mapped: bool,
        interfaces: Mapping[str, _trees.Interface] | None = None,
        device: str | None = None,
        host_functions: Mapping[str, HostFunction] | None = None,
        communicator: Any = None,
        is_cached: bool = False,
    ) -> None:
        self.host, self.communicator = Host(host_functions or {}), communicator
        # A module for another machine cannot be loaded, but it can be saved and inspected.
        self.refusal: ResourceError | None = None
        self.process_count = 1
        self.signatures: Sequence[Signature] = ()
        self._loaded: _native.Module | None = None
        self._lock = threading.Lock()
        self._path = path = path.absolute()
        self._open = partial(
            _native.Module,
            parameters=[bytes(each.absolute()) for each in parameters],
            checksum=checksum,
            device=device,
            map=is_mapped,
            host=self.host,
        )
        address_of(communicator)

        mapped = _map(path)
        outline = mapped and _native.outline(memoryview(mapped), checksum and is_cached)
        if mapped and outline:
            self.content = memoryview(mapped)
            self._descriptor = os.open(path, os.O_RDONLY)
            self._close = weakref.finalize(self, os.close, self._descriptor)
        else:
            try:
                self._loaded = self._open(bytes(path), communicator=address_of(communicator))
            except ResourceError as error:
                if interfaces is None or not mapped:
                    raise
                self.refusal, self.content = error.with_traceback(None), memoryview(mapped)
                return
            self.content = memoryview(self._loaded)
            outline = None if mapped else _native.outline(self.content, False)

        if outline:
            self.process_count, self.metadata, self.signatures = outline
        else:
            self.metadata = self.load().metadata()
        self.interfaces = interfaces or _trees.decode(self.metadata)

    def join(self, communicator: Any) -> None:
        """Gives a communicator to a file that was opened without one."""
        address_of(communicator)
        self.communicator = communicator

    def load(self) -> _native.Module:
        """For several processes, the first call waits for all of them."""
        if self.refusal:
            raise ResourceError(*self.refusal.args)
        with self._lock:
            if self._loaded is None:
                address = address_of(self.communicator)
                is_own = any(each.is_one_ranks for each in self.interfaces.values())
                self._loaded = self._open(self._present_path(), communicator=address, is_own=is_own)
                self.content = memoryview(self._loaded)
                self._close()
            return self._loaded

    def _present_path(self) -> bytes:
        """The file may have been deleted or replaced since it was opened."""
        with contextlib.suppress(OSError):
            if os.path.samestat(self._path.stat(), os.fstat(self._descriptor)):
                return bytes(self._path)
        return b"/proc/self/fd/%d" % self._descriptor
