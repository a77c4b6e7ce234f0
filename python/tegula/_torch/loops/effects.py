"""Watches a turn for what it does, to tensors and to the state of Python."""

import collections
import contextlib
import dis
import pickle
import random
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from tegula._torch import attributes
from tegula._torch.plain_numbers import MACHINERY
from tegula._torch.rehearsal import spelled
from tegula._torch.rewriting.aliases import RewriteError

# The symbols of sizes that come from values, and the addresses of functions.
_NEW_IN_EACH_TURN = re.compile(r"\bz?uf?\d+\b|0x[0-9a-f]+")
# What these hold cannot be compared.
_OPAQUE = Iterator, collections.deque, random.Random, np.random.Generator, np.random.RandomState


def memory_of(tensor: Tensor) -> int:
    with torch._C.DisableTorchFunction():
        return id(tensor if tensor._base is None else tensor._base)


def tensors_in(value: Any) -> list[Tensor]:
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


class TensorWatch(torch.overrides.TorchFunctionMode):
    """Notes what a turn computes, and the tensors that it meets and has not made."""

    def __init__(self, spared: Sequence[Tensor] = ()) -> None:
        """Ops get copies in the place of `spared` tensors."""
        super().__init__()
        self._spared = {id(tensor) for tensor in spared}
        self._made: dict[int, Tensor] = {}
        self._outer: dict[int, tuple[Tensor, int]] = {}
        self._numbers: dict[int, int] = {}  # Of those that it has made, in order.
        self._steps: list[Any] = []

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():  # As the branches of `torch.cond` are traced.
            return function(*args, **(kwargs or {}))
        if getattr(getattr(function, "__self__", None), "__name__", "") == "data":
            raise RewriteError("it uses `.data`, which hides writes")
        for tensor in tensors_in((args, kwargs)):
            if id(tensor) not in self._made:
                self._outer.setdefault(id(tensor), (tensor, tensor._version))
        result = self._call(function, args, kwargs or {})
        name = getattr(function, "__name__", "")
        if tensors_in(result) or name in ("__setitem__", "item", "tolist"):
            self.note(name, args, kwargs or {})
        for tensor in tensors_in(result):
            self._made[id(tensor)] = tensor
            self._numbers.setdefault(id(tensor), len(self._numbers))
        return result

    def _call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        spared = [x for x in tensors_in((args, kwargs)) if id(x) in self._spared]
        copies = {id(tensor): tensor.clone() for tensor in spared}
        if copies:
            args, kwargs = pytree.tree_map(lambda x: copies.get(id(x), x), (args, kwargs))
        if function in (Tensor.__getitem__, Tensor.__setitem__):
            args = *_with_positions_selected(*args[:2]), *args[2:]
        result = function(*args, **kwargs)
        return next((tensor for tensor in spared if copies[id(tensor)] is result), result)

    def note(self, *step: Any) -> None:
        step = pytree.tree_map_only(np.ndarray, np.ndarray.tolist, step)
        self._steps.append(pytree.tree_map_only(torch.fx.GraphModule, lambda x: x.code, step))

    def repeats(self, other: "TensorWatch") -> bool:
        """Whether the two turns have computed the same from the same."""
        common = {id(x) for x in tensors_in(self._steps)} & {
            id(x) for x in tensors_in(other._steps)
        }
        return self._spelled(common) == other._spelled(common)

    def _spelled(self, common: set[int]) -> str:
        def identify(tensor: Tensor) -> Any:
            # No mode sees the results of `torch.cond` being made.
            return self._numbers.get(id(tensor), id(tensor) if id(tensor) in common else "unseen")

        return _NEW_IN_EACH_TURN.sub("", repr(spelled(self._steps, identify)))

    def shared_among(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Those whose memory is also another's of them, or is from outside."""
        outer = {memory_of(tensor) for tensor, _ in self._outer.values()}
        uses = collections.Counter([*outer, *map(memory_of, tensors)])
        return [x for x in tensors if uses[memory_of(x)] > 1 or id(x) not in self._made]

    def changed(self) -> set[int]:
        return {key for key, (tensor, seen) in self._outer.items() if tensor._version != seen}


def snapshot(variables: Mapping[str, Any]) -> attributes.Snapshot:
    holder = torch.nn.Module()
    for name, value in variables.items():
        owner = getattr(value, "__self__", value)
        if isinstance(owner, torch.nn.Module):
            holder._modules[name] = owner
        else:
            vars(holder)[name] = owner
    return attributes.Snapshot(holder)


def _generators() -> dict[str, bytes]:
    states = {"random": random.getstate(), "np.random": np.random.get_state()}
    return {name: pickle.dumps(state) for name, state in states.items()}


class StateWatch:
    """Notes changes to a turn's variables, and to the globals and closures of what it calls."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        for name, value in variables.items():
            if isinstance(value, (*_OPAQUE, set)):
                raise RewriteError(f"it may change `{name}`")
        self._snapshots = [snapshot(variables)]
        self._seen: set[CodeType] = set()
        self._changed: list[str] = []
        self._generators = _generators()

    @contextlib.contextmanager
    def watching_calls(self) -> Iterator[None]:
        earlier = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(earlier)

    def _on_call(self, frame: FrameType, *_: Any) -> None:
        code = frame.f_code
        if code in self._seen:
            return
        self._seen.add(code)
        if str(frame.f_globals.get("__name__")).partition(".")[0] in MACHINERY:
            return

        reached = {name: frame.f_locals.get(name) for name in code.co_freevars}
        for step in dis.get_instructions(code):
            is_shared = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
            if is_shared or step.opname == "STORE_GLOBAL":
                self._changed.append(step.argval)
            elif step.opname == "LOAD_GLOBAL":
                reached[step.argval] = frame.f_globals.get(step.argval)
        self._changed += [name for name, value in reached.items() if isinstance(value, _OPAQUE)]
        self._snapshots.append(snapshot(reached))

    def changes(self) -> list[str]:
        paths = [path for each in self._snapshots for path, _, _ in each.changes()]
        drawn = [name for name, state in _generators().items() if state != self._generators[name]]
        return [*paths, *self._changed, *drawn]
