"""Checks of a tensor's values, which fail the call."""

import torch


def require(condition: torch.Tensor, message: str) -> None:
    torch.ops.aten._assert_async.msg(condition.all(), message)
