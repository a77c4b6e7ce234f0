"""To a model, a dynamic size is what a number would be in eager mode."""

import math
import numbers

import pytest
import torch

import tegula
from comparing import Lambda, check, compile_

ROWS = {0: ("rows",)}


def asks_for_its_class(x):
    rows = len(x)
    answers = isinstance(rows, int), isinstance(x.shape[0], numbers.Integral)
    return x * (2 if all(answers) and isinstance(rows / 2, float) else 3)


def multiplies_twice(x):
    return x[: math.ceil(x.shape[0] * 0.1 * 3)]


def adds_twice(x):
    return x[: math.floor(x.shape[0] * 0.1 + 0.7 + 0.1 - 0.1 + 1)]


@pytest.mark.parametrize("function", [asks_for_its_class, multiplies_twice, adds_twice])
def test_gives_eager_results(function):
    check(Lambda(function), *((torch.randn(rows, 2),) for rows in range(7, 54)), dynamic=ROWS)


def asks_for_its_type(x):
    return x * (2 if type(len(x)) is int else 3)


def test_a_length_whose_type_is_compared_is_not_kept_dynamic():
    with pytest.raises(tegula.InputError, match="only where rows is 7"):
        compile_(asks_for_its_type, torch.randn(7, 2), dynamic=ROWS)
