"""Random numbers. All are made from StableHLO's uniform and normal ones."""

import math
from typing import Any

import sympy
import torch

from tegula._torch import arrange, combine
from tegula._torch.builder import Operand, Tensor, broadcast_together, elementwise
from tegula._torch.combine import MAXIMUM, MINIMUM, SUM, reduce, spread
from tegula._torch.rules.reductions import search
from tegula._torch.rules.table import Op, rule
from tegula._torch.spelling import Shape, Size, UnsupportedError

NO_GENERATOR = "a torch.Generator is not supported; leave it out, and use torch.manual_seed"


def _draw(distribution: str, first: Tensor, second: Operand, shape: Shape) -> Tensor:
    """The two are the ends of a range, or a mean and a deviation."""
    builder, kind = first.builder, f"#stablehlo<rng_distribution {distribution}>"
    operands = [first, builder.tensor(second, first.dtype), builder.vector(shape)]
    results = [(shape, first.dtype)]
    return builder.ops("rng", operands, results, is_pure=False, rng_distribution=kind)[0]


def _standard(distribution: str, op: Op, shape: Shape) -> Tensor:
    """In float64, so that an event is not lost for being rare."""
    return _draw(distribution, op.builder.tensor(0, torch.float64), 1, shape)


def _require_no_generator(generator: Any) -> None:
    if generator is not None:
        raise UnsupportedError(NO_GENERATOR)


def _result(op: Op, distribution: str, first: Operand, second: Operand, generator: Any) -> Tensor:
    _require_no_generator(generator)
    start = op.builder.tensor(first, op.dtype.to_real())
    if not op.dtype.is_complex:
        return _draw(distribution, start, second, op.shape)
    second = second * math.sqrt(0.5) if distribution == "NORMAL" else second
    parts = [_draw(distribution, start, second, op.shape) for _ in range(2)]
    return elementwise("complex", *parts, dtype=op.dtype)


@rule("rand rand.generator rand_like.*")
def _fractions(op: Op, _: Any, generator: Any = None) -> Tensor:
    return _result(op, "UNIFORM", 0, 1, generator)


@rule("randn randn.generator randn_like.*")
def _standard_normal(op: Op, _: Any, generator: Any = None) -> Tensor:
    return _result(op, "NORMAL", 0, 1, generator)


@rule("uniform")
def _uniform(op: Op, _: Tensor, low: float, high: float, generator: Any) -> Tensor:
    return _result(op, "UNIFORM", low, high, generator)


@rule("normal_functional")
def _normal(op: Op, _: Tensor, mean: float, deviation: float, generator: Any) -> Tensor:
    return _result(op, "NORMAL", mean, deviation, generator)


@rule("normal.*")
def _normal_each(op: Op, mean: Operand, deviation: Operand, *_: Any, generator: Any) -> Tensor:
    deviation = op.builder.tensor(deviation, op.dtype.to_real())
    op.builder.require(reduce(deviation >= 0, MINIMUM), "a deviation is negative or NaN")
    noise = op.working(_result(op, "NORMAL", 0, 1, generator))
    return noise * op.working(deviation) + op.working(mean)


def _integers(op: Op, *bounds: Operand, generator: Any = None) -> Tensor:
    """A single bound is the upper one."""
    _require_no_generator(generator)
    low, high = (op.builder.tensor(bound, torch.int64) for bound in (0, *bounds)[-2:])
    op.builder.require(low < high, "there is no integer from {0} up to {1}", low, high)
    return _draw("UNIFORM", low, high, op.shape)


rule("randint.*")(lambda op, *arguments, **named: _integers(op, *arguments[:-1], **named))
rule("randint_like.* random.to")(lambda op, _, *bounds, **named: _integers(op, *bounds, **named))


@rule("random random.from")
def _any_integers(
    op: Op, _: Tensor, low: int = 0, high: int | None = None, generator: Any = None
) -> Tensor:
    """By default they reach as far as the type holds every integer."""
    if high is None and op.dtype.is_floating_point:
        high = int(2 / torch.finfo(op.dtype).eps) + 1
    elif high is None:
        high = min(int(combine.highest(op.dtype).real) + 1, 2**63 - 1)
    return _integers(op, low, high, generator=generator)


@rule("randperm.*")
def _permutation(op: Op, _: Size, generator: Any = None) -> Tensor:
    _require_no_generator(generator)
    return combine.sort(_standard("UNIFORM", op, op.shape), 0)[1]


def _probabilities(op: Op, given: Operand) -> Tensor:
    chances = op.builder.tensor(given, torch.float64)
    is_valid = reduce((chances >= 0) & (chances <= 1), MINIMUM)
    op.builder.require(is_valid, "a probability is not between 0 and 1")
    return chances


@rule("bernoulli bernoulli.p bernoulli.Tensor")
def _bernoulli(op: Op, *arguments: Operand, generator: Any) -> Tensor:
    _require_no_generator(generator)
    return _standard("UNIFORM", op, op.shape) < _probabilities(op, arguments[-1])


@rule("multinomial")
def _choose(op: Op, weights: Tensor, count: Size, replaces: bool, generator: Any) -> Tensor:
    _require_no_generator(generator)
    builder, weights, last = op.builder, weights.to(torch.float64), weights.rank - 1
    is_valid = reduce((weights >= 0) & (weights < math.inf), MINIMUM)
    builder.require(is_valid, "a probability is negative, infinite or NaN")
    largest = reduce(weights, MAXIMUM, [last])
    builder.require(reduce(largest > 0, MINIMUM), "the probabilities of a row are all zero")

    size = weights.shape[last]
    if replaces or count == 1:
        ends = combine.scan(weights, SUM, last)
        places = _standard("UNIFORM", op, op.shape) * arrange.narrow(ends, last, size - 1, 1)
        return search(op, ends, places, out_int32=False, right=True).at_most(size - 1)

    # Each waits an exponential time at the rate of its weight, and they are taken as they arrive.
    builder.require(
        sympy.Le(count, size), "cannot take {0} of {1} without replacement", count, size
    )
    times = -(-_standard("UNIFORM", op, weights.shape)).apply("log_plus_one") / weights
    return combine.first_sorted(times, last, count, descending=False)[1]


def _gamma(op: Op, shapes: Tensor) -> Tensor:
    """For shapes of at least 1, by Marsaglia and Tsang's rejection of cubed normal numbers."""
    centre = shapes - 1 / 3

    def propose(values: Tensor, is_open: Tensor) -> list[Tensor]:
        normal, chance = (_standard(kind, op, shapes.shape) for kind in ("NORMAL", "UNIFORM"))
        root = 1 + normal * (centre * 9).apply("rsqrt")
        cube = root * root * root
        bound = normal * normal / 2 + centre * (1 - cube + cube.apply("log"))
        is_rejected = (root <= 0) | (chance.apply("log") > bound)
        return [is_open.select(centre * cube, values), is_open & is_rejected]

    initial = [shapes, shapes < math.inf]
    return combine.loop(initial, lambda _, is_open: [reduce(is_open, MAXIMUM)], propose)[0]


def _log_gamma(op: Op, shapes: Tensor) -> Tensor:
    """For any shapes. A small one gives numbers that only their logarithm can tell from 0."""
    shapes = shapes.to(torch.float64)
    shrinking = (-_standard("UNIFORM", op, shapes.shape)).apply("log_plus_one") / shapes
    return _gamma(op, shapes + 1).apply("log") + shrinking


@rule("_standard_gamma")
def _standard_gamma(op: Op, shapes: Tensor, generator: Any) -> Tensor:
    _require_no_generator(generator)
    return _log_gamma(op, shapes).apply("exponential").at_least(torch.finfo(op.dtype).tiny)


@rule("_sample_dirichlet")
def _dirichlet(op: Op, shapes: Tensor, generator: Any) -> Tensor:
    """As in PyTorch, no share is 0 or 1."""
    _require_no_generator(generator)
    logarithms, last, limits = _log_gamma(op, shapes), [shapes.rank - 1], torch.finfo(op.dtype)
    parts = (logarithms - spread(reduce(logarithms, MAXIMUM, last), last, shapes)).apply(
        "exponential"
    )
    shares = parts / spread(reduce(parts, SUM, last), last, shapes)
    return shares.at_least(limits.tiny).at_most(1 - limits.eps / 2)


def _successes(op: Op, trials: Tensor, chances: Tensor) -> Tensor:
    """How many of some uniform numbers are below a chance. Drawing their median settles half."""

    def halve(count: Tensor, trials: Tensor, chances: Tensor) -> list[Tensor]:
        rank = ((trials + 1) / 2).apply("floor")
        lower, upper = _gamma(op, rank.at_least(1)), _gamma(op, trials + 1 - rank)
        median = lower / (lower + upper)
        is_below = median < chances
        return [
            is_below.select(count + rank, count),
            is_below.select(trials - rank, (rank - 1).at_least(0)),
            is_below.select((chances - median) / (1 - median), chances / median),
        ]

    initial = broadcast_together([op.builder.tensor(0, torch.float64), trials, chances])
    return combine.loop(initial, lambda _, trials, __: [reduce(trials > 0, MAXIMUM)], halve)[0]


def _amounts(op: Op, given: Tensor, noun: str) -> Tensor:
    amounts = given.to(torch.float64)
    is_valid = reduce((amounts >= 0) & (amounts < math.inf), MINIMUM)
    op.builder.require(is_valid, f"a {noun} is negative, infinite or NaN")
    return amounts


@rule("binomial")
def _binomial(op: Op, trials: Tensor, chances: Tensor, generator: Any) -> Tensor:
    _require_no_generator(generator)
    return _successes(op, _amounts(op, trials, "count").apply("floor"), _probabilities(op, chances))


@rule("poisson")
def _poisson(op: Op, rates: Tensor, generator: Any) -> Tensor:
    """The arrivals in a span of time. They are drawn many at once, until one comes too late. Those
    before it in its batch are spread evenly."""
    _require_no_generator(generator)

    def advance(count: Tensor, span: Tensor, wait: Tensor) -> list[Tensor]:
        is_open = wait < span
        count = is_open.select(count + span.apply("floor") + 1, count)
        span = is_open.select(span - wait, span)
        return [count, span, is_open.select(_gamma(op, span.apply("floor") + 1), wait)]

    span = _amounts(op, rates, "rate")
    initial = [span * 0, span, _gamma(op, span.apply("floor") + 1)]
    count, span, wait = combine.loop(
        initial, lambda _, span, wait: [reduce(wait < span, MAXIMUM)], advance
    )
    return count + _successes(op, span.apply("floor"), span / wait)
