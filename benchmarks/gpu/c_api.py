"""Tegula's C API through ctypes, so that one process can run many modules on any Python."""

import ctypes
import os
from collections.abc import Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


class TegulaError(Exception):
    pass


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("element_type", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


class _Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size_bytes", c_size_t))


class _ModuleOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("skip_weight_checksums", c_bool),
        ("parameter_paths", POINTER(c_char_p)),
        ("parameter_path_count", c_size_t),
        ("device", c_char_p),
    )


_STATUS = c_int32
# The result and the arguments of each function.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "element_name": (c_char_p, c_int32),
    "module_load_memory": (_STATUS, c_char_p, c_size_t, c_void_p, c_void_p),
    "module_destroy": (None, c_void_p),
    "module_find_function": (_STATUS, c_void_p, c_char_p, c_void_p),
    "module_result_donor": (c_int32, c_void_p, c_size_t, c_size_t),
    "device_memory_create": (_STATUS, c_void_p, c_size_t, c_void_p),
    "device_memory_destroy": (None, c_void_p),
    "device_memory_address": (c_void_p, c_void_p),
    "device_memory_read": (_STATUS, c_void_p, c_size_t, c_void_p, c_size_t),
    "device_memory_write": (_STATUS, c_void_p, c_size_t, c_void_p, c_size_t),
    "session_create": (_STATUS, c_void_p, c_void_p, c_void_p),
    "session_destroy": (None, c_void_p),
    "session_call": (_STATUS, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p, c_void_p, c_size_t),
}


@dataclass(frozen=True)
class Type:
    element: str  # As MLIR spells it.
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def size_bytes(self) -> int:
        return int(np.prod(self.shape)) * self.dtype.itemsize


class Runtime:
    def __init__(self, path: Path) -> None:
        self.c = ctypes.CDLL(str(path))
        for name, (result, *arguments) in _PROTOTYPES.items():
            function = getattr(self.c, f"tegula_{name}")
            function.restype, function.argtypes = result, arguments
        names = takewhile(bool, map(self.c.tegula_element_name, count(1)))
        self.element_numbers = {name.decode(): number for number, name in enumerate(names, 1)}

    def check(self, status: int) -> None:
        if status != 0:
            raise TegulaError(self.c.tegula_last_error().decode(errors="replace"))


class Loaded:
    """A module on a GPU with one session, whose arguments and results keep their buffers there.

    An argument of rank 0, such as a position, stays on the host, as it would in an application.
    """

    def __init__(
        self, runtime: Runtime, content: bytes, device: str, parameters: Path | None = None
    ) -> None:
        self.runtime, self.c, self.content = runtime, runtime.c, content
        self.module, self.session, self.function = c_void_p(), c_void_p(), c_size_t()
        self.memories: list[c_void_p] = []

        paths = [os.fsencode(parameters)] if parameters else []
        listed = (c_char_p * len(paths))(*paths)
        size = ctypes.sizeof(_ModuleOptions)
        options = _ModuleOptions(size, False, listed, len(paths), device.encode())
        module, session = byref(self.module), byref(self.session)
        runtime.check(
            self.c.tegula_module_load_memory(content, len(content), byref(options), module)
        )
        runtime.check(self.c.tegula_module_find_function(self.module, None, byref(self.function)))
        runtime.check(self.c.tegula_session_create(self.module, None, session))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.c.tegula_session_destroy(self.session)
        while self.memories:
            self.c.tegula_device_memory_destroy(self.memories.pop())
        self.c.tegula_module_destroy(self.module)
        self.module, self.session = c_void_p(), c_void_p()

    def allocate(self, arguments: Sequence[Type], results: Sequence[Type]) -> None:
        """A result takes the buffer of an argument that is donated to it."""
        self.result_types = results
        self.places = [self._allocate(x) if x.shape else np.zeros((), x.dtype) for x in arguments]
        self.arguments = (_Tensor * len(arguments))(*map(self._describe, arguments, self.places))

        self.result_memories: list[c_void_p] = []
        self.own_results: list[int] = []
        for index, result in enumerate(results):
            donor = self.c.tegula_module_result_donor(self.module, self.function, index)
            place = self.places[donor] if donor >= 0 else None
            if not isinstance(place, c_void_p):
                place = self._allocate(result)
                self.own_results.append(index)
            self.result_memories.append(place)

        addresses = map(self.c.tegula_device_memory_address, self.result_memories)
        buffers = map(_Buffer, addresses, (x.size_bytes() for x in results))
        self.destinations = (_Buffer * len(results))(*buffers)
        self.described = (_Tensor * len(results))()

    def write(self, inputs: Sequence[NDArray[Any]]) -> None:
        for place, values in zip(self.places, inputs, strict=True):
            if isinstance(place, c_void_p):
                self._write(place, np.ascontiguousarray(values))
            else:
                place[()] = values

    def poison(self, byte: int) -> None:
        for index in self.own_results:
            size_bytes = self.result_types[index].size_bytes()
            self._write(self.result_memories[index], np.full(size_bytes, byte, np.uint8))

    def call(self) -> None:
        """Returns when the GPU is done."""
        status = self.c.tegula_session_call(
            self.session,
            self.function,
            self.arguments,
            len(self.arguments),
            self.destinations,
            self.described,
            len(self.described),
        )
        self.runtime.check(status)

    def results(self) -> list[NDArray[Any]]:
        arrays = []
        for index, (wanted, made) in enumerate(zip(self.result_types, self.described, strict=True)):
            element = self.c.tegula_element_name(made.element_type).decode()
            shape = tuple(made.shape[axis] for axis in range(made.rank))
            if (element, shape) != (wanted.element, wanted.shape):
                raise TegulaError(f"result {index} is {element}{list(shape)}, and not {wanted}")
            array, memory = np.empty(shape, wanted.dtype), self.result_memories[index]
            status = self.c.tegula_device_memory_read(memory, 0, array.ctypes.data, array.nbytes)
            self.runtime.check(status)
            arrays.append(array)
        return arrays

    def _allocate(self, tensor: Type) -> c_void_p:
        memory = c_void_p()
        status = self.c.tegula_device_memory_create(self.module, tensor.size_bytes(), byref(memory))
        self.runtime.check(status)
        self.memories.append(memory)
        return memory

    def _describe(self, tensor: Type, place: c_void_p | NDArray[Any]) -> _Tensor:
        if isinstance(place, c_void_p):
            address = self.c.tegula_device_memory_address(place)
        else:
            address = place.ctypes.data
        shape = (c_int64 * len(tensor.shape))(*tensor.shape)
        return _Tensor(self.runtime.element_numbers[tensor.element], len(shape), shape, address)

    def _write(self, memory: c_void_p, values: NDArray[Any]) -> None:
        status = self.c.tegula_device_memory_write(memory, 0, values.ctypes.data, values.nbytes)
        self.runtime.check(status)
