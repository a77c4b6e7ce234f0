"""Pads and trims under a condition on sizes, with no branch. pad_syntax.py calls this.

`if width % 4: x = pad(x, (0, 4 - width % 4))` is a pad by `(4 - width % 4) % 4` at every width.
Where no such amount is found, the condition is asked after all.
"""

import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch

from tegula._torch.rewriting import aliases
from tegula._torch.staircases import values_where


def compare(name: str, left: Any, right: Any) -> Any:
    """Here and not in the model, whose comparisons are decided at once for pretended sizes."""
    return getattr(operator, name)(left, right)


def either(*tests: Callable[[], Any]) -> Any:
    """As `or`, but it asks nothing about sizes."""
    found: Any = False
    for test in tests:
        value = test()
        if isinstance(value, torch.SymInt | torch.SymBool):
            value = value != 0 if isinstance(value, torch.SymInt) else value
            found = value if found is False else found | value
        elif value:
            return True
    return found


def _idle_value(amount: Any, is_needed: torch.SymBool) -> int | None:
    """What the amount is wherever it is not needed, if that is always the same."""
    if not isinstance(amount, torch.SymInt):
        return int(amount)
    if amount.node.expr.is_Integer:
        return int(amount.node.expr)
    for reason in sympy.Or.make_args(is_needed.node.expr):
        if len(values := values_where(amount.node.expr, ~reason)) == 1:
            return values.pop()
    return None


def _everywhere(amount: Any, is_needed: torch.SymBool) -> Any:
    """The amount where it is needed and 0 elsewhere, or None."""
    idle = _idle_value(amount, is_needed)
    if not idle:
        return None if idle is None else amount
    is_dynamic = isinstance(amount, torch.SymInt)
    values = values_where(amount.node.expr, is_needed.node.expr) if is_dynamic else set()
    return amount % idle if values and all(0 <= value < idle for value in values) else None


def pad(is_needed: Any, function: Any, x: Any, amounts: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(is_needed, torch.SymBool) and function is torch.nn.functional.pad:
        general = [_everywhere(amount, is_needed) for amount in amounts]
        if not any(amount is None for amount in general):
            aliases.watch([x, result := function(x, general, *args, **kwargs)])
            return result
    return function(x, amounts, *args, **kwargs) if is_needed else x


def choose(holds: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """One of two amounts."""
    if isinstance(holds, torch.SymBool):
        first, second = if_true(), if_false()
        if all(isinstance(each, int | torch.SymInt) for each in (first, second)):
            step = _idle_value(first - second, torch.sym_not(holds))
            if step is not None and isinstance(first - second, torch.SymInt):
                return second + step * torch.sym_ite(holds, 1, 0)
    return if_true() if holds else if_false()


def trim(is_needed: Any, x: Any, stops: tuple[Any, ...], *, is_copied: bool) -> Any:
    """`x[:a, :, :b]`, whose stops are `(a, None, b)`, perhaps made contiguous."""
    is_whole = isinstance(is_needed, torch.SymBool) and isinstance(x, torch.Tensor)
    for size, stop in zip(x.shape if is_whole else (), stops, strict=False):
        is_size = isinstance(stop, int | torch.SymInt)
        is_whole &= stop is None or (is_size and _idle_value(size - stop, is_needed) == 0)
    if not is_whole and not is_needed:
        return x

    slices = tuple(map(slice, stops))
    result = x[slices if len(slices) > 1 else slices[0]]
    if is_copied:
        result = result.contiguous()
        aliases.watch([x, result] if is_whole else [])
    return result
