"""What a `for` statement runs over, where only a call knows how long that is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Items:
    count: Any  # A size, perhaps a dynamic one.
    at: Callable[[Any], Any]  # The item of that number.


def _range(*bounds: Any) -> Items | None:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    are_integers = all(isinstance(bound, int | torch.SymInt) for bound in (start, stop))
    if not are_integers or not isinstance(step, int) or not step:
        return None
    distance = stop - start if step > 0 else start - stop
    count = torch.sym_max((distance + abs(step) - 1) // abs(step), 0)
    return Items(count, lambda number: start + number * step)


def _rows(tensor: torch.Tensor, dim: int = 0) -> Items:
    return Items(tensor.shape[dim], lambda number: tensor.select(dim, number))


def items_of(value: Any) -> Items | None:
    if isinstance(value, torch.Tensor) and value.ndim:
        return _rows(value)
    return value if isinstance(value, Items) else None


def _reversed(items: Items) -> Items:
    return Items(items.count, lambda number: items.at(items.count - 1 - number))


def _enumerated(items: Items, start: int = 0) -> Items:
    return Items(items.count, lambda number: (start + number, items.at(number)))


def _zipped(*columns: Items, strict: bool = False) -> Items:
    count = columns[0].count
    for column in columns[1:]:
        if strict:
            torch._check(column.count == count)
        count = torch.sym_min(count, column.count)
    return Items(count, lambda number: tuple(column.at(number) for column in columns))


def _symbolic(function: Any, *args: Any, **kwargs: Any) -> Items | None:
    owner = getattr(function, "__self__", None)
    if function is range:
        return _range(*args)
    if function is torch.unbind:
        return _rows(*args, **kwargs)
    if isinstance(owner, torch.Tensor) and function.__name__ == "unbind":
        return _rows(owner, *args, **kwargs)

    sequences = [items_of(each) for each in (args if function is zip else args[:1])]
    columns = [each for each in sequences if each]
    if not columns or len(columns) < len(sequences):
        return None
    if function is zip:
        return _zipped(*columns, **kwargs)
    if function is enumerate:
        return _enumerated(columns[0], *args[1:], **kwargs)
    return _reversed(columns[0]) if function is reversed else None


def is_dynamic(items: Items) -> bool:
    return isinstance(items.count, torch.SymInt) and bool(items.count.node.expr.free_symbols)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Stands for each call in the head of the statement."""
    if function is len and (rows := items_of(args[0])):
        return rows.count
    items = _symbolic(function, *args, **kwargs)
    return items if items and is_dynamic(items) else function(*args, **kwargs)
