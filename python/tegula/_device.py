"""Arrays in a GPU's memory: Tegula's own, and those of other libraries through DLPack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from tegula._errors import InputError

if TYPE_CHECKING:
    from tegula import _native

# DLPack's numbers for kinds of device, for the default stream, and for kinds of element.
_CUDA, _VULKAN = 2, 7
_DEFAULT_STREAM = 1
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


class DeviceArray:
    """A dense array on a GPU, from `Module.to_device` or from a call that was given one.

    `numpy.asarray` copies it to the host. On CUDA, any library's `from_dlpack` shares it.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device: str

    def __init__(
        self, memory: "_native.ResultMemory", shape: Sequence[int], dtype: DTypeLike, device: str
    ) -> None:
        self._memory = memory
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype)
        self.device = device

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        from tegula import _native

        if copy is False:
            raise ValueError(f"an array on {self.device} can only be copied to the host")
        array = np.empty(self.shape, self.dtype)
        _native.download(self._memory, array.reshape(-1).view(np.uint8))
        return array if dtype is None else array.astype(dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, index = self.device.split(":")
        return _CUDA if kind == "cuda" else _VULKAN, int(index)

    def __dlpack__(self, *, stream: object = None) -> object:
        """Its content is final once its call has returned, so no stream needs to wait."""
        from tegula import _native

        kind, index = self.__dlpack_device__()
        bits = 8 * self.dtype.itemsize
        codes = [code for code in _KINDS if _type_name(code, bits) == self.dtype.name]
        if kind != _CUDA or not codes:
            raise BufferError(f"an array of {self.dtype} on {self.device} cannot be shared")
        return _native.export_dlpack(self._memory, self.shape, codes[0], bits, index)

    def __repr__(self) -> str:
        return f"<tegula.DeviceArray {self.dtype}{list(self.shape)} on {self.device}>"


def _type_name(code: int, bits: int) -> str:
    kind = _KINDS.get(code, "unknown")
    return kind if (kind, bits) == ("bool", 8) else f"{kind}{bits}"


def make_array(
    memory: "_native.ResultMemory | DeviceArray",
    shape: Sequence[int],
    dtype: DTypeLike,
    device: str,
) -> DeviceArray:
    own = memory._memory if isinstance(memory, DeviceArray) else memory
    return DeviceArray(own, shape, dtype, device)


@dataclass(frozen=True)
class Found:
    """What the extension needs to know of an array on the module's GPU."""

    owner: object
    address: int
    shape: Sequence[int]
    dtype: np.dtype[Any]
    may_be_donated: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def find_on_device(
    value: Any, device: str, path: str, required: np.dtype[Any] | None
) -> Found | None:
    """None for a value on the host. A destination has a `required` type."""
    from tegula import _native

    if isinstance(value, DeviceArray):
        if value.device != device:
            raise InputError(f"{path}: expected an array on {device}, got one on {value.device}")
        found = Found(value, _native.address_of(value._memory), value.shape, value.dtype, True)
    elif hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _CUDA:
        if f"cuda:{value.__dlpack_device__()[1]}" != device:
            return None
        found = _import(value, path)
    else:
        return None

    if required is not None and found.dtype != required:
        raise InputError(f"{path}: expected {required}, got {found.dtype}")
    return found


def _import(value: Any, path: str) -> Found:
    """DLPack does not tell whether it may be written, so it is not donated."""
    from tegula import _native

    try:
        tensor = value.detach() if getattr(value, "requires_grad", False) else value
        described = _native.import_dlpack(tensor.__dlpack__(stream=_DEFAULT_STREAM))
        owner, address, shape, strides, code, bits = described
        name = _type_name(code, bits)
        dtype = np.dtype(getattr(ml_dtypes, name, name))
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise InputError(f"{path}: {error}") from None

    dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if 0 not in shape and any(
        n > 1 and x != y for n, x, y in zip(shape, strides, dense, strict=True)
    ):
        raise InputError(f"{path}: expected an array on a GPU to be contiguous, in row-major order")
    return Found(owner, address, shape, dtype, False)
