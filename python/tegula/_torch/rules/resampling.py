"""`interpolate`, one dimension at a time."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tegula._torch import arrange
from tegula._torch.arrange import along, replaced, take
from tegula._torch.builder import Tensor
from tegula._torch.combine import SUM, dot, reduce, spread, widen
from tegula._torch.rules.table import Op, rule
from tegula._torch.spelling import Size, UnsupportedError, is_static


@dataclass(frozen=True)
class _Axis:
    x: Tensor
    dimension: int
    count: Size  # Of the result.
    factor: float | None  # As the caller gave it, which need not be count / length.
    aligns_corners: bool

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

    def blend(self, first: Tensor, weights: Sequence[Tensor]) -> Tensor:
        """Weighs neighbouring elements. Those past an edge are the one at the edge."""
        parts = [take(self.x, self.dimension, first + tap) for tap in range(len(weights))]
        terms = [x * along(w, self.dimension, x) for x, w in zip(parts, weights, strict=True)]
        return sum(terms[1:], terms[0])


def _nearest(axis: _Axis, offset: float = 0) -> Tensor:
    x, dimension = axis.x, axis.dimension
    for times in (1, 2, 4, 8):
        if axis.count == axis.length * times and axis.factor in (None, times):
            repeated = replaced(x.shape, dimension, axis.length, times)
            x = x.broadcast(repeated, arrange.others(x.rank + 1, [dimension + 1]))
            return arrange.reshape(x, replaced(axis.x.shape, dimension, axis.count))
    places = x.builder.iota([axis.count], 0, torch.float32) + offset
    return take(x, dimension, (places * axis.step(torch.float32)).to(torch.int64))


def _linear(axis: _Axis) -> Tensor:
    if axis.count == axis.length:
        return axis.x
    sources = axis.sources().at_least(0)
    whole = sources.apply("floor")
    return axis.blend(whole.to(torch.int64), [1 - (sources - whole), sources - whole])


def _cubic_weight(distance: Tensor, sharpness: float) -> Tensor:
    """Keys' kernel."""
    near = ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * sharpness
    return (distance < 1).select(near, (distance < 2).select(far, 0))


def _cubic(axis: _Axis) -> Tensor:
    sources = axis.sources()
    whole = sources.apply("floor")
    distances = [(sources - whole - tap).apply("abs") for tap in range(-1, 3)]
    return axis.blend(whole.to(torch.int64) - 1, [_cubic_weight(d, -0.75) for d in distances])


def _antialiased(weigh: Callable[[Tensor], Tensor], axis: _Axis) -> Tensor:
    """In shrinking, the kernel widens to cover the input. Its weights make one matrix."""
    x, shape = axis.x, (axis.count, axis.length)
    if is_static(shape) and axis.count == axis.length:
        return x
    step = axis.step(x.dtype)
    centres = (x.builder.iota(shape, 0, x.dtype) + 0.5) * step
    distances = (x.builder.iota(shape, 1, x.dtype) + 0.5 - centres).apply("abs")
    weights = weigh(distances / step.at_least(1))
    weights /= spread(reduce(weights, SUM, [1]), [1], weights)
    return arrange.move(dot(x, weights, (axis.dimension, 1)), [x.rank - 1], axis.dimension)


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
    for dimension, factor in reversed(list(enumerate(factors, 2))):
        x = method(_Axis(x, dimension, op.shape[dimension], factor, aligns_corners))
    return x


_METHODS: dict[str, Callable[[_Axis], Tensor]] = {
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d": _nearest,
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": lambda axis: (
        _nearest(axis, 0.5)
    ),
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": _linear,
    "upsample_bicubic2d": _cubic,
    "_upsample_bilinear2d_aa": functools.partial(_antialiased, lambda d: (1 - d).at_least(0)),
    "_upsample_bicubic2d_aa": functools.partial(_antialiased, lambda d: _cubic_weight(d, -0.5)),
}

for _names, _method in _METHODS.items():
    rule(" ".join(f"{name}.*" for name in _names.split()))(functools.partial(_resample, _method))
