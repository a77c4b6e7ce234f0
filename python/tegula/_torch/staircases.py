"""Keeps the expressions of sizes short, however many layers have made them.

A layer that pads to a multiple of its stride mentions its input's size three times, so PyTorch's
expression for a size triples with each such layer, and so does the time for each question about it.
But sums, floor divisions, remainders, maxima and minima of one size make a *staircase*: from some
point on it repeats, each time higher by the same amount. A table of one period describes it
exactly. That table settles comparisons, and mostly shows that the size is just `(height + 7) // 8`.

All that is found here holds for every size from 0 on, so none of it needs a guard.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import sympy
from numpy.typing import NDArray
from torch.fx.experimental.sym_node import SymNode
from torch.utils._sympy.functions import FloorDiv, PythonMod

Table = NDArray[np.int64]

_LONGEST_TABLE = 2**15
_LARGEST_NUMBER = 2**24  # With that, no table overflows, and float64 holds each of its values.
_LARGEST_VALUE = 2**36


class _IrregularError(Exception):
    """The expression is no staircase, or its table would be too large."""


@dataclass(frozen=True)
class Staircase:
    """A function with f(n + period) = f(n) + rise for each n from `start` on."""

    start: int
    period: int
    rise: int
    values: tuple[int, ...]  # For each n below start + period.

    @staticmethod
    def of(start: int, period: int, values_below: Callable[[int], Table]) -> Staircase:
        """It has the least period and start, so that equal functions are equal objects."""
        if start + period > _LONGEST_TABLE:
            raise _IrregularError
        values = values_below(start + 2 * period + 1)
        if np.abs(values).max() > _LARGEST_VALUE:
            raise _IrregularError

        for divisor in sympy.divisors(period):
            rises = values[divisor:] - values[:-divisor]
            if (rises[start:] == rises[-1]).all():
                break
        start = int(np.flatnonzero(rises != rises[-1]).max(initial=-1)) + 1
        return Staircase(start, divisor, int(rises[-1]), tuple(values[: start + divisor].tolist()))

    def below(self, count: int) -> Table:
        places = np.arange(count)
        turns = np.maximum(places - self.start, 0) // self.period
        table: Table = np.array(self.values)[places - turns * self.period] + turns * self.rise
        return table

    def __add__(self, other: Staircase) -> Staircase:
        start, period = max(self.start, other.start), math.lcm(self.period, other.period)
        return Staircase.of(start, period, lambda count: self.below(count) + other.below(count))

    def __mul__(self, factor: int) -> Staircase:
        return Staircase.of(self.start, self.period, lambda count: self.below(count) * factor)

    def __floordiv__(self, divisor: int) -> Staircase:
        period = self.period * abs(divisor) // math.gcd(self.rise, divisor)
        return Staircase.of(self.start, period, lambda count: self.below(count) // divisor)

    def positive_part(self) -> Staircase:
        """The maximum of this and 0. It repeats once the sign has stopped changing."""
        last = self.values[self.start :]
        distance = max(-min(last) if self.rise > 0 else max(last), 0)
        turns = -(-distance // abs(self.rise)) if self.rise else 0
        start = self.start + turns * self.period
        return Staircase.of(start, self.period, lambda count: self.below(count).clip(min=0))

    def signs(self) -> set[int]:
        """Those of its values, and perhaps more."""
        signs = set(np.sign(self.values).tolist())
        if self.rise and any(value * self.rise < 0 for value in self.values[self.start :]):
            signs.add(0)
        return signs | {int(np.sign(self.rise))} if self.rise else signs


def _number(expression: Any) -> int:
    if not expression.is_Integer or not 0 < abs(expression) <= _LARGEST_NUMBER:
        raise _IrregularError
    return int(expression)


def _maximum(first: Staircase, second: Staircase) -> Staircase:
    return first + (second + first * -1).positive_part()


def _indicator(condition: Any) -> Staircase:
    """1 where a comparison that only repeats holds, and else 0."""
    if not condition.is_Relational or (test := staircase_of(condition.lhs - condition.rhs)).rise:
        raise _IrregularError
    signs = list(_SIGNS[condition.rel_op])
    return Staircase.of(
        test.start, test.period, lambda n: np.isin(np.sign(test.below(n)), signs) * 1
    )


@functools.lru_cache(4096)
def staircase_of(expression: Any) -> Staircase:
    """For an expression of one symbol."""
    if expression.is_Symbol:
        return Staircase(0, 1, 1, (0,))
    if expression.is_Integer:
        return Staircase(0, 1, 0, (_number(expression) if expression else 0,))

    parts: list[Any] = [type(expression).__name__, *expression.args]
    match parts:
        case "Add", first, *rest:
            return sum(map(staircase_of, rest), staircase_of(first))
        case "Mul", factor, term:
            return staircase_of(term) * _number(factor)
        case "FloorDiv" | "CleanDiv", base, divisor:
            return staircase_of(base) // _number(divisor)
        case "Mod" | "PythonMod", base, divisor:
            return staircase_of(base) + staircase_of(base) // _number(divisor) * -int(divisor)
        case "Piecewise", first, second if (first.expr, *second.args) == (1, 0, sympy.true):
            return _indicator(first.cond)
        case "Max", *terms:
            return functools.reduce(_maximum, map(staircase_of, terms))
        case "Min", *terms:
            return functools.reduce(_maximum, (staircase_of(term) * -1 for term in terms)) * -1
    raise _IrregularError


def _exact_fraction(real: Any) -> tuple[Any, int]:
    """The numerator and the denominator, a power of 2, of a float that is never rounded."""
    if real.is_Float or real.is_Integer:
        numerator, denominator = float(real).as_integer_ratio()
        if max(abs(numerator), denominator) <= 1024:
            return sympy.Integer(numerator), denominator
    elif type(real).__name__ == "ToFloat" and real.args[0].is_integer:
        return real.args[0], 1
    elif real.is_integer:
        return real, 1
    elif real.is_Mul and len(real.args) == 2 and real.args[0].is_Float:
        (factor, first), (term, second) = map(_exact_fraction, real.args)
        return factor * term, first * second
    elif real.is_Add:
        parts = list(map(_exact_fraction, real.args))
        common = max(denominator for _, denominator in parts)
        return sum(top * (common // bottom) for top, bottom in parts), common
    raise _IrregularError


def _without_floats(expression: Any) -> Any:
    """`ceil(n / 3)` as a floor division. One rounded division does not reach another integer."""
    rounding = type(expression).__name__
    if rounding not in ("CeilToInt", "FloorToInt", "TruncToInt"):
        return expression

    real = expression.args[0]
    is_quotient = type(real).__name__ in ("IntTrueDiv", "FloatTrueDiv")
    top, bottom = _exact_fraction(real.args[0] if is_quotient else real)
    if is_quotient:
        divisor, scale = _exact_fraction(real.args[1])
        top, bottom = top * scale, bottom * _number(divisor)
    if bottom < 0 or (rounding == "TruncToInt" and not top.is_nonnegative):
        return expression
    return FloorDiv(top + (bottom - 1) * (rounding == "CeilToInt"), sympy.Integer(bottom))


def _one_step(stairs: Staircase, size: sympy.Symbol) -> Any:
    """The expression of a staircase that has one step in each period, or None."""
    steps = np.flatnonzero(np.diff(stairs.below(stairs.period + 1)))
    if stairs.start or len(steps) > 1:
        return None
    shift = stairs.period - 1 - int(steps.max(initial=0))
    return stairs.rise * FloorDiv(size + shift, sympy.Integer(stairs.period)) + stairs.values[0]


# The signs of `left - right` for which each comparison holds.
_SIGNS = {"==": {0}, "!=": {-1, 1}, "<": {-1}, "<=": {-1, 0}, ">": {1}, ">=": {0, 1}}


def values_where(expression: Any, condition: Any) -> set[int]:
    """Those of an expression where a comparison holds, if both only repeat. Else it gives none."""
    symbols = expression.free_symbols | condition.free_symbols
    if len(symbols) != 1 or not symbols.pop().is_nonnegative:
        return set()
    try:
        stairs, test = staircase_of(expression), _indicator(condition)
    except _IrregularError:
        return set()
    if stairs.rise:
        return set()
    count = max(stairs.start, test.start) + math.lcm(stairs.period, test.period)
    return set(stairs.below(count)[test.below(count) == 1].tolist())


class Shortener:
    def __init__(self) -> None:
        self._shortened: dict[Any, Any] = {}
        # Equal sizes get one expression, also where it is not of the simplest kind.
        self._spellings: dict[tuple[sympy.Symbol, Staircase], Any] = {}

    def __call__(self, expression: Any) -> Any:
        if expression not in self._shortened:
            self._shortened[expression] = shorter = self._shorten(expression)
            self._shortened.setdefault(shorter, shorter)
        return self._shortened[expression]

    def _shorten(self, expression: Any) -> Any:
        symbols = expression.free_symbols
        if not all(symbol.is_integer and symbol.is_nonnegative for symbol in symbols):
            return expression
        # PyTorch 2.8 takes the remainder of a negative number to be negative, when it bounds one.
        if isinstance(expression, PythonMod) and expression.args[1].is_Integer:
            base, divisor = expression.args
            expression = base - divisor * self(FloorDiv(base, divisor))
        try:
            expression = _without_floats(expression)
            if len(symbols) != 1:
                return expression
            if expression.is_Relational:
                signs = staircase_of(expression.lhs - expression.rhs).signs()
                allowed = _SIGNS[expression.rel_op]
                is_open = signs & allowed and signs - allowed
                return expression if is_open else sympy.sympify(signs <= allowed)
            stairs, (size,) = staircase_of(expression), symbols
        except _IrregularError:
            return expression

        if (size, stairs) not in self._spellings:
            simple = _one_step(stairs, size)
            self._spellings[size, stairs] = expression if simple is None else simple
        return self._spellings[size, stairs]


def short_sizes() -> Any:
    """A context to trace in. Each size and condition is shortened as PyTorch makes it."""
    shorten, initialize = Shortener(), SymNode.__init__

    def shortened(
        node: Any, expr: Any, shape_env: Any, pytype: type, *args: Any, **kwargs: Any
    ) -> None:
        if pytype is not float and isinstance(expr, sympy.Basic) and expr.args:
            shorter = shorten(expr)
            if shorter != expr:
                expr = shorter
                kwargs.pop("optimized_summation", None)
        initialize(node, expr, shape_env, pytype, *args, **kwargs)

    return mock.patch.object(SymNode, "__init__", shortened)
