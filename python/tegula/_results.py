"""The results of a PyTorch model: NumPy arrays that PyTorch's code can use too, or real tensors.

A `ResultArray` does all that NumPy can do with it as NumPy does. What only PyTorch can do is done
by a tensor in the same memory, and gives tensors. _dialects.py settles what both can do otherwise.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from tegula import _dialects
from tegula._arrays import as_tensor
from tegula._errors import InputError

# Tensors have these for sparse layouts and named axes. Libraries of tables look for them in arrays.
_NOT_BORROWED = {"values", "indices", "name", "names"}

# The methods that both have, and for which PyTorch takes other arguments or has another meaning.
_SHARED_METHODS = """all any argmax argmin argsort cumprod cumsum diagonal flatten max mean min
    nonzero prod repeat resize sort squeeze std sum take transpose var view""".split()  # noqa: SIM905

_FOR_TORCH = object()


def maker_of_results(*, tensors: bool, is_from_torch: bool) -> Callable[..., Any] | None:
    """What the extension calls with a shape, a type and memory. None for plain arrays."""
    if not tensors:
        return ResultArray if is_from_torch else None
    try:
        import torch  # noqa: F401
    except ModuleNotFoundError as error:
        raise InputError(f"tensors: they need PyTorch, which is missing: {error}") from None
    return lambda *described: as_tensor(np.ndarray(*described))


def _with_tensors(value: Any) -> Any:
    """The arguments of one of PyTorch's functions, with a tensor for each `ResultArray`."""
    if isinstance(value, ResultArray):
        return as_tensor(value)
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        return type(value)(map(_with_tensors, value))
    if type(value) is dict:
        return {key: _with_tensors(item) for key, item in value.items()}
    if type(value) is slice:
        return slice(*_with_tensors((value.start, value.stop, value.step)))
    return value


def _is_tensor(value: Any) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor)


def _numpy_index(index: Any, caller: FrameType) -> Any:
    """An index as NumPy needs it, or `_FOR_TORCH` if the caller means PyTorch's indexing."""
    parts = index if isinstance(index, tuple) else (index,)
    has_tensors = any(map(_is_tensor, parts))
    has_two_meanings = len(parts) > 2 and _dialects.orders_axes_otherwise(parts)
    if (has_tensors or has_two_meanings) and _dialects.expects_tensors(caller):
        return _FOR_TORCH
    if has_two_meanings:
        _dialects.warn_of_two_meanings(caller, "[]")
    if not has_tensors:
        return index
    # NumPy would read a tensor of one element as a number, and drop an axis.
    return tuple(part.numpy(force=True) if _is_tensor(part) else part for part in parts)


class _Size(int):
    """NumPy's count of elements, which can be called as PyTorch's method."""

    array: "ResultArray"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return as_tensor(self.array).size(*args, **kwargs)

    def __reduce__(self) -> Any:
        return int, (int(self),)


def _shared_attribute(name: str) -> property:
    own = getattr(np.ndarray, name)

    def get(array: "ResultArray") -> Any:
        if _dialects.expects_tensors(sys._getframe(1)):
            return getattr(as_tensor(array), name)
        return own.__get__(array)

    return property(get, own.__set__)


def _shared_method(name: str) -> Callable[..., Any]:
    own = getattr(np.ndarray, name)

    @functools.wraps(own)
    def method(array: "ResultArray", /, *args: Any, **kwargs: Any) -> Any:
        def by_torch() -> Any:
            return getattr(as_tensor(array), name)(*args, **kwargs)

        if not _dialects.TORCH_KEYWORDS.isdisjoint(kwargs):
            return by_torch()
        if not _dialects.NUMPY_KEYWORDS.isdisjoint(kwargs) or "torch" not in sys.modules:
            return own(array, *args, **kwargs)

        caller = sys._getframe(1)
        has_two_meanings = _dialects.has_two_meanings(name, array.ndim, args, kwargs)
        if has_two_meanings and _dialects.expects_tensors(caller):
            return by_torch()
        try:
            result = own(array, *args, **kwargs)
        except (TypeError, ValueError) as refusal:
            try:
                return by_torch()
            except (TypeError, ValueError, IndexError, RuntimeError):
                raise refusal from None

        if has_two_meanings and name in ("max", "min"):
            return _Extremes.of(result, by_torch)
        if has_two_meanings:
            _dialects.warn_of_two_meanings(caller, name)
        return result

    return method


class ResultArray(np.ndarray[Any, Any]):
    __array_priority__ = 1.0  # So that `np.stack` and its like give this class too.

    _set_dtype = None  # NumPy need not tell it of a view's new type.

    dtype: Any = _shared_attribute("dtype")
    device: Any = _shared_attribute("device")
    data: Any = _shared_attribute("data")

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """`isinstance` asks for this once the real class has not matched."""
        if _dialects.asks_for_tensor(sys._getframe(1)):
            return sys.modules["torch"].Tensor
        return type(self)

    @property
    def size(self) -> int:
        size = _Size(super().size)
        size.array = self
        return size

    def __getattr__(self, name: str) -> Any:
        torch = sys.modules.get("torch")
        if torch and name[0] != "_" and name not in _NOT_BORROWED and hasattr(torch.Tensor, name):
            return getattr(as_tensor(self), name)
        raise AttributeError(f"a NumPy array has no attribute {name!r}", name=name)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*_with_tensors(args), **_with_tensors(kwargs or {}))

    def __getitem__(self, index: Any) -> Any:
        plain = index if type(index) in (int, slice) else _numpy_index(index, sys._getframe(1))
        if plain is _FOR_TORCH:
            return as_tensor(self)[index]
        item = super().__getitem__(plain)
        if isinstance(item, np.inexact) and _dialects.expects_tensors(sys._getframe(1)):
            return as_tensor(self)[index]  # PyTorch's functions of floats take no numbers.
        return item

    def __setitem__(self, index: Any, value: Any) -> None:
        if (plain := _numpy_index(index, sys._getframe(1))) is _FOR_TORCH:
            as_tensor(self)[index] = value
        else:
            super().__setitem__(plain, value)

    # The rest keeps it from being told from a plain array.

    def __len__(self) -> int:
        """In `tensor[index]`, PyTorch takes the rows of any short sequence but a plain array for
        the indices of several axes. It leaves alone what has no length."""
        if self.ndim > 1 and _dialects.is_indexing(sys._getframe(1)):
            raise TypeError("an index is no sequence")
        return super().__len__()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """NumPy would leave a subclass's sum an array without axes."""
        if return_scalar:
            return np.asarray(array)[()]
        return array.view(ResultArray) if type(array) is np.ndarray else array

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __str__(self) -> str:
        return str(np.asarray(self))


for _name in _SHARED_METHODS:
    setattr(ResultArray, _name, _shared_method(_name))


class _Extremes(ResultArray):
    """NumPy's `max(axis)` or `min(axis)`, with the fields of PyTorch's pair. Only to unpack it or
    to take one of two items has two meanings."""

    # Arrays that are made from this one have none.
    _pair: Callable[[], Any] | None = None

    @classmethod
    def of(cls, values: Any, pair: Callable[[], Any]) -> Any:
        if not isinstance(values, np.ndarray):
            return values  # A number, which nobody can take for a pair.
        extremes = values.view(cls)
        extremes._pair = functools.cache(pair)
        return extremes

    def __getattr__(self, name: str) -> Any:
        if self._pair and name in ("values", "indices"):
            return getattr(self._pair(), name)
        return super().__getattr__(name)

    def __iter__(self) -> Iterator[Any]:
        if self._pair and len(self) == 2:
            _dialects.warn_of_two_meanings(sys._getframe(1), "max")
        return iter(self.view(ResultArray))

    def __getitem__(self, index: Any) -> Any:
        if self._pair and type(index) is int and -2 <= index < 2:
            _dialects.warn_of_two_meanings(sys._getframe(1), "max")
        return self.view(ResultArray)[index]
