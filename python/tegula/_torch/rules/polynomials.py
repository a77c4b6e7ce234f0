"""Orthogonal polynomials, by their recurrences. A degree is truncated, and below 0 it gives 0."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from tegula._torch import combine
from tegula._torch.builder import Operand, Tensor, broadcast_together
from tegula._torch.combine import MAXIMUM, reduce
from tegula._torch.rules.table import Op, rule


@dataclass(frozen=True)
class _Family:
    linear: Callable[[Tensor], Tensor]  # The polynomial of degree 1. That of degree 0 is 1.
    # That of degree n + 1, from x, n, and those of the degrees n and n - 1.
    following: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
    is_shifted: bool = False  # From the interval -1 to 1, to 0 to 1.


def _chebyshev(linear: Callable[[Tensor], Tensor]) -> _Family:
    return _Family(linear, lambda x, _, last, earlier: 2 * x * last - earlier)


_CHEBYSHEV = {
    "chebyshev_polynomial_t": _chebyshev(lambda x: x),
    "chebyshev_polynomial_u": _chebyshev(lambda x: 2 * x),
    "chebyshev_polynomial_v": _chebyshev(lambda x: 2 * x - 1),
    "chebyshev_polynomial_w": _chebyshev(lambda x: 2 * x + 1),
}
_FAMILIES = {
    **_CHEBYSHEV,
    **{f"shifted_{name}": replace(each, is_shifted=True) for name, each in _CHEBYSHEV.items()},
    "hermite_polynomial_h": _Family(
        lambda x: 2 * x, lambda x, n, last, earlier: 2 * (x * last - n * earlier)
    ),
    "hermite_polynomial_he": _Family(
        lambda x: x, lambda x, n, last, earlier: x * last - n * earlier
    ),
    "laguerre_polynomial_l": _Family(
        lambda x: 1 - x,
        lambda x, n, last, earlier: ((2 * n + 1 - x) * last - n * earlier) / (n + 1),
    ),
    "legendre_polynomial_p": _Family(
        lambda x: x, lambda x, n, last, earlier: ((2 * n + 1) * x * last - n * earlier) / (n + 1)
    ),
}


def _evaluate(family: _Family, op: Op, place: Operand, order: Operand) -> Tensor:
    x, degree = broadcast_together([op.working(place), op.working(order)])
    x = 2 * x - 1 if family.is_shifted else x
    degree = degree.apply("is_finite", torch.bool).select(degree, -1).to(torch.int64)
    highest = reduce(degree, MAXIMUM)

    def step(count: Tensor, last: Tensor, earlier: Tensor) -> list[Tensor]:
        following = family.following(x, count.to(x.dtype), last, earlier)
        return [count + 1, (count < degree).select(following, last), last]

    initial = [
        op.builder.tensor(1, torch.int64),
        family.linear(x),
        op.working(1).broadcast(x.shape),
    ]
    value = combine.loop(initial, lambda count, *_: [count < highest], step)[1]
    return (degree > 0).select(value, degree.equals(0).to(x.dtype))


for _name, _family in _FAMILIES.items():
    rule(f"special_{_name}.*")(functools.partial(_evaluate, _family))
