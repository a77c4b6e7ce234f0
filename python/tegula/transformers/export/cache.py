"""The cache of keys and values: what the model is given while it is traced, and what that becomes.

The trace has one op for each update. Its rule declares the array as an argument, writes the new
positions into it, and reads the slice that is in use. So the trace needs to know neither the shapes
of the arrays nor how they are stored.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import sympy
import torch
import transformers

from tegula._errors import InputError
from tegula._torch import arrange, combine
from tegula._torch.builder import Tensor
from tegula._torch.function import Function
from tegula._torch.rules.table import Op, rule
from tegula._torch.sharding import Sharding
from tegula._torch.spelling import Size
from tegula.transformers._description import Ring

_LARGEST_CODE = 127

_CURRENT: ContextVar["TracedCache"] = ContextVar("cache")

_LIBRARY = torch.library.Library("tegula", "FRAGMENT")
_LIBRARY.define("cached(Tensor arrays, Tensor new, str name, int capacity, SymInt used) -> Tensor")
_LIBRARY.define("crossed(Tensor projected, str name) -> Tensor")


def _shape_of_cached(_: Any, new: torch.Tensor, name: str, capacity: int, used: int) -> Any:
    return new.new_empty((*new.shape[:2], used, new.shape[3]))


torch.library.register_fake("tegula::cached", _shape_of_cached, lib=_LIBRARY)
torch.library.register_fake("tegula::crossed", lambda x, _: x.new_empty(x.shape), lib=_LIBRARY)


def windows_of(config: Any) -> list[int | None]:
    """For each layer, how far back it sees."""
    layers = transformers.DynamicCache(config=config).layers
    return [getattr(layer, "sliding_window", None) for layer in layers]


class TracedCache(transformers.Cache):
    """`arrays` stands for the `Arrays` of a function. `rings` have the size of their used part."""

    is_compileable = False

    def __init__(
        self,
        arrays: torch.Tensor,
        past: int,
        length: int,
        max_length: int,
        windows: list[int | None],
        rings: Mapping[Ring, int],
    ) -> None:
        super().__init__(layers=[])
        self._arrays, self._past, self._length = arrays, past, length
        self._max_length, self._windows, self._rings = max_length, windows, rings
        # A model that makes its masks itself knows of no ring, and so gets none.
        self.used_rings: dict[int | None, Ring] = {}
        self.updated_layers: list[int] = []

    @staticmethod
    def of_length(length: Any) -> "TracedCache | None":
        """The current one, if a mask got this very length from it, and not from an encoder."""
        cache = _CURRENT.get(None)
        return cache if cache is not None and cache._length is length else None

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def key_positions(self, window: int | None) -> tuple[torch.Tensor, bool]:
        """The position in each used slot of the layers with this window, and if that is a ring."""
        ring = next((ring for ring in self._rings if ring.window == window), None)
        if ring is None:
            return torch.arange(self._length), False
        self.used_rings[window] = ring
        slots = torch.arange(self._rings[ring])
        turns = torch.div(self._length - 1 - slots, ring.capacity, rounding_mode="trunc")
        return slots + turns * ring.capacity, True

    def update(self, keys: Any, values: Any, layer_idx: int, *_: Any, **__: Any) -> tuple[Any, Any]:
        if keys.ndim != 4 or values.ndim != 4 or layer_idx in self.updated_layers:
            raise InputError("it uses its cache in a way that is not supported")
        self.updated_layers.append(layer_idx)

        window = self._windows[layer_idx] if layer_idx < len(self._windows) else None
        ring = self.used_rings.get(window)
        room = (ring.capacity, self._rings[ring]) if ring else (self._max_length, self._length)
        return (
            torch.ops.tegula.cached(self._arrays, keys, f"cache.{layer_idx}.keys", *room),
            torch.ops.tegula.cached(self._arrays, values, f"cache.{layer_idx}.values", *room),
        )

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self._past

    def get_mask_sizes(self, queries: Any, layer_idx: int) -> tuple[int, int]:
        return self._length, 0


class CrossCache(transformers.Cache):
    """Marks what the decoder projects from the encoder's output, which is the same at each step."""

    def __init__(self) -> None:
        super().__init__(layers=[])

    def update(self, keys: Any, values: Any, layer_idx: int, *_: Any, **__: Any) -> tuple[Any, Any]:
        return (
            torch.ops.tegula.crossed(keys, f"source.{layer_idx}.keys"),
            torch.ops.tegula.crossed(values, f"source.{layer_idx}.values"),
        )


class Arrays:
    """The cache of one function. `updated` are its results, in the order of its arguments."""

    def __init__(
        self,
        function: Function,
        dtype: torch.dtype,
        past: Size,
        shardings: Mapping[str, Sharding | None],
    ) -> None:
        """`shardings` has one for each name of keys or values."""
        self._function, self._dtype, self._past = function, dtype, past
        self._shardings = shardings
        self.updated: list[Tensor] = []
        self.declared: dict[str, Tensor] = {}

    def append(self, name: str, new: Tensor, capacity: int, used: Size) -> Tensor:
        """Gives the used slots, with the new ones, in f32."""
        if self._dtype != torch.int8:
            return self._append(name, new.to(self._dtype), capacity, used).to(torch.float32)

        largest = combine.reduce(new.apply("abs"), combine.MAXIMUM, [3])
        scales = arrange.unsqueeze(largest / _LARGEST_CODE, 3)
        codes = (new / scales.equals(0).select(1, scales)).apply("round_nearest_even")
        all_codes = self._append(name, codes.to(torch.int8), capacity, used)
        return all_codes.to(torch.float32) * self._append(f"{name}_scales", scales, capacity, used)

    def select(self, name: str, like: Tensor, rows: Tensor, length: Size) -> None:
        """Gives each row of an array the first `length` positions of one of `rows`."""
        array = self._declare(name, like.shape, like.dtype)
        used = arrange.narrow(array, 2, 0, sympy.Min(length, like.shape[2]))
        self.updated.append(arrange.overwrite(array, arrange.take(used, 0, rows), 2, 0))

    def shardings(self) -> list[Sharding | None]:
        """Of the results."""
        return list(map(self._sharding_of, self.declared))

    def _sharding_of(self, name: str) -> Sharding | None:
        return self._shardings[name.removesuffix("_scales")]

    def _declare(self, name: str, shape: Sequence[Size], dtype: torch.dtype) -> Tensor:
        array = self._function.argument(name, shape, dtype, self._sharding_of(name))
        self.declared[name] = array
        builder, batch = array.builder, shape[0]
        if not isinstance(batch, int):
            # After a test for equality the result would have the tokens' size, and so no donor.
            rows, message = builder.sizes.of(array, 0), f"{name}: expected {{0}} rows, got {{1}}"
            builder.require((rows >= batch) & (rows <= batch), message, batch, rows)
        return array

    def _append(self, name: str, new: Tensor, capacity: int, used: Size) -> Tensor:
        builder, (batch, heads, count, width) = new.builder, new.shape
        subject, builder.subject = builder.subject, ""  # So that all layers share their checks.
        array = self._declare(name, (batch, heads, capacity, width), new.dtype)

        slot = builder.tensor(self._past, torch.int64) % capacity
        if count != 1:
            message = "{0} tokens from slot {1} on pass the end of a cache of {2}"
            builder.require(slot + count <= capacity, message, count, slot, capacity)
        self.updated.append(arrange.overwrite(array, new, 2, slot))

        used_part = arrange.narrow(self.updated[-1], 2, 0, sympy.sympify(used))
        builder.subject = subject
        return used_part


@rule("tegula::cached")
def _cached(op: Op, arrays: Arrays, new: Tensor, name: str, capacity: int, used: Size) -> Tensor:
    return arrays.append(name, new, capacity, op.shape[2])


@rule("tegula::crossed")
def _crossed(op: Op, projected: Tensor, name: str) -> Tensor:
    return projected
