"""Ops that read or write at indices. As in PyTorch, an index out of range fails the call."""

import functools
from collections.abc import Sequence
from typing import Any

import sympy
import torch

from tegula._torch import arrange, combine
from tegula._torch.arrange import narrow, others, reshape, take
from tegula._torch.builder import Operand, Tensor, common_shape
from tegula._torch.combine import MAXIMUM, MINIMUM, PRODUCT, REPLACE, SUM, Combiner, reduce
from tegula._torch.rules.data_dependent import true_places
from tegula._torch.rules.table import Op, axis, rule
from tegula._torch.spelling import Size, UnsupportedError

_NONE = -(2**63)


def checked(indices: Tensor, size: Size, *, may_be_negative: bool = False) -> Tensor:
    """Negative indices, if they are allowed, come back counted from the start."""
    indices = indices.to(torch.int64)
    places = (indices < 0).select(indices + size, indices) if may_be_negative else indices
    is_inside = (places >= 0) & (places < size)
    strays = is_inside.select(_NONE, indices.at_least(_NONE + 1))
    # Without a reduction, the host checks a single index by itself.
    stays_on_host = indices.builder.late_checks is not None and set(indices.shape) <= {1}
    stray = reshape(strays, []) if stays_on_host else reduce(strays, MAXIMUM)
    message = "index {0} is out of range for a size of {1}"
    indices.builder.require_by_the_end(stray <= _NONE, message, stray, size)
    return places


def _at_least_vector(x: Tensor) -> Tensor:
    return x if x.rank else reshape(x, [1])


@rule("embedding")
def _embedding(op: Op, table: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return take(table, 0, checked(indices, table.shape[0]))


@rule("one_hot")
def _one_hot(op: Op, classes: Tensor, count: Size) -> Tensor:
    if count == -1:
        raise UnsupportedError("give it the number of classes")
    places = arrange.unsqueeze(checked(classes, count), classes.rank)
    return places.equals(op.builder.iota([count]))


@rule("index_select")
def _index_select(op: Op, x: Tensor, dimension: int, indices: Tensor) -> Tensor:
    x, dimension = _at_least_vector(x), axis(x, dimension)
    return take(x, dimension, checked(indices, x.shape[dimension]))


@rule("take")
def _take(op: Op, x: Tensor, indices: Tensor) -> Tensor:
    x = arrange.flatten(x)
    return take(x, 0, checked(indices, x.shape[0], may_be_negative=True))


@rule("put")
def _put(op: Op, x: Tensor, indices: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    x, indices, values = map(arrange.flatten, (x, indices, values))
    places = {0: checked(indices, x.shape[0], may_be_negative=True)}
    return combine.scatter(x, places, 0, values, SUM if accumulate else REPLACE)


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _places(
    x: Tensor, indices: Sequence[Tensor | None], *, are_trusted: bool = False
) -> tuple[dict[int, Tensor], int]:
    """NumPy's advanced indexing: the index of each dimension, and where their shape goes."""
    places: dict[int, Tensor] = {}
    dimension = 0
    for index in indices:
        size = x.shape[dimension]
        if index is not None and _is_mask(index):
            places.update(enumerate(true_places(index), dimension))
            dimension += index.rank - 1
        elif index is not None and are_trusted:
            places[dimension] = (index < 0).select(index + size, index)
        elif index is not None:
            is_read = 0 not in common_shape([i.shape for i in indices if i and not _is_mask(i)])
            places[dimension] = checked(index, size, may_be_negative=True) if is_read else index
        dimension += 1
    are_adjacent = max(places) - min(places) < len(places)
    return places, min(places) if are_adjacent else 0


@rule("index.Tensor")
def _index(op: Op, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return arrange.gather(x, *_places(x, indices))


@rule("_unsafe_index.Tensor")
def _unsafe_index(op: Op, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return arrange.gather(x, *_places(x, indices, are_trusted=True))


@rule("index_put _unsafe_index_put")
def _index_put(
    op: Op, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    given = [(dimension, index) for dimension, index in enumerate(indices) if index is not None]
    while values.rank and values.shape[0] == 1:
        values = reshape(values, values.shape[1:])

    # Where one mask chooses the places and all get the same values, nothing needs counting.
    dimension, mask = given[0]
    if len(given) == 1 and _is_mask(mask) and values.rank <= x.rank - dimension - mask.rank:
        mask = mask.to(torch.bool).broadcast(x.shape, range(dimension, dimension + mask.rank))
        return mask.select(x + op.exact(values) if accumulate else op.exact(values), x)
    return combine.scatter(x, *_places(x, indices), values, SUM if accumulate else REPLACE)


def _cut_to(x: Tensor, like: Tensor, dimensions: Sequence[int]) -> Tensor:
    for dimension in dimensions:
        x = narrow(x, dimension, 0, like.shape[dimension])
    return x


@rule("gather")
def _gather(op: Op, x: Tensor, dimension: int, indices: Tensor, sparse_grad: bool) -> Tensor:
    if 0 in op.shape:
        return op.builder.full(op.shape, 0, op.dtype)
    x, indices, dimension = _at_least_vector(x), _at_least_vector(indices), axis(x, dimension)
    batch = others(x.rank, [dimension])
    places = {dimension: checked(indices, x.shape[dimension])}
    return arrange.gather(_cut_to(x, indices, batch), places, 0, batch)


def _scatter_along(
    x: Tensor, dimension: int, indices: Tensor, source: Operand, combiner: Combiner
) -> Tensor:
    if 0 in indices.shape:
        return x
    x, indices, dimension = _at_least_vector(x), _at_least_vector(indices), axis(x, dimension)
    updates = x.builder.tensor(source, x.dtype)
    updates = _cut_to(updates, indices, range(updates.rank))

    rest = others(x.rank, [dimension])
    batch = [each for each in rest if indices.shape[each] == x.shape[each]]
    places = {dimension: checked(indices, x.shape[dimension])}
    for each in sorted(set(rest) - set(batch)):
        x.builder.require(sympy.Le(indices.shape[each], x.shape[each]), "too many indices")
        places[each] = x.builder.iota(indices.shape, each)
    return combine.scatter(x, places, 0, updates, combiner, batch)


_COMBINERS = {
    None: REPLACE,
    "add": SUM,
    "sum": SUM,
    "mean": SUM,
    "multiply": PRODUCT,
    "prod": PRODUCT,
    "amax": MAXIMUM,
    "amin": MINIMUM,
}


@rule("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def _scatter(
    op: Op, x: Tensor, dimension: int, indices: Tensor, source: Operand, reduce: str | None = None
) -> Tensor:
    source = source if isinstance(source, Tensor) else op.fitting(source)
    return _scatter_along(op.working(x), dimension, indices, source, _COMBINERS[reduce])


rule("scatter_add")(functools.partial(_scatter, reduce="add"))


@rule("scatter_reduce.two")
def _scatter_reduce(
    op: Op, x: Tensor, dimension: int, indices: Tensor, source: Tensor, how: str, include_self: bool
) -> Tensor:
    x, combiner = op.working(x), _COMBINERS[how]
    if not include_self:
        x = _scatter_along(x, dimension, indices, combiner.start(x), REPLACE)
    x = _scatter_along(x, dimension, indices, source, combiner)
    if how != "mean":
        return x
    counts = op.builder.full(x.shape, int(include_self), torch.int64)
    counts = _scatter_along(counts, dimension, indices, 1, SUM).at_least(1).to(x.dtype)
    return x / counts if x.dtype.is_floating_point else x.floor_divide(counts)


@rule("index_reduce")
def _index_reduce(
    op: Op, x: Tensor, dimension: int, indices: Tensor, source: Tensor, how: str, include_self: bool
) -> Tensor:
    source, dimension = _at_least_vector(source), axis(x, dimension)
    indices = arrange.along(arrange.flatten(indices), dimension, source)
    return _scatter_reduce(op, x, dimension, indices, source, how, include_self)


@rule("masked_scatter")
def _masked_scatter(op: Op, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    chosen, source = arrange.flatten(mask.broadcast(op.shape)), arrange.flatten(source)
    count, size = reduce(chosen.to(torch.int64), SUM), source.shape[0]
    op.builder.require(count <= size, "{0} elements are needed, got {1}", count, size)
    values = take(source, 0, combine.scan(chosen.to(torch.int64), SUM, 0) - 1)
    return mask.select(reshape(values, op.shape), x)


def _check_offsets(offsets: Tensor) -> None:
    numbers = offsets.builder.iota(offsets.shape)
    is_in_order = numbers.equals(0).select(
        offsets.equals(0), offsets >= take(offsets, 0, numbers - 1)
    )
    offsets.builder.require(reduce(is_in_order, MINIMUM), "the offsets must rise from 0")


@rule("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    op: Op,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scales_gradients: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    has_last_offset: bool,
    padding_index: int,
) -> list[Tensor | None]:
    if mode not in range(3):
        raise UnsupportedError(f"unknown mode {mode}")
    builder, combiner = op.builder, (SUM, SUM, MAXIMUM)[mode]
    rows = op.working(take(table, 0, checked(indices, table.shape[0])))
    if weights is not None:
        rows *= arrange.along(op.working(weights), 0, rows)

    # An index's bag is the last that starts at or before it. Padding goes in no bag.
    one, starts = builder.tensor(1, torch.int64), builder.full(indices.shape, 0, torch.int64)
    _check_offsets(checked(offsets, indices.shape[0] + 1))
    if has_last_offset and (mode != 0 or padding_index >= 0 or op.dtype == torch.float64):
        # Only PyTorch's kernel for plain sums leaves out the indices after it.
        is_whole = reduce(offsets.to(torch.int64), MAXIMUM).equals(indices.shape[0])
        builder.require(is_whole, "the last offset must be the number of indices")
    bags = combine.scan(combine.scatter(starts, {0: offsets}, 0, one, SUM), SUM, 0) - 1
    places = {0: indices.equals(padding_index).select(-1, bags)}

    counts = combine.scatter(builder.full(op.shape[:1], 0, torch.int64), places, 0, one, SUM)
    result = combine.scatter(combiner.start(rows).broadcast(op.shape), places, 0, rows, combiner)
    counts = arrange.along(op.working(counts), 0, result)
    return [counts.equals(0).select(0, result / counts if mode == 1 else result), None, None, None]
