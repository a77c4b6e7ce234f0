"""Quantizing, dequantizing, and choosing scales: the ops that pt2e writes.

A value is `(code - zero point) * scale` in float32, with the zero point in the codes' own type or a
constant. From that spelling the compiler makes integer products.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from tegula._torch.arrange import reshape
from tegula._torch.builder import Operand, Tensor
from tegula._torch.codes import range_of
from tegula._torch.combine import MAXIMUM, MINIMUM, reduce
from tegula._torch.rules.table import AnyRule, Op, axis, rule
from tegula._torch.spelling import Shape, UnsupportedError

# Gives scales or zero points a shape that broadcasts to that of the codes.
Place = Callable[[Tensor], Tensor]

_FLOAT = torch.float32
# FBGEMM's bounds on the scale of a dynamically quantized activation.
_LEAST_SCALE, _SCALE_OF_NOTHING = 6.1e-5, 0.1


def _decomposed(names: str) -> Callable[[AnyRule], AnyRule]:
    return rule(" ".join(f"quantized_decomposed::{name}" for name in names.split()))


def _shaped(shape: Shape) -> Place:
    return lambda x: reshape(x, shape)


def per_tensor(x: Tensor) -> Tensor:
    return reshape(x, ())


def per_channel(like: Tensor, dimension: int) -> Place:
    ones = [1] * (like.rank - 1 - axis(like, dimension))
    return lambda x: reshape(x, (math.prod(x.shape), *ones))


def _before_widening(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x` as it was in that type, if it has been converted from it with no loss."""
    source = x.builder.converted_from.get(x.name)
    if source is None or source.dtype != dtype:
        return x
    is_exact = x.dtype.is_signed and torch.promote_types(dtype, x.dtype) == x.dtype
    return source if is_exact and dtype.itemsize < x.dtype.itemsize else x


def _scale(like: Tensor, scale: Operand, place: Place) -> Tensor:
    if isinstance(scale, Tensor):
        return place(_before_widening(scale, _FLOAT).to(_FLOAT))
    return like.builder.tensor(scale, _FLOAT)


def _zero_point(
    like: Tensor, zero_point: "Operand | None", dtype: torch.dtype, place: Place
) -> Tensor | None:
    """In float32 and the shape of `like`, or None for 0. `dtype` is that of the codes."""
    if not isinstance(zero_point, Tensor):
        return None if zero_point in (None, 0) else like.builder.tensor(zero_point, _FLOAT)

    data = like.builder.data.get(zero_point.name)
    if data is not None and data.numel():
        least, most = range_of(data)
        if least == most:
            return _zero_point(like, least, dtype, place)
        is_whole = not data.is_floating_point() and not dtype.is_floating_point
        if is_whole and torch.iinfo(dtype).min <= least and most <= torch.iinfo(dtype).max:
            zero_point = zero_point.to(dtype)
    return place(_before_widening(zero_point, dtype)).broadcast(like.shape).to(_FLOAT)


def quantize(
    x: Tensor,
    scale: Operand,
    zero_point: "Operand | None",
    limits: tuple[Operand, Operand],
    dtype: torch.dtype,
    place: Place = per_tensor,
    *,
    rounds_last: bool = False,
) -> Tensor:
    """`rounds_last` adds the zero point before rounding, which decides ties otherwise."""
    inverse = 1 / _scale(x, scale, place) if isinstance(scale, Tensor) else 1 / scale
    steps = x.to(_FLOAT) * inverse
    steps = steps if rounds_last else steps.apply("round_nearest_even")
    if (offset := _zero_point(x, zero_point, dtype, place)) is not None:
        steps += offset
    steps = steps.apply("round_nearest_even") if rounds_last else steps

    least, most = (per_tensor(x.builder.tensor(limit, _FLOAT)) for limit in limits)
    return steps.at_least(least).at_most(most).apply("convert", dtype)


def dequantize(
    codes: Tensor, scale: Operand, zero_point: "Operand | None", place: Place = per_tensor
) -> Tensor:
    steps, offset = codes.to(_FLOAT), _zero_point(codes, zero_point, codes.dtype, place)
    return (steps if offset is None else steps - offset) * _scale(codes, scale, place)


@_decomposed("quantize_per_tensor.*")
def _quantize_tensor(op: Op, x: Tensor, scale: Operand, zero_point: Operand, *rest: Any) -> Tensor:
    return quantize(x, scale, zero_point, rest[:2], op.dtype)


@_decomposed("dequantize_per_tensor.*")
def _dequantize_tensor(
    op: Op, codes: Tensor, scale: Operand, zero_point: Operand, *_: Any, **__: Any
) -> Tensor:
    return dequantize(codes, scale, zero_point)


@_decomposed("quantize_per_channel")
def _quantize_channels(
    op: Op, x: Tensor, scales: Tensor, zero_points: Tensor, dimension: int, *rest: Any
) -> Tensor:
    return quantize(x, scales, zero_points, rest[:2], op.dtype, per_channel(x, dimension))


@_decomposed("dequantize_per_channel")
def _dequantize_channels(
    op: Op,
    codes: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    dimension: int,
    *_: Any,
    **__: Any,
) -> Tensor:
    return dequantize(codes, scales, zero_points, per_channel(codes, dimension))


@_decomposed("quantize_per_token")
def _quantize_tokens(op: Op, x: Tensor, scales: Tensor, zero_points: Tensor, *rest: Any) -> Tensor:
    return quantize(x, scales, zero_points, rest[:2], op.dtype, lambda x: x, rounds_last=True)


@_decomposed("dequantize_per_token")
def _dequantize_tokens(
    op: Op, codes: Tensor, scales: Tensor, zero_points: Tensor, *_: Any
) -> Tensor:
    return dequantize(codes, scales, zero_points, lambda x: x)


def _in_groups(x: Tensor, group_size: int) -> tuple[Tensor, Place]:
    rows, depth = x.shape
    group_size = min(group_size, depth)
    groups = rows, depth // group_size
    return reshape(x, (*groups, group_size)), _shaped((*groups, 1))


@_decomposed("quantize_per_channel_group")
def _quantize_groups(op: Op, x: Tensor, scales: Tensor, zero_points: Tensor, *rest: Any) -> Tensor:
    grouped, place = _in_groups(x, rest[3])
    return quantize(grouped, scales, zero_points, rest[:2], op.dtype, place, rounds_last=True)


@_decomposed("dequantize_per_channel_group")
def _dequantize_groups(
    op: Op, codes: Tensor, scales: Tensor, zero_points: Tensor | None, *rest: Any
) -> Tensor:
    grouped, place = _in_groups(codes, rest[3])
    return dequantize(grouped, scales, zero_points, place)


@rule("torchao::dequantize_affine_float8")
def _dequantize_floats(op: Op, codes: Tensor, scales: Tensor, _: Any) -> Tensor:
    """Each scale is for a block, and the blocks tile the codes evenly."""
    if math.prod(scales.shape) == 1:
        return dequantize(codes, scales, None)
    pairs = zip(scales.shape, codes.shape, strict=True)
    blocks = reshape(codes, [part for count, size in pairs for part in (count, size // count)])
    place = _shaped(tuple(part for count in scales.shape for part in (count, 1)))
    return dequantize(blocks, scales, None, place)


def _round_trip(
    x: Tensor, scale: Operand, zero_point: Operand, limits: tuple[int, int], place: Place
) -> list[Tensor | None]:
    """Through codes and back. The second result, a mask, is for gradients."""
    ranges = {each: torch.iinfo(each) for each in (torch.int8, torch.uint8, torch.int64)}
    dtype = next(each for each, r in ranges.items() if r.min <= limits[0] and limits[1] <= r.max)
    if isinstance(zero_point, Tensor) and zero_point.dtype.is_floating_point:
        raise UnsupportedError("its zero points must be integers")
    codes = quantize(x, scale, zero_point, limits, dtype, place)
    return [dequantize(codes, scale, zero_point, place), None]


@rule("fake_quantize_per_tensor_affine_cachemask")
def _fake_tensor(op: Op, x: Tensor, scale: float, zero_point: int, *limits: Any) -> Any:
    return _round_trip(x, scale, zero_point, limits, per_tensor)


@rule("fake_quantize_per_channel_affine_cachemask")
def _fake_channels(
    op: Op, x: Tensor, scales: Tensor, zero_points: Tensor, dimension: int, *limits: Any
) -> Any:
    return _round_trip(x, scales, zero_points, limits, per_channel(x, dimension))


@_decomposed("convert_element_type.no_fuse")
def _convert(op: Op, x: Tensor, _: torch.dtype) -> Tensor:
    return op.exact(x)


def _range_with_zero(x: Tensor, dimensions: list[int] | None = None) -> tuple[Tensor, Tensor]:
    x = x.to(_FLOAT)
    return reduce(x, MINIMUM, dimensions).at_most(0), reduce(x, MAXIMUM, dimensions).at_least(0)


def _as_code(zero_point: Tensor, least: int, most: int, dtype: torch.dtype) -> Tensor:
    whole = zero_point.apply("round_nearest_even")
    return whole.at_least(least).at_most(most).apply("convert", dtype)


def _results(op: Op, *results: Tensor) -> list[Tensor]:
    """They have their shape before they are widened, so that those who use them can undo that."""
    return list(map(_shaped(op.shape), results))


@_decomposed("choose_qparams.tensor")
def _choose(
    op: Op, x: Tensor, least: int, most: int, epsilon: float, dtype: torch.dtype
) -> list[Tensor]:
    low, high = _range_with_zero(x)
    scale = ((high - low) / (most - least)).at_least(epsilon)
    zero_point = least - (low / scale).apply("round_nearest_even")
    return _results(op, scale, _as_code(zero_point, least, most, dtype))


@_decomposed("choose_qparams_symmetric.tensor")
def _choose_symmetric(
    op: Op, x: Tensor, least: int, most: int, epsilon: float, dtype: torch.dtype
) -> list[Tensor]:
    largest = reduce(x.to(_FLOAT).apply("abs"), MAXIMUM)
    scale = (largest / ((most - least) / 2)).at_least(epsilon)
    zero_point = torch.full((1,), 128 * (dtype == torch.uint8))
    return _results(op, scale, op.builder.constant(zero_point))


@_decomposed("choose_qparams_per_token")
def _choose_for_tokens(op: Op, x: Tensor, _: torch.dtype) -> list[Tensor]:
    largest = reduce(x.to(_FLOAT).apply("abs"), MAXIMUM, [x.rank - 1])
    zero_points = op.builder.full(op.shape, 0, op.results[1].dtype)
    op.builder.data[zero_points.name] = torch.zeros(())
    return _results(op, largest.at_least(1e-5) / 127, zero_points)


@_decomposed("choose_qparams_per_token_asymmetric _choose_qparams_per_token_asymmetric_impl")
def _choose_asymmetric_for_tokens(op: Op, x: Tensor, _: torch.dtype) -> list[Tensor]:
    least, most = -128, 127
    low, high = _range_with_zero(x, [x.rank - 1])
    scale = ((high - low) / (most - least)).at_least(torch.finfo(_FLOAT).eps)
    below, above = low / scale, high / scale
    zero_point = ((least + below) + (most + above) > 0).select(least - below, most - above)
    return _results(op, scale, _as_code(zero_point, least, most, torch.int8))


def requantize_dynamically(x: Tensor, reduces_range: bool) -> Tensor:
    """`x` after a trip through bytes, with the scale that `quantize_dynamic`'s layers choose."""
    most = 127 if reduces_range else 255
    low, high = _range_with_zero(x)
    exact = (high - low) / most
    exact = (1 / exact).equals(math.inf).select(_SCALE_OF_NOTHING, exact)
    scale, zero_point = exact.at_least(_LEAST_SCALE), _as_code(-low / exact, 0, most, torch.uint8)
    codes = quantize(x, scale, zero_point, (0, 255), torch.uint8, rounds_last=True)
    return dequantize(codes, scale, zero_point)


rule("tegula::requantize_dynamically")(lambda _, *operands: requantize_dynamically(*operands))
