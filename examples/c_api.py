"""Calls Tegula's C API (runtime/api/tegula.h) from Python, with ctypes and NumPy.

    with Session(Path("model.tgm")) as session:
        (logits,) = session.call(ids)

No array is copied on the way in or out.
"""

import ctypes
import math
from collections.abc import Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

LIBRARY = Path(__file__).resolve().parents[1] / "build/lib/libtegula.so"

# The values of tegula_element_type that NumPy has a type for.
ELEMENT_TYPES = {
    "bool": 1,
    "int8": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "uint8": 10,
    "uint16": 11,
    "uint32": 12,
    "uint64": 13,
    "float16": 26,
    "float32": 27,
    "float64": 28,
    "complex64": 29,
    "complex128": 30,
}
DTYPES = {code: np.dtype(name) for name, code in ELEMENT_TYPES.items()}


class TegulaError(Exception):
    pass


class Tensor(ctypes.Structure):
    _fields_ = (
        ("element_type", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


class Parameter(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("element_type", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
    )


class Signature(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("argument_count", c_size_t),
        ("arguments", POINTER(Parameter)),
        ("result_count", c_size_t),
        ("results", POINTER(Parameter)),
    )


def as_tensor(array: NDArray[Any]) -> Tensor:
    if not array.flags.c_contiguous:
        raise ValueError("an argument must be a contiguous, row-major array")
    shape = (c_int64 * array.ndim)(*array.shape)
    return Tensor(ELEMENT_TYPES[array.dtype.name], array.ndim, shape, array.ctypes.data)


def as_array(tensor: Tensor) -> NDArray[Any]:
    dtype, shape = DTYPES[tensor.element_type], tensor.shape[: tensor.rank]
    memory = ctypes.c_char * (math.prod(shape) * dtype.itemsize)
    return np.ndarray(shape, dtype, memoryview(memory.from_address(tensor.data or 0)))


class ModuleOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("skip_weight_checksums", c_bool),
        ("parameter_paths", POINTER(c_char_p)),
        ("parameter_path_count", c_size_t),
    )


class Session:
    """A module, with the threads and memory to run it. A function of None is its default one."""

    def __init__(self, path: Path, parameters: Sequence[Path] = (), checksums: bool = True) -> None:
        self._api = api = ctypes.CDLL(str(LIBRARY))
        api.tegula_last_error.restype = c_char_p
        api.tegula_module_signature.restype = POINTER(Signature)

        paths = (c_char_p * len(parameters))(*map(bytes, parameters))
        options = ModuleOptions(ctypes.sizeof(ModuleOptions), not checksums, paths, len(paths))
        self._module, self._session = c_void_p(), c_void_p()
        self._check(api.tegula_module_load_file(bytes(path), byref(options), byref(self._module)))
        try:
            self._check(api.tegula_session_create(self._module, None, byref(self._session)))
        except TegulaError:
            api.tegula_module_destroy(self._module)
            raise

    def find(self, function: str | None) -> tuple[c_size_t, Any]:
        """The function's number and signature."""
        number, name = c_size_t(), function and function.encode()
        self._check(self._api.tegula_module_find_function(self._module, name, byref(number)))
        return number, self._api.tegula_module_signature(self._module, number).contents

    def argument_shapes(self, function: str | None = None) -> list[tuple[int, ...]]:
        signature = self.find(function)[1]
        return [tuple(x.shape[: x.rank]) for x in signature.arguments[: signature.argument_count]]

    def call(self, *arrays: NDArray[Any], function: str | None = None) -> list[NDArray[Any]]:
        """The results lie in the session's memory until the next call, which may take them."""
        number, signature = self.find(function)
        tensors = [as_tensor(array) for array in arrays]
        results = (Tensor * signature.result_count)()
        status = self._api.tegula_session_call(
            self._session,
            number,
            (Tensor * len(tensors))(*tensors),
            c_size_t(len(tensors)),
            None,
            results,
            c_size_t(len(results)),
        )
        self._check(status)
        return [as_array(result) for result in results]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._api.tegula_session_destroy(self._session)
        self._api.tegula_module_destroy(self._module)

    def _check(self, status: int) -> None:
        if status != 0:
            raise TegulaError(self._api.tegula_last_error().decode(errors="replace"))
