"""The expressions of sizes are shortened, and keep their values."""

import random

import sympy
import torch
from torch.nn import functional as F
from torch.utils._sympy import functions as fn

from comparing import Lambda, check
from tegula._torch.staircases import Shortener

N = sympy.Symbol("n", integer=True, nonnegative=True)


def drawn(choose, depth):
    """An expression, and a Python function that has its values."""
    if not depth:
        return N, lambda n: n
    (x, f), (y, g), k = drawn(choose, depth - 1), drawn(choose, depth // 2), choose([2, 3, 4, 7])
    number, offset = sympy.Integer(k), choose(range(-9, 9))
    return choose(
        [
            lambda: (x + y * offset, lambda n: f(n) + g(n) * offset),
            lambda: (fn.FloorDiv(x + offset, number), lambda n: (f(n) + offset) // k),
            lambda: (fn.PythonMod(x + offset, number), lambda n: (f(n) + offset) % k),
            lambda: (fn.Max(x, y + offset), lambda n: max(f(n), g(n) + offset)),
            lambda: (fn.Min(x, y + offset), lambda n: min(f(n), g(n) + offset)),
            lambda: (fn.CeilToInt(fn.IntTrueDiv(x, number)), lambda n: -(-f(n) // k)),
            lambda: (fn.TruncToInt(fn.ToFloat(x) * 0.75), lambda n: int(f(n) * 0.75)),
        ]
    )()


def test_a_shortened_expression_has_the_same_values():
    choose, shorten, changed = random.Random(0).choice, Shortener(), 0
    for _ in range(80):
        (expression, value), bound = drawn(choose, choose([1, 2, 3])), choose(range(-3, 6))
        short = shorten(sympy.sympify(expression))
        above, equal = shorten(sympy.Gt(expression, bound)), shorten(sympy.Eq(expression, bound))
        changed += short != expression
        for n in [*range(12), 29, 211]:
            found = [each.xreplace({N: sympy.Integer(n)}) for each in (short, above, equal)]
            assert found == [value(n), value(n) > bound, value(n) == bound], (expression, n)
    assert changed > 10


def test_layers_that_pad_leave_a_size_short():
    seen = []

    def layers(x):
        for window in (3, 5, 3):
            missing = max((-(-x.shape[-1] // 2) - 1) * 2 + window - x.shape[-1], 0)
            x = F.avg_pool1d(F.pad(x, (missing // 2, missing - missing // 2)), window, 2)
        seen.append(x.shape[-1])
        return x

    check(Lambda(layers), *((torch.randn(2, n),) for n in (40, 33, 7)), dynamic={0: (None, "n")})
    expression = seen[0].node.expr
    assert expression == fn.FloorDiv(next(iter(expression.free_symbols)) + 7, 8)
