"""Arrays in a GPU's memory: Tegula's own, and those of other libraries through DLPack."""

import contextlib
import ctypes
import functools
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from tegula._errors import InputError

if TYPE_CHECKING:
    from tegula import _native

# DLPack's numbers for kinds of device, for the default stream, and for kinds of element.
_CPU, _CUDA, _VULKAN = 1, 2, 7
_DEFAULT_STREAM = 1
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_VERSION = (1, 0)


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

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """As the array API standard has it. `dl_device` may also be the host.

        Its content is final once its call has returned, so no stream needs to wait.
        """
        from tegula import _native

        own = self.__dlpack_device__()
        device = own if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
        bits = 8 * self.dtype.itemsize
        codes = [code for code in _KINDS if _type_name(code, bits) == self.dtype.name]
        if not codes or (device == own and own[0] != _CUDA):
            raise BufferError(f"an array of {self.dtype} on {self.device} cannot be shared")
        if device not in (own, (_CPU, 0)):
            raise BufferError(f"an array on {self.device} can only stay there or go to the host")
        if device != own and copy is False:
            raise BufferError(f"an array on {self.device} can only be copied to the host")
        _check_stream(stream, device)

        owner: object
        if device == own:
            owner = memory = _native.clone(self._memory) if copy else self._memory
            address = _native.address_of(memory)
        else:
            owner = array = np.asarray(self)
            address = array.ctypes.data
        return _native.export_dlpack(
            owner,
            address,
            self.shape,
            (codes[0], bits),
            device,
            is_versioned=max_version is not None and max_version[0] >= _VERSION[0],
            is_copy=owner is not self._memory,
        )

    def __repr__(self) -> str:
        return f"<tegula.DeviceArray {self.dtype}{list(self.shape)} on {self.device}>"


def _check_stream(stream: object, device: tuple[int, int]) -> None:
    """On CUDA, -1 asks for no waiting, and 0 could mean either of the default streams."""
    if stream is None:
        return
    if device[0] != _CUDA:
        raise ValueError(f"the host has no streams, so expected None, got {stream!r}")
    if not isinstance(stream, int) or stream == 0 or stream < -1:
        raise ValueError(f"expected None, -1 or a positive number as the stream, got {stream!r}")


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
        found = _import(value, path, is_destination=required is not None)
    else:
        return None

    if required is not None and found.dtype != required:
        raise InputError(f"{path}: expected {required}, got {found.dtype}")
    return found


@functools.cache
def _driver() -> ctypes.CDLL:
    """The runtime has loaded and started it."""
    return ctypes.CDLL("libcuda.so.1")


@contextlib.contextmanager
def _current(value: Any, index: int) -> Iterator[None]:
    """A library takes its own stream, and the default one, to be those of the current device."""
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        with torch.cuda.device(index):  # PyTorch may have its own idea of which that is.
            yield
        return

    def call(name: str, *arguments: object) -> None:
        if code := getattr(_driver(), name)(*arguments):
            raise RuntimeError(f"cannot make cuda:{index} current: {name} gave error {code}")

    device, context = ctypes.c_int(), ctypes.c_void_p()
    with contextlib.ExitStack() as undo:
        call("cuDeviceGet", ctypes.byref(device), index)
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        undo.callback(call, "cuDevicePrimaryCtxRelease_v2", device)
        call("cuCtxPushCurrent_v2", context)
        undo.callback(call, "cuCtxPopCurrent_v2", ctypes.byref(context))
        yield


def _capsule_of(tensor: Any, index: int) -> object:
    """The library makes the default stream wait for the array, and a call waits for that."""
    with _current(tensor, index):
        try:
            return tensor.__dlpack__(stream=_DEFAULT_STREAM, max_version=_VERSION)
        except TypeError:
            return tensor.__dlpack__(stream=_DEFAULT_STREAM)


def _is_known_as_read_only(tensor: Any) -> bool:
    """For an array whose capsule is from before DLPack 1, and so does not tell."""
    if (jax := sys.modules.get("jax")) and isinstance(tensor, jax.Array):
        return True
    try:
        return bool(tensor.__cuda_array_interface__["data"][1])
    except (AttributeError, KeyError, TypeError, RuntimeError):
        return False


def _import(value: Any, path: str, *, is_destination: bool) -> Found:
    """Its library may have other uses for it, so it is not donated."""
    from tegula import _native

    try:
        tensor = value.detach() if getattr(value, "requires_grad", False) else value
        device = tuple(map(int, value.__dlpack_device__()))
        described = _native.import_dlpack(_capsule_of(tensor, device[1]))
        owner, address, shape, strides, (code, bits), place, is_writable = described
        name = _type_name(code, bits)
        dtype = np.dtype(getattr(ml_dtypes, name, name))
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise InputError(f"{path}: {error}") from None

    if place != device:
        raise InputError(f"{path}: its DLPack capsule is for another device than it says")
    if is_destination and (
        _is_known_as_read_only(tensor) if is_writable is None else not is_writable
    ):
        raise InputError(f"{path}: expected an array that can be written to")

    dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if 0 not in shape and any(
        n > 1 and x != y for n, x, y in zip(shape, strides, dense, strict=True)
    ):
        raise InputError(f"{path}: expected an array on a GPU to be contiguous, in row-major order")
    return Found(owner, address, shape, dtype, False)
