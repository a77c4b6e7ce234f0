"""Finds sizes at which a branch of the model goes the other way.

It tries one name at a time, and two at one size, up to twice the example's. A model that turns only
beyond that costs its user no second trace, and a call of that size fails with the branch's line.
"""

from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch._export import non_strict_utils

from tegula._torch.questions import Name, Sizes, may_hold

MOST_WAYS = 4  # Each is one more trace, and one more copy of the model's code.
_LARGEST_SQUARE = 640
_REACH = 64  # Of the search by steps of 1. It spans the usual strides and chunks.


def _nearby(size: int) -> list[int]:
    """The nearest first."""
    steps = (size + sign * step for step in range(1, _REACH + 1) for sign in (1, -1))
    powers = (2**power for power in range((2 * size).bit_length(), 0, -1))
    return [each for each in dict.fromkeys([*steps, 2 * size, *powers]) if 2 <= each <= 2 * size]


def _changes(answers: Sequence[Any], sizes: Sizes) -> Iterator[Sizes]:
    groups = dict.fromkeys(tuple(n for n in sizes if n in each.free_symbols) for each in answers)
    for name in sizes:
        if any(name in group for group in groups):
            yield from ({name: size} for size in _nearby(sizes[name]))
    for group in groups:
        if len(group) == 2:  # Such as a square image, of the size that the model was trained for.
            most = min(2 * max(sizes[name] for name in group), _LARGEST_SQUARE)
            yield from (dict.fromkeys(group, size) for size in range(most - most % 2, 1, -2))


def other_ways(answers: Sequence[Any], sizes: Sizes) -> Iterator[dict[Name, int]]:
    """Sizes for each way in which some of these conditions fail."""
    subjects = {answer: answer.free_symbols for answer in answers}
    seen: set[tuple[Any, ...]] = {()}
    for change in _changes(answers, sizes):
        other = {**sizes, **change}
        touched = (answer for answer, names in subjects.items() if names & change.keys())
        if (way := tuple(each for each in touched if not may_hold(each, other))) not in seen:
            seen.add(way)
            yield other


def extremes_without_branches() -> Any:
    """A context to trace in. PyTorch has Python's `max` and `min` branch on a ratio of sizes."""
    usual = non_strict_utils._tensor_min_max

    def extreme(*args: Any, tensor_callable: Any, **kwargs: Any) -> Any:
        are_floats = all(isinstance(each, float | torch.SymFloat) for each in args)
        if len(args) != 2 or not are_floats or all(isinstance(each, float) for each in args):
            return usual(*args, tensor_callable=tensor_callable, **kwargs)
        return (torch.sym_max if tensor_callable is torch.maximum else torch.sym_min)(*args)

    return mock.patch.object(non_strict_utils, "_tensor_min_max", extreme)
