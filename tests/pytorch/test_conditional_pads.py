"""An `if` that pads or trims only where that is needed. Eager mode is the judge."""

import pytest
import torch
from torch.nn import functional as F

import tegula
from comparing import Lambda, assert_close, check
from tegula._program import Example
from tegula._torch import export

IMAGE = {0: ("h", "w")}


def images(*shapes):
    return [(torch.randn(shape),) for shape in shapes]


def in_windows(x):
    height, width = x.shape
    if width % 4 != 0:
        amounts = (0, 4 - width % 4)
        x = F.pad(x, amounts, value=2.0)
    below = (3 - height % 3) % 3
    if below:
        amounts = (0, 0, 0, below)
        x = F.pad(x, amounts)
    x = x.reshape(-1, 4).softmax(1).reshape(x.shape).flip(0)
    was_padded = below > 0 or width % 4 > 0
    if was_padded:
        x = x[:height, :width].contiguous()
    return x


def test_one_path_serves_every_remainder():
    calls = images((6, 8), (7, 8), (6, 9), (5, 3), (1, 2), (31, 22))
    program = export(Lambda(in_windows), Example(calls[0], dynamic=IMAGE))
    assert program.model.count("tegula.softmax") == 1
    compiled = tegula.compile(program, threads=1)
    for call in calls:
        assert_close(compiled(*call), in_windows(*call))


def by_other_amounts(x):
    if x.shape[1] % 2:
        x = F.pad(x, (1, 2))
    if x.shape[1] % 4 == 0:
        x = x[:, :3]
    return x


def reading_its_amount(x):
    missing = 0
    if x.shape[1] % 4:
        missing = 4 - x.shape[1] % 4
        x = F.pad(x, (0, missing))
    return x + missing


def writing_afterwards(x):
    y = x = x * 2
    if x.shape[1] % 4:
        y = F.pad(y, (0, 4 - x.shape[1] % 4))
    y += 1
    return x


@pytest.mark.long
@pytest.mark.parametrize("function", [by_other_amounts, reading_its_amount, writing_afterwards])
def test_any_other_stays_a_branch(function):
    check(Lambda(function), *images((3, 6), (3, 7), (3, 8), (3, 9)), dynamic={0: (None, "w")})


def as_tensorflow_pads(x):
    for _ in range(4):
        width = int(x.shape[1])
        if width % 2 == 0:  # noqa: SIM108
            padding = 1
        else:
            padding = max(3 - width % 2, 0)
        x = F.avg_pool1d(F.pad(x, (padding // 2, padding - padding // 2)), 3, 2)
    return x


def test_a_choice_of_amounts_is_no_branch():
    calls = images((2, 32), (2, 33), (2, 50), (2, 7))
    check(Lambda(as_tensorflow_pads), *calls, dynamic={0: (None, "w")})
