"""The length of a slice whose bounds may lie outside a dynamic size.

PyTorch takes `x[mask][:2]` to have two elements, and ties `x[:5]` to the side of 5 that the example
is on. Here such a length is an expression that holds for every size.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._decomp import decomposition_table
from torch._subclasses import fake_impls
from torch.fx.experimental.symbolic_shapes import (
    free_symbols,
    free_unbacked_symbols,
    statically_known_true,
)


def _clamped(position: Any, size: Any) -> Any:
    """As in Python."""
    if statically_known_true(position >= sys.maxsize):
        return size
    if statically_known_true(position >= 0):
        return (
            position if statically_known_true(position <= size) else torch.sym_min(position, size)
        )
    if statically_known_true(position < 0):
        place = position + size
        return place if statically_known_true(place >= 0) else torch.sym_max(place, 0)
    is_negative = torch.sym_min(torch.sym_max(-position, 0), 1)
    return torch.sym_min(torch.sym_max(position + size * is_negative, 0), size)


def _slice(x: Any, dimension: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    bounds = [0 if start is None else start, sys.maxsize if end is None else end]
    if not -x.ndim <= dimension < x.ndim or not statically_known_true(step > 0):
        return NotImplemented

    # A bound from another size is mostly to be checked against this one, as a position in a table.
    size = x.shape[dimension]
    symbols = free_symbols([size, *bounds])
    is_fixed_part = all(isinstance(bound, int) for bound in bounds)
    is_own_part = isinstance(size, torch.SymInt) and (is_fixed_part or len(symbols) == 1)
    if not is_own_part and not free_unbacked_symbols([size, *bounds]):
        return NotImplemented

    first, last = (_clamped(bound, size) for bound in bounds)
    is_ordered = last is size or statically_known_true(first <= last)
    span = last - first if is_ordered else torch.sym_max(last - first, 0)

    shape, strides = list(x.shape), list(x.stride())
    offset = x.storage_offset() + first * strides[dimension]
    shape[dimension], strides[dimension] = (span + step - 1) // step, strides[dimension] * step
    return x.as_strided(shape, strides, offset)


def _select(x: Any, dimension: int, position: Any) -> Any:
    """PyTorch 2.8 must know that the position is in range. The compiled function checks that."""
    if not -x.ndim <= dimension < x.ndim or not free_unbacked_symbols([position]):
        return NotImplemented
    shape, strides = list(x.shape), list(x.stride())
    offset = _clamped(position, shape.pop(dimension)) * strides.pop(dimension)
    return x.as_strided(shape, strides, x.storage_offset() + offset)


def _with_plain_ones(x: Any) -> Any:
    """Only a plain 1 is broadcast. If a small size makes it 0, shape_checks.py finds out."""
    are_ones = [
        isinstance(size, torch.SymInt) and size.node.hint == 1 and statically_known_true(size == 1)
        for size in x.shape
    ]
    if not any(are_ones):
        return x
    shape = [1 if is_one else size for size, is_one in zip(x.shape, are_ones, strict=True)]
    return x.as_strided(shape, x.stride(), x.storage_offset())


def _trying_first(
    ours: Callable[..., Any], usual: Callable[..., Any], skipped: int
) -> Callable[..., Any]:
    def view(*args: Any, **kwargs: Any) -> Any:
        result = NotImplemented if kwargs else ours(*args[skipped:])
        result = usual(*args, **kwargs) if result is NotImplemented else result
        return result if result is NotImplemented else _with_plain_ones(result)

    return view


@contextlib.contextmanager
def exact_slices() -> Iterator[None]:
    """A context to trace in. PyTorch 2.8 finds a slice's shape by its decomposition."""
    op, rules = torch.ops.aten.slice.Tensor, fake_impls.op_implementations_dict
    table, skipped = (rules, 2) if op in rules else (decomposition_table, 0)
    select = torch.ops.aten.select.int
    usual_select = rules.get(select, lambda *_, **__: NotImplemented)
    with (
        mock.patch.dict(table, {op: _trying_first(_slice, table[op], skipped)}),
        mock.patch.dict(rules, {select: _trying_first(_select, usual_select, 2)}),
    ):
        yield
