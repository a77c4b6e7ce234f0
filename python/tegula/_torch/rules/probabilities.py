"""The tails of the normal and gamma distributions, computed in float64."""

import math

import mpmath
import torch

from tegula._torch import combine
from tegula._torch.builder import Tensor, broadcast_together
from tegula._torch.combine import MAXIMUM, reduce
from tegula._torch.rules.fitting import Fit
from tegula._torch.rules.table import Op, rule

_FAR = 4.0
_ERFC_FAR = Fit(lambda t: mpmath.erfc(1 / t) * mpmath.exp(1 / t**2) / t, 1 / _FAR)
_EPSILON = 2.0**-52


def _scaled_erfc(x: Tensor, dtype: torch.dtype) -> Tensor:
    near = (x * x).apply("exponential") * x.apply("chlo.erfc")
    return (x < _FAR).select(near, _ERFC_FAR.at(1 / x, dtype) / x)


rule("special_erfcx")(lambda op, x: _scaled_erfc(x.to(torch.float64), op.dtype))


@rule("special_ndtri")
def _normal_quantile(op: Op, probability: Tensor) -> Tensor:
    """`erf_inv` would lose a small tail in its argument. There Newton's method finds the distance
    at which the logarithm of the tail is right."""
    probability = probability.to(torch.float64)
    central = (probability * 2 - 1).apply("chlo.erf_inv") * math.sqrt(2)

    tail = probability.at_most(1 - probability)
    square = tail.apply("log") * -2
    distance = (square - (square * math.tau).apply("log")).apply("sqrt")
    for _ in range(3):
        ratio = _scaled_erfc(distance * math.sqrt(0.5), op.dtype) / 2
        excess = ratio.apply("log") + (square - distance * distance) / 2
        distance += excess * ratio * math.sqrt(math.tau)
    is_far = (tail > 0) & (tail < 0.005)
    return is_far.select((probability < 0.5).select(-distance, distance), central)


def _gamma_series(shape: Tensor, x: Tensor) -> Tensor:
    """The sum of x^n / (shape (shape + 1) ... (shape + n)), whose terms fall if x < shape + 1."""

    def add_term(count: Tensor, term: Tensor, total: Tensor) -> list[Tensor]:
        term = term * x / (shape + count)
        return [count + 1, term, total + term]

    return combine.loop(
        [x.builder.tensor(1, x.dtype), 1 / shape, 1 / shape],
        lambda _, term, total: [reduce(term > total * _EPSILON, MAXIMUM)],
        add_term,
    )[2]


def _gamma_fraction(shape: Tensor, x: Tensor) -> Tensor:
    """Legendre's continued fraction, from the top down. An element stays once it has settled."""

    def deepen(
        count: Tensor, upper: Tensor, lower: Tensor, value: Tensor, is_open: Tensor
    ) -> list[Tensor]:
        numerator, denominator = (shape - count) * count, x - shape + (count * 2 + 1)
        upper, lower = (denominator + numerator / each for each in (upper, lower))
        change = upper / lower
        is_changing = (change - 1).apply("abs") > 2 * _EPSILON
        return [
            count + 1,
            upper,
            lower,
            is_open.select(value * change, value),
            is_open & is_changing,
        ]

    builder, first = x.builder, x - shape + 1
    infinite, is_open = builder.full(x.shape, math.inf, x.dtype), first > 0
    initial = [builder.tensor(1, x.dtype), infinite, first, 1 / first, is_open]
    return combine.loop(initial, lambda *state: [reduce(state[-1], MAXIMUM)], deepen)[3]


# Both expansions take about the root of the shape in steps. From here on the cube root of a gamma
# variable is taken to be normal, as Wilson and Hilferty did, which errs by less than 1e-8.
_LARGE_SHAPE = 1e6


def _gamma_parts(shape: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The probabilities that a gamma variable is below `x`, and above."""
    shape, x = broadcast_together([shape.to(torch.float64), x.to(torch.float64)])
    is_plain = (shape > 0) & (shape < _LARGE_SHAPE) & (x > 0) & (x < math.inf)
    is_below = x < shape + 1
    series = _gamma_series(is_plain.select(shape, 1), (is_plain & is_below).select(x, 0))
    fraction = _gamma_fraction(is_plain.select(shape, 1), (is_plain & ~is_below).select(x, 2))
    density = (shape * x.apply("log") - x - shape.apply("chlo.lgamma")).apply("exponential")
    small = density * is_below.select(series, fraction)

    score = ((x / shape).apply("cbrt") - 1 + 1 / (shape * 9)) * (shape * 4.5).apply("sqrt")
    score = (shape.equals(0) & (x > 0) | x.equals(math.inf) & (shape < x)).select(math.inf, score)
    score = (x.equals(0) & (shape > 0)).select(-math.inf, score)
    score = ((x < 0) | (shape < 0)).select(math.nan, score)
    return (
        is_plain.select(is_below.select(small, 1 - small), (-score).apply("chlo.erfc") / 2),
        is_plain.select(is_below.select(1 - small, small), score.apply("chlo.erfc") / 2),
    )


rule("igamma")(lambda _, shape, x: _gamma_parts(shape, x)[0])
rule("igammac")(lambda _, shape, x: _gamma_parts(shape, x)[1])
