"""Ops on sequences whose lengths are values: segments, and alignments."""

import math

import torch

from tegula._torch import arrange, combine
from tegula._torch.builder import Operand, Tensor
from tegula._torch.combine import MAXIMUM, MINIMUM, PRODUCT, SUM, reduce
from tegula._torch.rules.reductions import log_add_exp, search
from tegula._torch.rules.table import Op, rule

_COMBINERS = {"sum": SUM, "mean": SUM, "prod": PRODUCT, "max": MAXIMUM, "min": MINIMUM}


@rule("segment_reduce")
def _reduce_segments(
    op: Op,
    x: Tensor,
    how: str,
    lengths: Tensor | None,
    offsets: Tensor | None,
    unsafe: bool,
    initial: "Operand | None",
    axis: int,
    indices: None,
) -> Tensor:
    """The dimensions before that of the segments have segments of their own."""
    builder, x, dimension = op.builder, op.working(x), axis % x.rank
    size, count = x.shape[dimension], op.shape[dimension]
    if offsets is None:
        assert lengths is not None
        offsets = arrange.pad(combine.scan(lengths.to(torch.int64), SUM, dimension), [(1, 0)], 0)
    starts, ends = (arrange.narrow(offsets.to(torch.int64), dimension, at, count) for at in (0, 1))
    is_valid = reduce((starts >= 0) & (starts <= ends) & (ends <= size), MINIMUM)
    builder.require(is_valid, "a segment does not lie in the data")

    numbers = builder.iota(x.shape[: dimension + 1], dimension)
    segments = {dimension: search(op, offsets, numbers, out_int32=False, right=True) - 1}
    combiner = _COMBINERS[how]
    first = combiner.start(x) if initial is None else op.working(initial)
    result = combine.scatter(first.broadcast(op.shape), segments, 0, x, combiner, range(dimension))
    if how != "mean":
        return result
    divisors = op.working(ends - starts).broadcast(op.shape, range(dimension + 1))
    return result / (divisors if initial is None else divisors.at_least(1))


@rule("tegula::ctc")
def _align(op: Op, scores: Tensor, may_skip: Tensor, lengths: Tensor, ends: Tensor) -> Tensor:
    """The logarithm of the probability of all paths that end in the state `ends` or the one before.

    `scores` is by time, sequence and state. A path stays, steps on, or skips a state if it may.
    """
    builder, scores = op.builder, op.working(scores)
    states = builder.iota(may_skip.shape, 1)

    def step(time: Tensor, totals: Tensor) -> list[Tensor]:
        stepped, skipped = (
            (states < by).select(
                -math.inf, arrange.take(totals, 1, builder.iota(states.shape[1:]) - by)
            )
            for by in (1, 2)
        )
        arrived = log_add_exp(log_add_exp(totals, stepped), may_skip.select(skipped, -math.inf))
        is_running = arrange.along(lengths > time, 0, totals)
        return [time + 1, is_running.select(arrived + arrange.take(scores, 0, time), totals)]

    initial = [builder.tensor(0, torch.int64), states.equals(0).select(op.working(0), -math.inf)]
    totals = combine.loop(initial, lambda time, _: [time < scores.shape[0]], step)[1]
    last, before = (arrange.gather(totals, {1: ends - back}, 0, [0]) for back in (0, 1))
    return (ends > 0).select(log_add_exp(last, before), last)
