"""Decompositions for the ops where PyTorch's own differ from eager mode.

Most of those accept an index or a value that the op rejects, and are only given the check.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from tegula._torch.derived.checks import require

aten = torch.ops.aten


def _require_index(indices: Tensor, size: Any, least: Any = 0) -> None:
    require((indices >= least) & (indices < size), "an index is out of range")


def _check_along(x: Tensor, dimension: int, indices: Tensor, *_: Any) -> None:
    _require_index(indices, x.shape[dimension] if x.ndim else 1)


def _check_unpooled(_: Tensor, indices: Tensor, sizes: list[Any], *__: Any) -> None:
    _require_index(indices, math.prod(sizes))


def _check_probabilities(x: Tensor, target: Tensor, *_: Any) -> None:
    for each in x, target:
        require((each >= 0) & (each <= 1), "a probability is not between 0 and 1")


_CHECKS: dict[Any, Callable[..., None]] = {
    aten.index_add.default: _check_along,
    aten.index_copy.default: _check_along,
    aten.max_unpool2d.default: _check_unpooled,
    aten.max_unpool3d.default: _check_unpooled,
    aten.binary_cross_entropy.default: _check_probabilities,
}


def _checked(op: Any) -> Callable[..., Any]:
    def decompose(*args: Any, **kwargs: Any) -> Any:
        _CHECKS[op](*args)
        return decomposition_table[op](*args, **kwargs)

    return decompose


def _index_fill(x: Tensor, dimension: int, indices: Tensor, value: Any) -> Tensor:
    """PyTorch's goes through `index_copy`, which takes no negative index."""
    size = x.shape[dimension] if x.ndim else 1
    places = torch.where(indices < 0, indices + size, indices)
    return decomposition_table[aten.index_fill.int_Scalar](x, dimension, places, value)


def _multilabel_margin(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """The labels of a row end at its first -1. PyTorch's counts the places after that too."""
    rows, labels = torch.atleast_2d(x), torch.atleast_2d(target)
    classes = torch.arange(rows.shape[1], device=x.device)
    _require_index(labels, rows.shape[1], least=-1)

    is_label = (labels < 0).cumsum(1) == 0
    is_target = ((labels[:, :, None] == classes) & is_label[:, :, None]).any(1)
    margins = 1 - rows.gather(1, labels.clamp(min=0))[:, :, None] + rows[:, None]
    counts = is_label[:, :, None] & ~is_target[:, None] & (margins > 0)
    losses = torch.where(counts, margins, 0).sum((1, 2)) / rows.shape[1]

    reduced = [losses.view(x.shape[:-1]), losses.mean(), losses.sum()][reduction]
    return reduced, is_target.to(x.dtype).view(target.shape)


DECOMPOSITIONS = {op: _checked(op) for op in _CHECKS} | {
    aten.index_fill.int_Scalar: _index_fill,
    aten.index_fill.int_Tensor: _index_fill,
    aten.multilabel_margin_loss_forward.default: _multilabel_margin,
}
