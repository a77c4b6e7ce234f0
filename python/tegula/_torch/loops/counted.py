"""A loop between two markers, as a `while` of StableHLO."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tegula._torch import arrange, combine
from tegula._torch.builder import Builder, Tensor
from tegula._torch.rules.table import shape_of
from tegula._torch.spelling import Size

# From the results of `loop_begin` to the last two arguments of `loop_end`.
Turn = Callable[[list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


def loop(
    builder: Builder, count: Size, initial: Sequence[Tensor], results: Sequence[Any], turn: Turn
) -> list[Tensor]:
    """`results` are those that were traced for `loop_end`."""
    first = [builder.tensor(0, torch.int64), *initial]

    def body(*state: Tensor) -> list[Tensor]:
        number, stacks = state[0], state[len(first) :]
        carried, rows = turn(list(state[: len(first)]))
        carried = [arrange.reshape(x, old.shape) for x, old in zip(carried, initial, strict=True)]
        stacks = tuple(
            arrange.overwrite(stack, arrange.unsqueeze(row, 0), 0, number)
            for stack, row in zip(stacks, rows, strict=True)
        )
        return [number + 1, *carried, *stacks]

    empty = [builder.full(shape_of(stack), 0, stack.dtype) for stack in results[len(first) :]]
    return combine.loop([*first, *empty], lambda number, *_: [number < count], body)
