"""Views and copies. The graph has no mutation left, so they are all the same: new values."""

import math
from collections.abc import Sequence
from typing import Any

import sympy
import torch

from tegula._torch import arrange, combine
from tegula._torch.arrange import concatenate, narrow, reshape, take
from tegula._torch.builder import Operand, Tensor, elementwise
from tegula._torch.rules.table import Op, axes, axis, rule, shape_of
from tegula._torch.sizes import greatest, least, simplest
from tegula._torch.spelling import Size


@rule("alias clone detach lift_fresh lift_fresh_copy _to_copy prims::convert_element_type")
def _same(op: Op, x: Tensor, *_: Any) -> Tensor:
    return x


@rule("copy")
def _copy(op: Op, _: Tensor, source: Operand, non_blocking: bool) -> Tensor:
    value = op.exact(source)
    return reshape(value, value.shape[max(value.rank - len(op.shape), 0) :]).broadcast(op.shape)


@rule("view _unsafe_view _reshape_alias unsqueeze")
@rule("prims::view_of prims::collapse_view prims::split_dim prims::squeeze prims::reshape")
def _reshape(op: Op, x: Tensor, *_: Any) -> Tensor:
    return reshape(x, op.shape)


@rule("squeeze squeeze.dim squeeze.dims")
def _squeeze(op: Op, x: Tensor, dimensions: int | Sequence[int] | None = None) -> Tensor:
    """A dynamic dimension has been traced to stay."""
    for dimension in axes(x, dimensions) if dimensions != [] else ():
        if not isinstance(size := x.shape[dimension], int) and size in op.shape:
            message = f"dimension {dimension} has size 1, and the result's rank cannot change"
            op.builder.require(op.builder.tensor(size, torch.int64).differs(1), message)
    return reshape(x, op.shape)


@rule("expand")
def _expand(op: Op, x: Tensor, _: Any, implicit: bool) -> Tensor:
    return x.broadcast(op.shape)


@rule("prims::broadcast_in_dim")
def _broadcast(op: Op, x: Tensor, _: Any, dimensions: Sequence[int]) -> Tensor:
    return x.broadcast(op.shape, dimensions)


@rule("permute prims::transpose")
def _permute(op: Op, x: Tensor, order: Sequence[int]) -> Tensor:
    return arrange.transpose(x, [axis(x, dimension) for dimension in order])


@rule("transpose.int t")
def _transpose(op: Op, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    swapped = {axis(x, first): axis(x, second), axis(x, second): axis(x, first)}
    return arrange.transpose(x, [swapped.get(each, each) for each in range(x.rank)])


@rule("flip prims::rev")
def _flip(op: Op, x: Tensor, dimensions: Sequence[int]) -> Tensor:
    return arrange.reverse(x, axes(x, dimensions)) if dimensions else x


def _from_end(position: Size, size: Size) -> Size:
    """A negative position counts from the end."""
    return simplest(sympy.Piecewise((position + size, sympy.Lt(position, 0)), (position, True)))


def _bound(position: Size | None, size: Size, default: Size) -> Size:
    """Where a slice starts or ends. As in Python, it is moved into the dimension."""
    if position is None or (isinstance(position, int) and position >= 2**62):
        return default if position is None else size
    if sympy.Ge(position, 0) is sympy.true:
        return least(position, size)
    return least(greatest(_from_end(position, size), 0), size)


def _start_of_slice(start: Size | None, size: Size) -> Size:
    """A start beyond the end may stay there, because the slice is then empty."""
    return start if isinstance(start, int) and start >= 0 else _bound(start, size, 0)


@rule("slice.Tensor")
def _slice(
    op: Op, x: Tensor, dimension: int, start: Size | None, end: Size | None, step: Size
) -> Tensor:
    dimension = axis(x, dimension)
    size, count = x.shape[dimension], op.shape[dimension]
    if not op.builder.sizes.knows(count):
        count = greatest(_bound(end, size, size) - _bound(start, size, 0) + step - 1, 0) // step
    return narrow(x, dimension, _start_of_slice(start, size), count, step)


@rule("select.int")
def _select(op: Op, x: Tensor, dimension: int, position: Size) -> Tensor:
    dimension = axis(x, dimension)
    return arrange.pick(x, dimension, _from_end(position, x.shape[dimension]))


@rule("split.Tensor split_with_sizes unsafe_split.Tensor unsafe_split_with_sizes")
def _split(op: Op, x: Tensor, _: Any, dimension: int) -> list[Tensor]:
    dimension, start, parts = axis(x, dimension), 0, []
    for result in op.results:
        count = shape_of(result)[dimension]
        parts.append(narrow(x, dimension, start, count))
        start += count
    op.builder.require(sympy.Eq(start, x.shape[dimension]), "the parts do not add up to the whole")
    return parts


@rule("slice_scatter")
def _slice_scatter(
    op: Op, x: Tensor, part: Tensor, dimension: int, start: Size | None, _: Any, step: Size
) -> Tensor:
    dimension = axis(x, dimension)
    start = _start_of_slice(start, x.shape[dimension])
    if step == 1:
        return arrange.overwrite(x, op.exact(part), dimension, start)
    places = op.builder.iota([part.shape[dimension]]) * step + start
    return combine.scatter(x, {dimension: places}, dimension, part, combine.REPLACE)


@rule("select_scatter")
def _select_scatter(op: Op, x: Tensor, part: Tensor, dimension: int, position: Size) -> Tensor:
    dimension = axis(x, dimension)
    size = x.shape[dimension]
    place = _from_end(position, size)
    is_inside = sympy.Ge(place, 0) & sympy.Lt(place, size)
    op.builder.require(is_inside, "index {0} is out of range for a size of {1}", position, size)
    return arrange.overwrite(x, arrange.unsqueeze(op.exact(part), dimension), dimension, place)


@rule("cat")
def _cat(op: Op, parts: Sequence[Tensor], dimension: int) -> Tensor:
    """An empty vector is allowed among tensors of any rank."""
    filled = [op.exact(part) for part in parts if 0 not in part.shape]
    if not filled:
        return op.builder.full(op.shape, 0, op.dtype)
    return concatenate(filled, axis(filled[0], dimension))


@rule("stack")
def _stack(op: Op, parts: Sequence[Tensor], dimension: int) -> Tensor:
    return arrange.stack([op.exact(part) for part in parts], dimension % len(op.shape))


@rule("repeat")
def _repeat(op: Op, x: Tensor, counts: Sequence[Size]) -> Tensor:
    x = reshape(x, (1,) * (len(counts) - x.rank) + x.shape)
    paired = [size for pair in zip(counts, x.shape, strict=True) for size in pair]
    return reshape(x.broadcast(paired, range(1, len(paired), 2)), op.shape)


def _margins(amounts: Sequence[Size]) -> list[tuple[Size, Size]]:
    """PyTorch lists the last dimension first."""
    return list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]


@rule("constant_pad_nd")
def _pad(op: Op, x: Tensor, amounts: Sequence[Size], value: Operand) -> Tensor:
    return arrange.pad(x, _margins(amounts), op.fitting(value)) if amounts else x


@rule("replication_pad1d replication_pad2d replication_pad3d")
def _replicate(op: Op, x: Tensor, amounts: Sequence[Size]) -> Tensor:
    for dimension, (low, _) in enumerate(_margins(amounts), x.rank - len(amounts) // 2):
        x = take(x, dimension, op.builder.iota([op.shape[dimension]]) - low)
    return x


@rule("reflection_pad1d reflection_pad2d reflection_pad3d")
def _reflect(op: Op, x: Tensor, amounts: Sequence[Size]) -> Tensor:
    for dimension, (low, high) in enumerate(_margins(amounts), x.rank - len(amounts) // 2):
        last = x.shape[dimension] - 1
        op.builder.require(
            sympy.Le(greatest(low, high), last), "the padding is as large as the input"
        )
        places = (op.builder.iota([op.shape[dimension]]) - low).apply("abs")
        x = take(x, dimension, op.builder.tensor(last, torch.int64) - (places - last).apply("abs"))
    return x


@rule("unfold")
def _unfold(op: Op, x: Tensor, dimension: int, size: Size, step: Size) -> Tensor:
    if x.rank == 0:
        return x.broadcast(op.shape)
    dimension = axis(x, dimension)
    op.builder.require(sympy.Le(size, x.shape[dimension]), "the window is larger than the input")
    shape = op.shape[dimension], size
    places = op.builder.iota(shape, 0) * step + op.builder.iota(shape, 1)
    return arrange.move(take(x, dimension, places), [dimension + 1], x.rank)


def _addresses(op: Op, shape: Sequence[Size], strides: Sequence[Size], first: Size) -> Tensor:
    places = op.builder.full(shape, first, torch.int64)
    for dimension, step in enumerate(strides):
        places += op.builder.iota(shape, dimension) * step
    return places


def _dense_order(x: Tensor, strides: Sequence[Size]) -> list[int] | None:
    """The dimensions from the outermost in memory to the innermost, if there are no gaps."""
    order: list[int] = [each for each in range(x.rank) if x.shape[each] == 1]
    while len(order) < x.rank:
        wanted = math.prod(x.shape[each] for each in order)
        matches = [each for each in arrange.others(x.rank, order) if strides[each] == wanted]
        if not matches:
            return None
        order.insert(0, matches[0])
    return order


@rule("as_strided")
def _as_strided(
    op: Op, x: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> Tensor:
    """It reads memory, so it needs the places at which PyTorch would have stored the elements."""
    builder, traced = op.builder, op.arguments[0]
    steps = [simplest(step) for step in traced.stride()]
    first = 0 if offset is None else offset - simplest(traced.storage_offset())
    places = _addresses(op, shape, strides, first)
    message = "it reads memory that is not its input's"

    if (order := _dense_order(x, steps)) is not None:
        last = first + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
        is_inside = sympy.Ge(first, 0) & sympy.Lt(last, math.prod(x.shape))
        builder.require(is_inside | sympy.Eq(math.prod(shape), 0), message)
        return take(arrange.flatten(arrange.transpose(x, order)), 0, places)

    # For each place in memory, and one more at each end, the number of the element there or -1.
    span = greatest(1 + sum((n - 1) * step for n, step in zip(x.shape, steps, strict=True)), 0)
    held = arrange.flatten(_addresses(op, x.shape, steps, 1))
    numbers = builder.full([span + 2], -1, torch.int64)
    numbers = combine.scatter(numbers, {0: held}, 0, builder.iota(held.shape), combine.REPLACE)
    wanted = take(numbers, 0, places + 1)
    builder.require(combine.reduce(wanted >= 0, combine.MINIMUM), message)
    return take(arrange.flatten(x), 0, wanted)


@rule("as_strided_scatter")
def _as_strided_scatter(op: Op, x: Tensor, part: Tensor, *view: Any) -> Tensor:
    """The same view of the elements' numbers says where the new ones go."""
    numbers = reshape(op.builder.iota([math.prod(x.shape)]), x.shape)
    places = {0: _as_strided(op, numbers, *view)}
    return combine.scatter(arrange.flatten(x), places, 0, part, combine.REPLACE)


def _diagonal_places(x: Tensor, length: Size, offset: int, *pair: int) -> dict[int, Tensor]:
    steps = x.builder.iota([length])
    return {axis(x, pair[0]): steps + max(-offset, 0), axis(x, pair[1]): steps + max(offset, 0)}


@rule("diagonal")
def _diagonal(op: Op, x: Tensor, offset: int, *pair: int) -> Tensor:
    return arrange.gather(x, _diagonal_places(x, op.shape[-1], offset, *pair), x.rank - 2)


@rule("diagonal_scatter")
def _diagonal_scatter(op: Op, x: Tensor, part: Tensor, offset: int, *pair: int) -> Tensor:
    places = _diagonal_places(x, part.shape[-1], offset, *pair)
    return combine.scatter(x, places, x.rank - 2, part, combine.REPLACE)


def _above_diagonal(x: Tensor) -> Tensor:
    return x.builder.iota(x.shape[-2:], 1) - x.builder.iota(x.shape[-2:], 0)


@rule("tril")
def lower_triangle(op: Op, x: Tensor, diagonal: Size) -> Tensor:
    return (_above_diagonal(x) <= diagonal).select(x, 0)


@rule("triu")
def upper_triangle(op: Op, x: Tensor, diagonal: Size) -> Tensor:
    return (_above_diagonal(x) >= diagonal).select(x, 0)


@rule("view_as_real")
def as_pairs(op: Op | None, x: Tensor) -> Tensor:
    return arrange.stack([x.apply(part, x.dtype.to_real()) for part in ("real", "imag")], x.rank)


@rule("view_as_complex")
def from_pairs(op: Op | None, x: Tensor) -> Tensor:
    parts = (arrange.pick(x, x.rank - 1, part) for part in (0, 1))
    return elementwise("complex", *parts, dtype=x.dtype.to_complex())


@rule("view.dtype")
def _reinterpret(op: Op, x: Tensor, dtype: torch.dtype) -> Tensor:
    x = as_pairs(op, x) if x.dtype.is_complex else x
    x = x.to(torch.uint8) if x.dtype == torch.bool else x
    plain = torch.uint8 if dtype == torch.bool else dtype.to_real()
    shape = (*op.shape, 2) if dtype.is_complex else op.shape

    # The narrower type has one more dimension, for the pieces of an element of the wider.
    if plain.itemsize < x.dtype.itemsize:
        pieces = (*x.shape, x.dtype.itemsize // plain.itemsize)
        bits = reshape(op.builder.op("bitcast_convert", [x], (pieces, plain)), shape)
    else:
        ratio = plain.itemsize // x.dtype.itemsize
        pieces = (*shape, ratio) if ratio > 1 else shape
        bits = op.builder.op("bitcast_convert", [reshape(x, pieces)], (shape, plain))
    return from_pairs(op, bits) if dtype.is_complex else bits
