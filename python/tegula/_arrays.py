"""Makes NumPy arrays of whatever a caller passes, without a copy where the layout allows.

The extension comes here only for what it cannot use as it is. No framework is imported: a caller
who has one's tensor has imported it.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tegula._device import DeviceArray
from tegula._errors import InputError

# In the order of `tegula_element_type`, which starts at 1.
_NAMES = """bool int2 int4 int8 int16 int32 int64 uint2 uint4 uint8 uint16 uint32 uint64
    float4_e2m1fn float6_e2m3fn float6_e3m2fn float8_e3m4 float8_e4m3 float8_e4m3fn float8_e4m3fnuz
    float8_e4m3b11fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu bfloat16 float16 float32 float64
    complex64 complex128"""
_DTYPES = {name: np.dtype(getattr(ml_dtypes, name, name)) for name in _NAMES.split()}
_ELEMENT_TYPES = {dtype: number for number, dtype in enumerate(_DTYPES.values(), start=1)}

# For the classes of tensor that have been seen: a conversion that runs no Python code. The
# extension tries it first, and comes here if it fails or its array will not do.
SHORTCUTS: dict[type, Callable[[Any], Any]] = {}


def dtype_of(element_type: int) -> np.dtype[Any]:
    return list(_DTYPES.values())[element_type - 1]


def element_type_of(dtype: np.dtype[Any], path: str) -> int:
    if dtype not in _ELEMENT_TYPES:
        raise InputError(f"{path}: expected an array of numbers, got one of {dtype}")
    return _ELEMENT_TYPES[dtype]


def as_numpy(value: Any, *, may_copy: bool = True) -> NDArray[Any]:
    """An array of the same type. It is a copy only where NumPy cannot see the value's memory."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        SHORTCUTS[torch.Tensor] = operator.methodcaller("numpy", force=True)
        return _from_torch(torch, value, may_copy)
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array):
        if not isinstance(value.dtype, np.dtype):
            return np.asarray(jax.random.key_data(value))
        SHORTCUTS[type(value)] = np.asarray
        return np.asarray(value)
    if hasattr(value, "__dlpack__") and not isinstance(value, DeviceArray):
        return _from_dlpack(value)
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        if may_copy and hasattr(value, "__array__"):
            return np.asarray(value)
        raise TypeError(f"expected an array, got {type(value).__name__}") from None


def _from_torch(torch: Any, tensor: Any, may_copy: bool) -> NDArray[Any]:
    """Its own conversion is several times as fast as its `__dlpack__`."""
    dtype = _DTYPES.get(str(tensor.dtype).removeprefix("torch."))
    if dtype is None or dtype.type.__module__ == "numpy":
        return np.asarray(tensor.detach().numpy(force=may_copy))
    bits = tensor.detach().view(torch.int16 if dtype.itemsize == 2 else torch.int8)
    return np.asarray(bits.numpy(force=may_copy).view(dtype))


def as_tensor(array: Any) -> Any:
    """A PyTorch tensor. It shares the array's memory, unless that has negative strides."""
    import torch

    if isinstance(array, torch.Tensor):
        return array
    array = np.asarray(array)
    if min(array.strides, default=0) < 0:
        array = array.copy()
    if array.dtype.type.__module__ == "numpy":
        return torch.from_numpy(array)
    if not hasattr(torch, name := array.dtype.name):
        raise InputError(f"PyTorch has no tensors of {name}")
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, name))


def _from_dlpack(tensor: Any) -> NDArray[Any]:
    from tegula import _native

    try:
        array: NDArray[Any] = np.from_dlpack(tensor)
    except (BufferError, RuntimeError):
        if (bits := _native.bits_of_bfloat16(tensor.__dlpack__())) is None:
            raise
        array = bits.view(ml_dtypes.bfloat16)
    return array


def _from_numbers(numbers: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Python's numbers have no width, so they take the one that is asked for, if they fit it."""
    given = np.asarray(numbers)
    kind = next(kind for kind in ("bool", "int", "float", "complex") if kind in dtype.name)
    accepted = {"bool": "b", "int": "biu", "float": "biuf", "complex": "biufc"}[kind]
    if given.size and given.dtype.kind not in accepted:
        raise ValueError(f"expected {dtype}, got {given.dtype}")

    with np.errstate(all="ignore"):
        array: NDArray[Any] = given.astype(dtype)
    if kind in ("bool", "int"):
        fits = array.tolist() == given.tolist()
    else:
        fits = np.array_equal(np.isfinite(array), np.isfinite(given))
    if not fits:
        raise ValueError(f"a value is out of the range of {dtype}")
    return array


def as_argument(value: Any, dtype: np.dtype[Any], path: str) -> NDArray[Any]:
    """A dense and aligned array. An array keeps its type, and numbers get `dtype`."""
    try:
        if type(value) in (bool, int, float, complex, list, tuple):
            array = _from_numbers(value, dtype)
        else:
            array = as_numpy(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise InputError(f"{path}: {error}") from None

    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def as_destination(value: Any, dtype: np.dtype[Any], path: str) -> NDArray[Any]:
    try:
        array = as_numpy(value, may_copy=False)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise InputError(f"{path}: {error}") from None

    if array.dtype != dtype:
        raise InputError(f"{path}: expected {dtype}, got {array.dtype}")
    if isinstance(value, np.generic) or not array.flags.writeable:
        raise InputError(f"{path}: expected an array that can be written to")
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise InputError(f"{path}: expected a contiguous, aligned array in row-major order")
    return array
