"""Reductions, scans and sorts."""

import functools
import math
from collections.abc import Callable, Sequence

import torch

from tegula._torch import arrange, combine
from tegula._torch.builder import Operand, Tensor
from tegula._torch.combine import MAXIMUM, MINIMUM, PRODUCT, SUM, Combiner, reduce, spread, widen
from tegula._torch.rules.elementwise import promoted_type
from tegula._torch.rules.indexing import checked
from tegula._torch.rules.table import Op, axes, axis, rule
from tegula._torch.sizes import greatest
from tegula._torch.spelling import Size

Dimensions = int | Sequence[int] | None


def _accumulate(
    combiner: Combiner, op: Op, x: Tensor, dimensions: Dimensions = None, keepdim: bool = False
) -> Tensor:
    return reduce(widen(op.exact(x)), combiner, axes(x, dimensions))


rule("sum sum.dim_IntList")(functools.partial(_accumulate, SUM))
rule("prod prod.dim_int")(functools.partial(_accumulate, PRODUCT))


@rule("mean mean.dim")
def _mean(op: Op, x: Tensor, dimensions: Dimensions = None, keepdim: bool = False) -> Tensor:
    return combine.mean(op.working(x), axes(x, dimensions))


def _extreme(
    combiner: Combiner, op: Op, x: Tensor, dimensions: Dimensions = None, keepdim: bool = False
) -> Tensor:
    for dimension in axes(x, dimensions):
        if not isinstance(x.shape[dimension], int):
            size = op.builder.tensor(x.shape[dimension], torch.int64)
            op.builder.require(size > 0, "there is no extreme of an empty dimension")
    return reduce(x, combiner, axes(x, dimensions))


rule("amax max")(functools.partial(_extreme, MAXIMUM))
rule("amin min")(functools.partial(_extreme, MINIMUM))


def _quantify(
    combiner: Combiner, op: Op, x: Tensor, dimensions: Dimensions = None, keepdim: bool = False
) -> Tensor:
    """Only for these two does an empty list name no dimension."""
    return reduce(x.to(torch.bool), combiner, [] if dimensions == [] else axes(x, dimensions))


rule("any any.dim any.dims _is_any_true")(functools.partial(_quantify, MAXIMUM))
rule("all all.dim all.dims _is_all_true")(functools.partial(_quantify, MINIMUM))


def _extreme_and_place(
    combiner: Combiner, op: Op, x: Tensor, dimension: int | None, keepdim: bool
) -> list[Tensor]:
    """The first place of the extreme, or of a NaN."""
    if dimension is None or x.rank == 0:
        x, dimension = arrange.flatten(x), 0
    dimension = axis(x, dimension)
    extreme = _extreme(combiner, op, x, dimension)
    is_extreme = x.equals(spread(extreme, [dimension], x)) | x.is_nan()
    places = is_extreme.select(op.builder.iota(x.shape, dimension), x.shape[dimension])
    return [extreme, reduce(places, MINIMUM, [dimension])]


rule("max.dim")(functools.partial(_extreme_and_place, MAXIMUM))
rule("min.dim")(functools.partial(_extreme_and_place, MINIMUM))
rule("argmax")(lambda *arguments: _extreme_and_place(MAXIMUM, *arguments)[1])
rule("argmin")(lambda *arguments: _extreme_and_place(MINIMUM, *arguments)[1])


@rule("var_mean.correction")
def _variance_and_mean(
    op: Op, x: Tensor, dimensions: Dimensions, correction: float | None, keepdim: bool
) -> list[Tensor]:
    x, listed = widen(x), axes(x, dimensions)
    mean = combine.mean(x, listed)
    distance = x - spread(mean, listed, x)
    if x.dtype.is_complex:
        distance = distance.apply("abs", x.dtype.to_real())
    count = op.builder.tensor(math.prod(x.shape[each] for each in listed), distance.dtype)
    freedom = (count - (1 if correction is None else correction)).at_least(0)
    return [reduce(distance * distance, SUM, listed) / freedom, mean]


rule("var.correction")(lambda *arguments, **named: _variance_and_mean(*arguments, **named)[0])


def _lengths(op: Op, differences: Tensor, power: float) -> Tensor:
    gaps = differences.apply("abs")
    last = [gaps.rank - 1]
    if power == math.inf:
        return reduce(gaps, MAXIMUM, last).at_least(0)
    if power == 0:
        return reduce(op.exact(gaps.differs(0)), SUM, last)
    return reduce(gaps**power, SUM, last) ** (1 / power)


@rule("_cdist_forward")
def _distances(op: Op, x: Tensor, y: Tensor, power: float, mode: int | None) -> Tensor:
    return _lengths(op, arrange.unsqueeze(x, x.rank - 1) - arrange.unsqueeze(y, y.rank - 2), power)


@rule("_pdist_forward")
def _distances_within(op: Op, x: Tensor, power: float) -> Tensor:
    """Counted from the end, the pairs of a row with the later rows start at a triangular number."""
    back = -op.builder.iota(op.shape) + (op.shape[0] - 1)
    later = (((back * 8 + 1).to(torch.float64).apply("sqrt") - 1) / 2).to(torch.int64)
    rows = -later + (x.shape[0] - 2), later * (later + 1) / 2 - back + (x.shape[0] - 1)
    return _lengths(op, arrange.take(x, 0, rows[0]) - arrange.take(x, 0, rows[1]), power)


def _running(combiner: Combiner, op: Op, x: Tensor, dimension: int) -> Tensor:
    return combine.scan(widen(op.exact(x)), combiner, axis(x, dimension))


def log_add_exp(x: Tensor, y: Tensor) -> Tensor:
    distance = x.equals(y).select(0, (x - y).apply("abs"))
    return x.at_least(y) + (-distance).apply("exponential").apply("log_plus_one")


rule("cumsum")(functools.partial(_running, SUM))
rule("cumprod")(functools.partial(_running, PRODUCT))
rule("logcumsumexp")(functools.partial(_running, Combiner(log_add_exp, combine.lowest)))


def _running_extreme(combiner: Combiner, op: Op, x: Tensor, dimension: int) -> list[Tensor]:
    """Of equal elements the last counts."""
    x, dimension = x if x.rank else arrange.flatten(x), axis(x, dimension)
    extremes = combine.scan(x, combiner, dimension)
    places = (x.equals(extremes) | x.is_nan()).select(op.builder.iota(x.shape, dimension), 0)
    return [extremes, combine.scan(places, MAXIMUM, dimension)]


rule("cummax")(functools.partial(_running_extreme, MAXIMUM))
rule("cummin")(functools.partial(_running_extreme, MINIMUM))


@rule("sort sort.stable")
def _sort(
    op: Op, x: Tensor, dim: int, descending: bool, stable: bool | None = None
) -> list[Tensor]:
    return combine.sort(x, axis(x, dim), descending=descending)


@rule("topk")
def _top(op: Op, x: Tensor, count: Size, dimension: int, largest: bool, _: bool) -> list[Tensor]:
    x, dimension = x if x.rank else arrange.flatten(x), axis(x, dimension)
    return combine.first_sorted(x, dimension, count, descending=largest)


@rule("kthvalue")
def _kth(op: Op, x: Tensor, rank: Size, dimension: int, keepdim: bool) -> list[Tensor]:
    x, dimension = x if x.rank else arrange.flatten(x), axis(x, dimension)
    return [arrange.pick(each, dimension, rank - 1) for each in combine.sort(x, dimension)]


@rule("median.dim")
def _median(op: Op, x: Tensor, dimension: int, keepdim: bool = False) -> list[Tensor]:
    """The lower of two middle elements, or else the first NaN."""
    x, dimension = x if x.rank else arrange.flatten(x), axis(x, dimension)
    middle = _kth(op, x, (x.shape[dimension] + 1) // 2, dimension, keepdim)
    largest = _extreme_and_place(MAXIMUM, op, x, dimension, keepdim)
    return [largest[0].is_nan().select(*pair) for pair in zip(largest, middle, strict=True)]


@rule("nanmedian.dim")
def _median_of_numbers(op: Op, x: Tensor, dimension: int, keepdim: bool = False) -> list[Tensor]:
    x, dimension = x if x.rank else arrange.flatten(x), axis(x, dimension)
    count = reduce((~x.is_nan()).to(torch.int64), SUM, [dimension])
    middle = arrange.unsqueeze((count - 1) / 2, dimension)
    batch = arrange.others(x.rank, [dimension])
    ordered = combine.sort(x, dimension)
    return [arrange.gather(each, {dimension: middle}, 0, batch) for each in ordered]


def _median_of_all(median: Callable[..., list[Tensor]], op: Op, x: Tensor) -> Tensor:
    """Of no elements it is NaN."""
    x, count = arrange.flatten(x), math.prod(x.shape)
    filler = math.nan if x.dtype.is_floating_point else combine.lowest(x.dtype)
    if not isinstance(count, int) or count == 0:
        x = arrange.pad(x, [(0, greatest(1 - count, 0))], filler)
    return median(op, x, 0)[0]


rule("median")(functools.partial(_median_of_all, _median))
rule("nanmedian")(functools.partial(_median_of_all, _median_of_numbers))


@rule("mode")
def _most_common(op: Op, x: Tensor, dimension: int, keepdim: bool) -> list[Tensor]:
    """The least of the most common elements, and its last place."""
    x, dimension = x if x.rank else arrange.flatten(x), axis(x, dimension)
    ordered, steps = combine.sort(x, dimension), op.builder.iota(x.shape, dimension)
    earlier = arrange.take(ordered[0], dimension, op.builder.iota([x.shape[dimension]]) - 1)
    starts = combine.scan(ordered[0].differs(earlier).select(steps, 0), MAXIMUM, dimension)
    end = _extreme_and_place(MAXIMUM, op, steps - starts, dimension, keepdim)[1]
    places, batch = (
        {dimension: arrange.unsqueeze(end, dimension)},
        arrange.others(x.rank, [dimension]),
    )
    return [arrange.gather(each, places, 0, batch) for each in ordered]


@rule("searchsorted.Tensor searchsorted.Scalar")
def search(
    op: Op,
    sequences: Tensor,
    wanted: Operand,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """A binary search for all the wanted values at once, which finds one bit of each a step."""
    dtype, last = promoted_type([sequences, wanted]), sequences.rank - 1
    values, size = op.builder.tensor(wanted, dtype), sequences.shape[last]

    if sorter is not None:
        sorter = checked(sorter, size)

    def read(x: Tensor, places: Tensor) -> Tensor:
        return arrange.gather(x, {last: places}, 0, range(last))

    def step(count: Tensor, bit: Tensor) -> list[Tensor]:
        place = count + (bit - 1)
        found = read(sequences, place if sorter is None else read(sorter, place)).to(dtype)
        is_after = ~(found > values) if right or side == "right" else ~(found >= values)
        return [(is_after & (place < size)).select(count + bit, count), bit / 2]

    highest = 1 << (size if isinstance(size, int) else 2**31 - 1).bit_length() >> 1
    zeros = op.builder.full(values.shape, 0, torch.int64)
    initial = [zeros, op.builder.tensor(highest, torch.int64)]
    return combine.loop(initial, lambda _, bit: [bit > 0], step)[0]


@rule("bucketize.Tensor bucketize.Scalar")
def _bucketize(op: Op, x: Operand, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    return search(op, boundaries, x, out_int32, right)
