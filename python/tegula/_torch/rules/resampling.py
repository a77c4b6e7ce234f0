"""`interpolate`: the places that eager PyTorch reads, for the compiler's resizing layer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import sympy
import torch

from tegula._torch.arrange import replaced
from tegula._torch.builder import Tensor, elementwise
from tegula._torch.combine import widen
from tegula._torch.rules.table import Op, rule
from tegula._torch.sizes import simplest
from tegula._torch.spelling import Size, UnsupportedError, is_static


@dataclass(frozen=True)
class _Axis:
    x: Tensor
    dimension: int
    count: Size  # Of the result.
    factor: float | None  # As the caller gave it, which need not be count / length.
    aligns_corners: bool
    # Whether eager PyTorch takes its kernel for small or channels-last images.
    is_by_pixel: Any

    @property
    def length(self) -> Size:
        return self.x.shape[self.dimension]

    def step(self, dtype: torch.dtype) -> Tensor:
        """The distance in the input from one element of the result to the next."""
        length, count = (self.x.builder.tensor(size, dtype) for size in (self.length, self.count))
        if self.aligns_corners:
            return (count > 1).select((length - 1) / (count - 1), 0)
        if self.factor is None:
            return length / count
        return (1 / self.x.builder.tensor(self.factor, torch.float64)).to(dtype)

    def sources(self) -> Tensor:
        """Where each element of the result lies in the input."""
        places, step = self.x.builder.iota([self.count], 0, self.x.dtype), self.step(self.x.dtype)
        return places * step if self.aligns_corners else (places + 0.5) * step - 0.5

    def resized(self, name: str, *places: Tensor, **fields: Any) -> Tensor:
        x, shape = self.x, replaced(self.x.shape, self.dimension, self.count)
        fields["dimension"] = self.dimension
        return x.builder.layer(name, [x, *places], [(shape, x.dtype)], **fields)[0]


def _rounded_quotient(top: Tensor, bottom: Tensor) -> Tensor:
    """Of two sizes, in float32. It is worked out in integers, as a GPU may divide inexactly."""
    shift = top.apply("count_leading_zeros") - 1
    shifted = elementwise("shift_left", top, shift)
    quotient = shifted / bottom | (shifted % bottom).differs(0).to(torch.int64)
    exponent = elementwise("shift_left", (127 - shift).to(torch.int32), 23)
    return quotient.to(torch.float32) * exponent.apply("bitcast_convert", torch.float32)


def _nearest_step(axis: _Axis, dtype: torch.dtype) -> Tensor:
    builder = axis.x.builder
    if isinstance(axis.factor, int | float):
        return builder.tensor(1 / axis.factor, dtype)
    if axis.factor is None and is_static([axis.length, axis.count]):
        return builder.tensor(axis.length / axis.count, dtype)
    if axis.factor is None and dtype == torch.float32:
        return _rounded_quotient(
            *(builder.tensor(n, torch.int64) for n in (axis.length, axis.count))
        )
    return axis.step(dtype)


def _scaled_places(axis: _Axis, is_centred: bool, dtype: torch.dtype) -> Tensor:
    places = axis.x.builder.iota([axis.count], 0, dtype)
    scaled = (places + 0.5 if is_centred else places) * _nearest_step(axis, dtype)
    return scaled.to(torch.float32).to(torch.int64)


def _sources_by_pixel(axis: _Axis, is_centred: bool) -> Tensor:
    """Whatever the factor, a result of the same or twice the length takes each element in turn."""
    builder, sources = axis.x.builder, _scaled_places(axis, is_centred, torch.float32)
    if is_centred or axis.factor is None:
        return sources
    places, count = builder.iota([axis.count]), builder.tensor(axis.count, torch.int64)
    sources = count.equals(2 * axis.length).select(places / 2, sources)
    return count.equals(axis.length).select(places, sources)


def _sources_by_row(axis: _Axis, is_centred: bool) -> Tensor:
    if axis.x.dtype == torch.float64:
        return _scaled_places(axis, is_centred, torch.float64)
    sources = _scaled_places(axis, is_centred, torch.float32)
    if not is_centred:
        return sources

    # This kernel takes 0.5 from the unrounded product and adds it again. That shows only in a
    # product just under 1, which becomes 1 from 1 - 3 * 2**-26 on.
    step = (_nearest_step(axis, torch.float32) * 2.0**48).to(torch.int64)
    product = (axis.x.builder.iota([axis.count]) * 2 + 1) * step
    return (sources.equals(0) & (product > 2**49 - 3 * 2**23)).select(1, sources)


def _nearest(is_centred: bool, axis: _Axis) -> Tensor:
    """Eager PyTorch has two kernels, which round differently."""
    for times in (1, 2, 4, 8):
        if axis.count == axis.length * times and axis.factor in (None, times):
            return axis.resized("repeat", times=times)

    choices = _sources_by_pixel(axis, is_centred), _sources_by_row(axis, is_centred)
    is_by_pixel = axis.x.builder.tensor(axis.is_by_pixel, torch.bool)
    return axis.resized("resize", is_by_pixel.select(*choices))


def _is_by_pixel(op: Op) -> Any:
    example, sizes = op.arguments[0], op.shape[2:]
    is_channels_last = len(sizes) > 1 and simplest(example.stride(1)) == 1
    is_small = len(sizes) == 2 and sympy.Le(sum(sizes), 128)
    return simplest(sympy.Or(is_small, is_channels_last and sympy.Gt(op.shape[1], 3)))


def _unless_as_long(axis: _Axis, same: Tensor, resampled: Tensor) -> Tensor:
    """Whatever the factor, a result of the input's length is the input."""
    if axis.factor is None or is_static([axis.count, axis.length]):
        return resampled
    is_as_long = axis.x.builder.tensor(axis.count, torch.int64).equals(axis.length)
    return is_as_long.select(same, resampled)


def _linear(axis: _Axis) -> Tensor:
    if axis.count == axis.length:
        return axis.x
    places = axis.x.builder.iota([axis.count], 0, axis.x.dtype)
    return axis.resized("resize", _unless_as_long(axis, places, axis.sources().at_least(0)))


def _antialiased(cubic_slope: float | None, axis: _Axis) -> Tensor:
    x = axis.x
    if is_static([axis.count, axis.length]) and axis.count == axis.length:
        return x
    step = _unless_as_long(axis, x.builder.tensor(1, x.dtype), axis.step(x.dtype))
    places = (x.builder.iota([axis.count], 0, x.dtype) + 0.5) * step - 0.5
    fields = {"cubic_slope": cubic_slope, "excludes_outside": True}
    return axis.resized("resize", places, scale=1 / step, **fields)


def _resample(method: Callable[[_Axis], Tensor], op: Op, x: Tensor, _: Any, *rest: Any) -> Tensor:
    """After the result's size may come `align_corners`, and then the factors, or a list of them."""
    aligns_corners, factors = False, list(rest)
    if isinstance(rest[0], bool):
        aligns_corners = factors.pop(0)
        if not x.dtype.is_floating_point:
            raise UnsupportedError(f"only nearest neighbours are supported for {x.dtype}")
        x = widen(x)
    if len(factors) == 1 and not isinstance(factors[0], float):
        factors = factors[0] or [None] * (x.rank - 2)
    for size in (*x.shape[2:], *op.shape[2:]):
        op.builder.require(sympy.Gt(size, 0), "an image or its result is empty")
    # The last dimension takes gathers, so it is resized while the image is at its smallest.
    shrinks = is_static([op.shape[2], x.shape[2]]) and op.shape[2] < x.shape[2]
    for dimension, factor in sorted(enumerate(factors, 2), reverse=not shrinks):
        x = method(
            _Axis(x, dimension, op.shape[dimension], factor, aligns_corners, _is_by_pixel(op))
        )
    return x


_METHODS: dict[str, Callable[[_Axis], Tensor]] = {
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d": partial(_nearest, False),
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": partial(
        _nearest, True
    ),
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": _linear,
    "upsample_bicubic2d": lambda axis: axis.resized("resize", axis.sources(), cubic_slope=-0.75),
    "_upsample_bilinear2d_aa": partial(_antialiased, None),
    "_upsample_bicubic2d_aa": partial(_antialiased, -0.5),
}

for _names, _method in _METHODS.items():
    rule(" ".join(f"{name}.*" for name in _names.split()))(partial(_resample, _method))
