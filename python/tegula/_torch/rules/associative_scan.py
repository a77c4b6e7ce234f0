"""`associative_scan`, as a loop that combines each row with the one before it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tegula._torch import combine
from tegula._torch.arrange import overwrite, take, unsqueeze
from tegula._torch.builder import Tensor
from tegula._torch.rules.table import Op, rule


@rule("higher_order::associative_scan")
def _associative_scan(
    op: Op, step: Callable[..., list[Any]], sequences: Sequence[Tensor], fixed: Sequence[Any]
) -> list[Tensor]:
    def body(row: Tensor, *partial: Tensor) -> list[Tensor]:
        earlier = (take(each, 0, row - 1) for each in partial)
        combined = step(*earlier, *(take(each, 0, row) for each in sequences), *fixed)
        pairs = zip(partial, combined, strict=True)
        return [row + 1, *(overwrite(each, unsqueeze(new, 0), 0, row) for each, new in pairs)]

    second, length = op.builder.tensor(1, torch.int64), sequences[0].shape[0]
    return combine.loop([second, *sequences], lambda row, *_: [row < length], body)[1:]
