"""Ops that turn the values of tensors into sizes and scalars, and checks of such values."""

import math
from typing import Any

import torch

from tegula._torch import arrange, combine
from tegula._torch.builder import Operand, Tensor, broadcast_together
from tegula._torch.combine import MAXIMUM, MINIMUM, REPLACE, SUM, reduce
from tegula._torch.rules.table import Op, axis, rule
from tegula._torch.spelling import Size, UnsupportedError


def _true_numbers(mask: Tensor, count: Size | None = None) -> Tensor:
    """The row-major numbers of the elements that are not zero, cut or padded with -1 to `count`."""
    builder, chosen = mask.builder, arrange.flatten(mask.to(torch.bool))
    if count is None:
        count = builder.sizes.measured(reduce(chosen.to(torch.int64), SUM))
    places = chosen.select(combine.scan(chosen.to(torch.int64), SUM, 0) - 1, -1)
    numbers = builder.full([count], -1, torch.int64)
    return combine.scatter(numbers, {0: places}, 0, builder.iota(chosen.shape), REPLACE)


def _places_of(numbers: Tensor, mask: Tensor) -> list[Tensor]:
    steps = [math.prod(mask.shape[dimension + 1 :]) for dimension in range(mask.rank)]
    return [numbers / step % size for step, size in zip(steps, mask.shape, strict=True)]


def true_places(mask: Tensor) -> list[Tensor]:
    """For each dimension, where the elements that are not zero lie in it."""
    return _places_of(_true_numbers(mask), mask)


@rule("nonzero")
def _nonzero(op: Op, x: Tensor) -> Tensor:
    if x.rank == 0:
        return op.builder.full((*_true_numbers(x).shape, 0), 0, torch.int64)
    return arrange.stack(true_places(x), 1)


@rule("nonzero_static")
def _first_nonzero(op: Op, x: Tensor, size: Size, fill_value: int) -> Tensor:
    if x.rank == 0:
        return op.builder.full((size, 0), 0, torch.int64)
    numbers = _true_numbers(x, size)
    places = [(numbers >= 0).select(at, fill_value) for at in _places_of(numbers, x)]
    return arrange.stack(places, 1)


@rule("masked_select")
def _masked_select(op: Op, x: Tensor, mask: Tensor) -> Tensor:
    x, mask = broadcast_together([x, mask])
    return arrange.take(arrange.flatten(x), 0, _true_numbers(mask))


@rule("repeat_interleave.Tensor")
def _repeated_indices(op: Op, counts: Tensor, output_size: Size | None) -> Tensor:
    builder, counts = op.builder, arrange.flatten(counts).to(torch.int64)
    builder.require(reduce(counts >= 0, MINIMUM), "a count is negative")
    indices = builder.full([builder.sizes.measured(reduce(counts, SUM))], 0, torch.int64)
    ends, one = {0: combine.scan(counts, SUM, 0)}, builder.tensor(1, torch.int64)
    return combine.scan(combine.scatter(indices, ends, 0, one, SUM), SUM, 0)


@rule("bincount")
def _count(op: Op, x: Tensor, weights: Tensor | None, least: Size) -> Tensor:
    if weights is not None or op.dtype != torch.int64:
        raise UnsupportedError("PyTorch traces its type right only for int64 and no weights")
    builder, x = op.builder, x.to(torch.int64)
    builder.require(reduce(x >= 0, MINIMUM), "an element is negative")
    size = builder.sizes.measured((reduce(x, MAXIMUM).at_least(-1) + 1).at_least(least))
    return combine.scatter(builder.full([size], 0, op.dtype), {0: x}, 0, op.exact(1), SUM)


def _rows_of(x: Tensor) -> Tensor:
    return arrange.reshape(x, [x.shape[0], math.prod(x.shape[1:])])


def _runs(x: Tensor) -> list[Tensor]:
    """Of the runs of equal rows: their values, each row's run, and their lengths."""
    places, rows = x.builder.iota(x.shape[:1]), _rows_of(x)
    is_first = places.equals(0) | reduce(
        rows.differs(arrange.take(rows, 0, places - 1)), MAXIMUM, [1]
    )
    firsts, runs = _true_numbers(is_first), combine.scan(is_first.to(torch.int64), SUM, 0) - 1
    zeros, one = (x.builder.full(*each, torch.int64) for each in [(firsts.shape, 0), ((), 1)])
    return [arrange.take(x, 0, firsts), runs, combine.scatter(zeros, {0: runs}, 0, one, SUM)]


def _order_of_rows(x: Tensor) -> Tensor:
    """As words are ordered: by a stable sort for each column, from the last to the first."""
    if x.rank == 1:
        return combine.sort(x, 0)[1]
    rows = _rows_of(x)

    def by_column(column: Tensor, order: Tensor) -> list[Tensor]:
        keys = arrange.gather(rows, {0: order, 1: column}, 0)
        return [column - 1, arrange.take(order, 0, combine.sort(keys, 0)[1])]

    initial = [x.builder.tensor(rows.shape[1] - 1, torch.int64), x.builder.iota(x.shape[:1])]
    return combine.loop(initial, lambda column, _: [column >= 0], by_column)[1]


@rule("tegula::unique")
def _distinct(op: Op, x: Tensor, dimension: int | None, sorts: bool) -> list[Tensor]:
    """Without a dimension, of all elements. Unless it sorts, only neighbours are merged."""
    x, dimension = (arrange.flatten(x), 0) if dimension is None else (x, axis(x, dimension))
    x = arrange.move(x, [dimension], 0)
    if sorts:
        order = _order_of_rows(x)
        values, runs, lengths = _runs(arrange.take(x, 0, order))
        runs = combine.scatter(runs, {0: order}, 0, runs, REPLACE)
    else:
        values, runs, lengths = _runs(x)
    return [arrange.move(values, [0], dimension), runs, lengths]


def _if_wanted(op: Op, results: list[Tensor], *wanted: bool) -> list[Tensor | None]:
    traced = zip(op.results[1:], wanted, strict=True)
    if any(keep and result.dtype != torch.int64 for result, keep in traced):
        raise UnsupportedError("PyTorch has traced the inverse or the counts with the wrong type")
    return [x if keep else None for x, keep in zip(results, [True, *wanted], strict=True)]


@rule("unique_consecutive")
def _unique_runs(
    op: Op, x: Tensor, inverse: bool, counts: bool, dimension: int | None
) -> list[Tensor | None]:
    return _if_wanted(op, _distinct(op, x, dimension, sorts=False), inverse, counts)


@rule("_unique2")
def _unique(op: Op, x: Tensor, _: bool, inverse: bool, counts: bool) -> list[Tensor | None]:
    return _if_wanted(op, _distinct(op, x, None, sorts=True), inverse, counts)


@rule("unique_dim")
def _unique_along(
    op: Op, x: Tensor, dimension: int, _: bool, inverse: bool, counts: bool
) -> list[Tensor | None]:
    return _if_wanted(op, _distinct(op, x, dimension, sorts=True), inverse, counts)


@rule("_local_scalar_dense")
def _item(op: Op, x: Tensor) -> Tensor:
    return arrange.reshape(x, [])


@rule("_assert_scalar _assert_async _assert_async.msg")
def _assert(op: Op, condition: Operand, message: str = "an assertion failed") -> None:
    if isinstance(condition, Tensor):
        condition = arrange.reshape(condition, [])
    op.builder.require(condition, message.partition(" on node ")[0])


@rule("sym_constrain_range sym_constrain_range_for_size")
def _assert_range(op: Op, size: Size, min: int | None, max: int | None) -> None:
    value = op.builder.tensor(size, torch.int64)
    if min is not None:
        op.builder.require(value >= min, f"expected at least {min}, got {{0}}", value)
    if max is not None:
        op.builder.require(value <= max, f"expected at most {max}, got {{0}}", value)


@rule("_assert_tensor_metadata")
def _assert_metadata(op: Op, *_: Any) -> None:
    """The types of a module's arguments are checked, and they decide all the others."""
