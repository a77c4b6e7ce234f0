"""Softmax and the norms. Each is a few passes over rows, which the compiler makes one kernel."""

import math
from collections.abc import Sequence
from typing import Any

from tegula._torch.arrange import along, reshape
from tegula._torch.builder import Tensor
from tegula._torch.combine import MAXIMUM, SUM, mean, reduce, spread, widen
from tegula._torch.rules.table import Op, axes, rule, shape_of
from tegula._torch.spelling import Size


def softmax(x: Tensor, dimensions: Sequence[int], *, is_safe: bool = False) -> Tensor:
    """A row of nothing but -inf gives NaN, or zeros if `is_safe`."""
    largest = reduce(x, MAXIMUM, dimensions)
    if is_safe:
        largest = largest.equals(-math.inf).select(0, largest)
    powers = (x - spread(largest, dimensions, x)).apply("exponential")
    total = reduce(powers, SUM, dimensions)
    return powers / spread(total.at_least(1) if is_safe else total, dimensions, x)


@rule("_softmax")
def _softmax(op: Op, x: Tensor, dimension: int, half_to_float: bool) -> Tensor:
    return softmax(op.working(x), axes(x, dimension))


@rule("_safe_softmax")
def _safe_softmax(op: Op, x: Tensor, dimension: int, dtype: Any) -> Tensor:
    return softmax(op.working(x), axes(x, dimension), is_safe=True)


@rule("_log_softmax")
def _log_softmax(op: Op, x: Tensor, dimension: int, half_to_float: bool) -> Tensor:
    x, listed = op.working(x), axes(x, dimension)
    shifted = x - spread(reduce(x, MAXIMUM, listed), listed, x)
    total = reduce(shifted.apply("exponential"), SUM, listed)
    return shifted - spread(total.apply("log"), listed, x)


def _standardize(x: Tensor, dimensions: Sequence[int], epsilon: float) -> list[Tensor]:
    """The result, the means, and the reciprocals of the deviations."""
    centre = mean(x, dimensions)
    centred = x - spread(centre, dimensions, x)
    scale = (mean(centred * centred, dimensions) + epsilon).apply("rsqrt")
    return [centred * spread(scale, dimensions, x), centre, scale]


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, first: int) -> Tensor:
    """The dimensions of the weight and the bias are those of `x` from `first` on."""

    def placed(factors: Tensor) -> Tensor:
        return factors.to(x.dtype).broadcast(x.shape, range(first, first + factors.rank))

    x = x if weight is None else x * placed(weight)
    return x if bias is None else x + placed(bias)


@rule("native_layer_norm")
def _layer_norm(
    op: Op,
    x: Tensor,
    shape: Sequence[Size],
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
) -> list[Tensor]:
    first = x.rank - len(shape)
    result, *statistics = _standardize(widen(x), range(first, x.rank), epsilon)
    return [_affine(result, weight, bias, first), *statistics]


@rule("native_group_norm")
def _group_norm(
    op: Op,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    epsilon: float,
) -> list[Tensor]:
    grouped = reshape(widen(x), (batch, groups, channels // groups, *x.shape[2:]))
    result, *statistics = _standardize(grouped, range(2, grouped.rank), epsilon)
    return [_affine(reshape(result, x.shape), weight, bias, 1), *statistics]


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(
    op: Op,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    centre: Tensor,
    variance: Tensor,
    momentum: float,
    epsilon: float,
) -> list[Tensor | None]:
    x = widen(x)
    scale = (variance.to(x.dtype) + epsilon).apply("rsqrt")
    result = (x - along(centre.to(x.dtype), 1, x)) * along(scale, 1, x)
    # The batch's own statistics are not computed. On a CPU they are empty.
    empty = op.builder.full([0], 0, x.dtype) if 0 in shape_of(op.results[1]) else None
    return [_affine(result, weight, bias, 1), empty, empty]
