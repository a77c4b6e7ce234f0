import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Described = list[tuple[str, int, list[int]]]

def jax_hooks_address() -> int: ...
def version() -> str: ...
def register_host_function(name: str, host: object) -> None: ...
def load_host_library(path: bytes, /) -> None: ...
def bits_of_bfloat16(tensor: object, /) -> NDArray[np.uint16] | None: ...

class Compiler:
    def __init__(self, path: bytes, /) -> None: ...
    def run(self, arguments: Sequence[bytes], input: bytes, /) -> tuple[int, bytes, bytes]: ...

class Module:
    def __init__(
        self,
        path: bytes,
        parameters: Sequence[bytes],
        checksum: bool,
        device: str | None,
        map: bool = False,
        host: object = None,
    ) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def device(self) -> str: ...
    def function_count(self) -> int: ...
    def find(self, name: str | None) -> int: ...
    def metadata(self) -> bytes: ...
    def signature(self, function: int, /) -> tuple[str, _Described, _Described]: ...

class ResultMemory: ...

def upload(module: Module, content: NDArray[np.uint8], /) -> ResultMemory: ...
def download(memory: ResultMemory, content: NDArray[np.uint8], /) -> None: ...
def address_of(memory: ResultMemory, /) -> int: ...
def clone(memory: ResultMemory, /) -> ResultMemory: ...
def import_dlpack(
    capsule: object, /
) -> tuple[object, int, list[int], list[int], tuple[int, int], tuple[int, int], bool | None]: ...
def export_dlpack(
    owner: object,
    address: int,
    shape: Sequence[int],
    type: tuple[int, int],
    device: tuple[int, int],
    is_versioned: bool,
    is_copy: bool,
) -> object: ...

class Session:
    def __init__(self, module: Module, threads: int, cpus: Sequence[int], /) -> None: ...
    def seed(self, seed: int, /) -> None: ...
    def cancel(self) -> bool: ...

class MemoryWatch:
    def __init__(self, address: int, size_bytes: int, /) -> None: ...
    def has_changed(self) -> bool: ...

class Kind(enum.Enum):
    ARRAY = 0
    UNUSED = 1
    CONSTANT = 2
    TUPLE = 3
    LIST = 4
    DICT = 5
    OTHER = 6

class Node:
    def __init__(
        self,
        kind: Kind,
        index: int = 0,
        path: str | None = None,
        constant: object = None,
        children: Sequence[Node] = (),
        keys: Sequence[object] = (),
        split: Callable[[Any], Sequence[Any]] | None = None,
        join: Callable[[Sequence[Any]], Any] | None = None,
    ) -> None: ...

class Parameter:
    def __init__(
        self, name: str | None, tree: Node, is_positional: bool, is_required: bool
    ) -> None: ...

class Function:
    def __init__(
        self,
        session: Session,
        number: int,
        parameters: Sequence[Parameter],
        result: Node,
        draw_seed: Callable[[], int] | None,
        make_result: Callable[..., Any] | None = None,
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
