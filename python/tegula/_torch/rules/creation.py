"""Ops that make a tensor from nothing. Its shape and its element type are the traced result's."""

from typing import Any

import torch

from tegula._torch.builder import Operand, Tensor
from tegula._torch.rules.table import Op, rule


@rule("zeros zeros_like new_zeros empty.memory_format empty_like new_empty")
@rule("empty_strided new_empty_strided empty_permuted _efficientzerotensor")
def _zeros(op: Op, *_: Any) -> Tensor:
    return op.builder.full(op.shape, 0, op.dtype)


@rule("ones ones_like new_ones")
def _ones(op: Op, *_: Any) -> Tensor:
    return op.builder.full(op.shape, 1, op.dtype)


@rule("full full_like new_full fill.Scalar fill.Tensor scalar_tensor")
def _full(op: Op, *arguments: Any) -> Tensor:
    """Eager PyTorch does not check that a single number fits a narrow float."""
    is_single = all(size == 1 for size in op.shape)
    return (op.exact if is_single else op.fitting)(arguments[-1]).broadcast(op.shape)


@rule("arange.start arange.start_step")
def _range(op: Op, start: Operand, _: Operand, step: Operand = 1) -> Tensor:
    if start == 0 and step == 1:
        return op.builder.iota(op.shape, 0, op.dtype)
    exact = torch.float64 if op.dtype.is_floating_point else torch.int64
    return op.builder.iota(op.shape, 0, exact) * step + start


@rule("arange")
def _range_from_zero(op: Op, end: Operand) -> Tensor:
    return _range(op, 0, end)


@rule("prims::iota")
def _iota(op: Op, length: Operand, start: Operand, step: Operand, requires_grad: bool) -> Tensor:
    return _range(op, start, length, step)
