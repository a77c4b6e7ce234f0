"""Traces one turn of a loop, for a number that only the running loop knows. syntax.py calls this.

That turn stands for all if nothing passes from one turn to the next but the tensors that are
carried. So all else that the turn can reach must be left as it was.
"""

from __future__ import annotations

import collections
import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from tegula._torch import attributes
from tegula._torch.loops import markers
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


def _memory_of(tensor: Tensor) -> int:
    with torch._C.DisableTorchFunction():
        return id(tensor if tensor._base is None else tensor._base)


def _tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, Tensor)]


def _with_positions_selected(tensor: Tensor, index: Any) -> tuple[Tensor, Any]:
    """The same elements by an index with no dynamic position, which PyTorch 2.8 would fix."""

    def rank(item: Any) -> int:
        if isinstance(item, Tensor) and item.dtype == torch.bool:
            return int(item.ndim)
        return 0 if item is None or isinstance(item, bool) else 1

    items = index if isinstance(index, tuple) else (index,)
    if not any(isinstance(item, torch.SymInt) for item in items):
        return tensor, index
    skipped = tensor.ndim - sum(rank(item) for item in items if item is not ...)
    dimension, rest = 0, []
    for item in items:
        if isinstance(item, torch.SymInt):
            tensor = tensor.select(dimension, item)
        else:
            dimension += skipped if item is ... else rank(item)
            rest.append(item)
    return tensor, tuple(rest) or ...


class _Writes(torch.overrides.TorchFunctionMode):
    """Notes the tensors that a turn meets and has not made."""

    def __init__(self) -> None:
        super().__init__()
        self._made: dict[int, Tensor] = {}
        self._outer: dict[int, tuple[Tensor, int]] = {}

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():  # As the branches of `torch.cond` are traced.
            return function(*args, **(kwargs or {}))
        if getattr(getattr(function, "__self__", None), "__name__", "") == "data":
            raise RewriteError("it uses `.data`, which hides writes")
        for tensor in _tensors_in((args, kwargs)):
            if id(tensor) not in self._made:
                self._outer.setdefault(id(tensor), (tensor, tensor._version))
        if function in (Tensor.__getitem__, Tensor.__setitem__):
            args = *_with_positions_selected(*args[:2]), *args[2:]
        result = function(*args, **(kwargs or {}))
        self._made |= {id(tensor): tensor for tensor in _tensors_in(result)}
        return result

    def shared_among(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Those whose memory is also another's of them, or is from outside."""
        outer = {_memory_of(tensor) for tensor, _ in self._outer.values()}
        uses = collections.Counter([*outer, *map(_memory_of, tensors)])
        return [x for x in tensors if uses[_memory_of(x)] > 1 or id(x) not in self._made]

    def changed(self) -> set[int]:
        return {key for key, (tensor, seen) in self._outer.items() if tensor._version != seen}


def _require_same_form(name: str, before: Any, after: Any) -> None:
    def form(tensor: Tensor) -> Any:
        return tensor.ndim, tensor.dtype

    pairs = zip(_tensors_in(before), _tensors_in(after), strict=True)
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

    @contextlib.contextmanager
    def turn(self) -> Iterator[Any]:
        """Gives the item. `values` has what is carried in, and afterwards what is carried out."""
        assert self._items
        plan, before = self._plan, self._variables()
        count = self._items.count - int(plan.peels)
        names = [*plan.carried, *(name for name in plan.temporary if plan.peels)]
        initial = {
            name: before[name]
            for name in names
            if name in before and (name in plan.carried or _tensors_in(before[name]))
        }
        # A variable that is no tensor is assigned anew by `+=`.
        numbers = [name for name in plan.written if not isinstance(before.get(name), Tensor)]
        written = [before[name] for name in plan.written if name not in numbers]
        lengths = {name: len(before[name]) for name in plan.lists}

        given = [*written, *_tensors_in(initial)]
        number, *inside = markers.BEGIN(count, given, torch.zeros((), dtype=torch.int64))
        self._assign(initial, written, inside)
        snapshot = _snapshot({name: before[name] for name in plan.mentioned if name in before})
        position = number.item()
        torch._check(position >= 0)
        torch._check(position < count)
        with _Writes() as writes:
            yield self._items.at(position + int(plan.peels))

        after, rows, appended = self._variables(), [], []
        for name, length in lengths.items():
            rows.append(_row_of(name, before[name][length:]))
            appended += before[name][length:]
            del before[name][length:]
        for name, value in (initial | {name: before.get(name) for name in numbers}).items():
            _require_same_form(name, value, after.get(name))
        carried = _tensors_in({name: after[name] for name in initial})
        if changes := snapshot.changes():
            raise RewriteError(f"it changes `{changes[0][0]}`")
        _require_own_writes(writes, written, [*_tensors_in(initial), *carried, *appended])

        results = markers.END(count, number, [*written, *carried], rows)[1:]
        self._assign(initial, written, results[: len(given)])
        for name, stacked in zip(lengths, results[len(given) :], strict=True):
            before[name].append(_Rows(stacked.flatten(0, 1)))
        if shared := writes.shared_among([*carried, *appended]):
            watch([*shared, *_tensors_in(self.values)])

    def _variables(self) -> dict[str, Any]:
        return {**self._frame.f_globals, **self._frame.f_locals}

    def _assign(self, initial: Variables, written: list[Tensor], tensors: list[Tensor]) -> None:
        for tensor, value in zip(written, tensors, strict=False):
            tensor.copy_(value)
        rest = iter(tensors[len(written) :])
        self.values = pytree.tree_map_only(Tensor, lambda _: next(rest), initial)


def _row_of(name: str, appended: list[Any]) -> Tensor:
    is_plain = appended and all(isinstance(each, Tensor) for each in appended)
    if not is_plain or free_unbacked_symbols([list(each.shape) for each in appended]):
        raise RewriteError(f"it does not append tensors of one shape to `{name}`")
    return torch.stack(appended)


def _snapshot(variables: Variables) -> attributes.Snapshot:
    holder = torch.nn.Module()
    for name, value in variables.items():
        if isinstance(value, Iterator | set | collections.deque):
            raise RewriteError(f"it may change `{name}`")
        owner = getattr(value, "__self__", value)
        if isinstance(owner, torch.nn.Module):
            holder._modules[name] = owner
        else:
            vars(holder)[name] = owner
    return attributes.Snapshot(holder)


def _require_own_writes(writes: _Writes, written: list[Tensor], passed: list[Tensor]) -> None:
    if writes.changed() - set(map(id, written)):
        raise RewriteError("it writes to a tensor from outside, other than by that tensor's name")
    if set(map(_memory_of, written)) & set(map(_memory_of, passed)):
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
