"""Traces one turn of a loop, for a number that only the running loop knows. syntax.py calls this.

That turn stands for all if nothing passes from one turn to the next but the tensors that are
carried. So all else that the turn is seen to reach must be left as it was. State can also hide, as
in an array, and so a second turn must compute just what the first did.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from tegula._torch.loops import markers
from tegula._torch.loops.effects import StateWatch, TensorWatch, memory_of, tensors_in
from tegula._torch.loops.sequences import is_dynamic, items_of
from tegula._torch.rehearsal import spelled
from tegula._torch.rewriting.aliases import RewriteError, watch

Variables = Mapping[str, Any]


@dataclass(frozen=True)
class Plan:
    """What the statement's text says of its variables."""

    mentioned: Sequence[str]
    carried: Sequence[str]  # Assigned, perhaps after they are read.
    temporary: Sequence[str]  # Assigned before they are read.
    written: Sequence[str]  # Changed in place, and never assigned.
    lists: Sequence[str]  # Only appended to, and then stacked or concatenated.
    peels: bool  # Whether the first turn runs before the loop, as it stands.


@dataclass(frozen=True)
class _Rows:
    """In a list, what all turns have appended to it."""

    stacked: Tensor


def _require_same_form(name: str, before: Any, after: Any) -> None:
    def form(tensor: Tensor) -> Any:
        return tensor.ndim, tensor.dtype

    pairs = zip(tensors_in(before), tensors_in(after), strict=True)
    if spelled(before, form) != spelled(after, form) or any(x.shape != y.shape for x, y in pairs):
        raise RewriteError(f"`{name}` is not a tensor of one shape and type in every turn")


class Loop:
    def __init__(self, sequence: Any, plan: Plan) -> None:
        self._plan, self._items, self._frame = plan, items_of(sequence), sys._getframe(1)
        self.remains = self._items is not None and is_dynamic(self._items)
        self.values: dict[str, Any] = {}  # Of the variables that the statement assigns.
        # The items for which the body runs as it stands.
        self.unrolled = sequence
        if self._items and self.remains:
            if plan.peels and not self._items.count > 0:
                raise RewriteError("the example gives it no turn")
            self.unrolled = [self._items.at(0)] if plan.peels else []

    def turns(self) -> Iterator[AbstractContextManager[Any]]:
        """A context for the turn that is traced, and one for its repetition. Each gives the item.

        `values` has what is carried in, and afterwards what is carried out.
        """
        assert self._items
        plan, before = self._plan, self._variables()
        count = self._items.count - int(plan.peels)
        names = [*plan.carried, *(name for name in plan.temporary if plan.peels)]
        initial = {
            name: before[name]
            for name in names
            if name in before and (name in plan.carried or tensors_in(before[name]))
        }
        # A variable that is no tensor is assigned anew by `+=`.
        numbers = [name for name in plan.written if not isinstance(before.get(name), Tensor)]
        written = [before[name] for name in plan.written if name not in numbers]
        lengths = {name: len(before[name]) for name in plan.lists}

        given = [*written, *tensors_in(initial)]
        number, *inside = markers.BEGIN(count, given, torch.zeros((), dtype=torch.int64))
        self._assign(initial, written, inside)
        state = StateWatch({name: before[name] for name in plan.mentioned if name in before})
        position = number.item()
        torch._check(position >= 0)
        torch._check(position < count)
        writes = TensorWatch()
        yield self._turn(position, state.watching_calls(), writes)

        after, appended = self._ended(writes, initial, lengths)
        rows = [_row_of(name, items) for name, items in appended.items()]
        for name, value in (initial | {name: before.get(name) for name in numbers}).items():
            _require_same_form(name, value, after.get(name))
        carried = tensors_in({name: after[name] for name in initial})
        if changes := state.changes():
            raise RewriteError(f"it changes `{changes[0]}`")
        passed = [*carried, *tensors_in(appended)]
        _require_own_writes(writes, written, [*tensors_in(initial), *passed])

        again = TensorWatch(spared=written)
        yield self._turn(position, _untraced(position.node.shape_env), again)
        self._ended(again, initial, lengths)
        if not again.repeats(writes):
            raise RewriteError("a second turn computes something else from the same tensors")

        results = markers.END(count, number, [*written, *carried], rows)[1:]
        self._assign(initial, written, results[: len(given)])
        for name, stacked in zip(lengths, results[len(given) :], strict=True):
            before[name].append(_Rows(stacked.flatten(0, 1)))
        if shared := writes.shared_among(passed):
            watch([*shared, *tensors_in(self.values)])

    @contextlib.contextmanager
    def _turn(
        self, position: Any, context: AbstractContextManager[None], tensors: TensorWatch
    ) -> Iterator[Any]:
        assert self._items
        with context, tensors:
            yield self._items.at(position + int(self._plan.peels))

    def _ended(
        self, tensors: TensorWatch, carried: Variables, lengths: Mapping[str, int]
    ) -> tuple[Variables, dict[str, list[Any]]]:
        """The variables after a turn, and what it appended, which is taken out of the lists."""
        after = self._variables()
        appended = {name: after[name][length:] for name, length in lengths.items()}
        for name, length in lengths.items():
            del after[name][length:]
        tensors.note([after.get(name) for name in carried], appended)
        return after, appended

    def _variables(self) -> dict[str, Any]:
        return {**self._frame.f_globals, **self._frame.f_locals}

    def _assign(self, initial: Variables, written: list[Tensor], tensors: list[Tensor]) -> None:
        for tensor, value in zip(written, tensors, strict=False):
            tensor.copy_(value)
        rest = iter(tensors[len(written) :])
        self.values = pytree.tree_map_only(Tensor, lambda _: next(rest), initial)


@contextlib.contextmanager
def _untraced(shapes: Any) -> Iterator[None]:
    with disable_proxy_modes_tracing(), shapes.ignore_fresh_unbacked_symbols():
        yield


def _row_of(name: str, appended: list[Any]) -> Tensor:
    is_plain = appended and all(isinstance(each, Tensor) for each in appended)
    if not is_plain or free_unbacked_symbols([list(each.shape) for each in appended]):
        raise RewriteError(f"it does not append tensors of one shape to `{name}`")
    return torch.stack(appended)


def _require_own_writes(writes: TensorWatch, written: list[Tensor], passed: list[Tensor]) -> None:
    if writes.changed() - set(map(id, written)):
        raise RewriteError("it writes to a tensor from outside, other than by that tensor's name")
    if set(map(memory_of, written)) & set(map(memory_of, passed)):
        raise RewriteError("it keeps a view of a tensor that it writes to")


def join(function: Any, parts: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Stands for `torch.stack` or `torch.cat` of a list that a loop has appended to."""
    if not any(isinstance(part, _Rows) for part in parts):
        return function(parts, *args, **kwargs)
    (dimension,) = [*args, *kwargs.values()] or [0]
    if function is torch.stack:
        stacks = [part.stacked if isinstance(part, _Rows) else part[None] for part in parts]
        return torch.cat(stacks).movedim(0, dimension).contiguous()
    if function not in (torch.cat, torch.concat, torch.concatenate):
        raise RewriteError(
            "its list is given to another function than `torch.stack` or `torch.cat`"
        )

    def laid_out(part: Any) -> Tensor:
        if not isinstance(part, _Rows):
            return part
        axis = dimension % (part.stacked.ndim - 1)
        return part.stacked.movedim(0, axis).flatten(axis, axis + 1)

    return torch.cat(list(map(laid_out, parts)), dimension)
