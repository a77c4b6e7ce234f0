"""Writes through views that may repeat or skip elements: `unfold`, `expand` and `as_strided`.

To remove a write, PyTorch rebuilds the viewed tensor from the view. For these views that zeroes the
elements between windows, adds a rounded difference, or fails. Here the view is taken of the
elements' numbers too, and the new values are put at those.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

aten = torch.ops.aten
_LOSSY = aten.unfold.default, aten.expand.default, aten.as_strided.default
# The writes that eager PyTorch allows to an expanded tensor.
_MAY_OVERLAP = {"fill_", "zero_", "masked_fill_", "index_fill_", "index_put_", "_index_put_impl_"}
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class _Step:
    op: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    part: int | None  # Which of a list of views.

    def take(self, x: torch.Tensor) -> Any:
        views = self.op(x, *self.args, **self.kwargs)
        return views if self.part is None else views[self.part]


@dataclass(frozen=True)
class _View:
    root: torch.Tensor  # What the tensor is a view of, through any number of steps.
    steps: Sequence[_Step] = ()

    @property
    def is_lossy(self) -> bool:
        return any(step.op in _LOSSY for step in self.steps)


def _reads_alike(view: torch.Tensor, root: torch.Tensor) -> bool:
    has_same_signs = view.is_conj() == root.is_conj() and view.is_neg() == root.is_neg()
    return bool(view.dtype == root.dtype and has_same_signs)


def _is_expanded(x: torch.Tensor) -> bool:
    pairs = zip(x.shape, x.stride(), strict=True)
    return any(
        statically_known_true(n > 1) and statically_known_true(step == 0) for n, step in pairs
    )


def _differs(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    """In any bit."""
    if old.is_complex():
        return _differs(old.real, new.real) | _differs(old.imag, new.imag)
    if old.is_floating_point():
        old, new = (x.view(_BITS[x.itemsize]) for x in (old, new))
    return old != new


def _write(view: _View, old: torch.Tensor, new: torch.Tensor) -> None:
    root = view.root
    if not _reads_alike(old, root):
        raise NotImplementedError("a write through an overlapping view of another element type")

    # The numbers lie in memory as the root's elements do, since `as_strided` reads that.
    count = root.numel()
    numbers = torch.arange(count, device=root.device).view(root.shape)
    places = torch.empty_like(root, dtype=torch.int64).copy_(numbers)
    if any(step.op is aten.as_strided.default for step in view.steps) and not (
        statically_known_true(root.storage_offset() == 0) and places.stride() == root.stride()
    ):
        raise NotImplementedError("a write through as_strided to a part of a larger tensor")
    for step in view.steps:
        places = step.take(places)

    # An element that the view has several times takes the value that has changed.
    elements = torch.cat([root.reshape(count), root.new_zeros(1)])
    elements = elements.index_put((torch.where(_differs(old, new), places, count),), new)
    root.copy_(elements[:count].view(root.shape))


def _written(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that an op writes elements to."""
    if not op._schema.is_mutable or torch.Tag.inplace_view in op.tags:
        return []
    parameters = op._schema.arguments
    given = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
    names = [each.name for each in parameters if each.alias_info and each.alias_info.is_write]
    return list(pytree.tree_leaves([given.get(name) for name in names]))


def _is_plain_view(op: Any) -> bool:
    """A composite is noted by its parts. `lift_fresh` makes a new tensor."""
    return bool(op.is_view) and not op._can_decompose() and op is not aten.lift_fresh.default


def _replaced(values: Any, replacements: dict[int, Any]) -> Any:
    return pytree.tree_map(lambda value: replacements.get(id(value), value), values)


class _Views:
    """The views that have been taken in one trace."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[torch.Tensor, _View]] = {}  # By the tensor's id.

    def of(self, tensor: Any) -> _View:
        return self._known[id(tensor)][1] if id(tensor) in self._known else _View(tensor)

    def note(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        if torch.Tag.inplace_view in op.tags and id(args[0]) in self._known:  # Such as `t_`.
            op = getattr(getattr(aten, op._opname.rstrip("_")), op._overloadname, op)
        elif not _is_plain_view(op) or result is args[0]:
            return
        source = self.of(args[0])
        for part, tensor in enumerate(result) if isinstance(result, list) else [(None, result)]:
            step = _Step(op, args[1:], kwargs, part)
            self._known[id(tensor)] = tensor, _View(source.root, [*source.steps, step])

    def of_storage(self, x: Any, shape: Any, strides: Any, offset: Any = None) -> tuple[Any, ...]:
        """The arguments of `as_strided`, which may read outside the view that it is given."""
        root = self.of(x).root
        if root is x or not _reads_alike(x, root):
            return x, shape, strides, offset
        return root, shape, strides, x.storage_offset() if offset is None else offset

    def run_on_copies(self, op: Any, args: Any, kwargs: Any, written: Sequence[Any]) -> Any:
        if op._opname not in _MAY_OVERLAP and any(map(_is_expanded, written)):
            raise RuntimeError(f"{op} writes to a tensor that has an element several times")
        copies = {id(x): x.clone(memory_format=torch.contiguous_format) for x in written}
        result = op(*_replaced(args, copies), **_replaced(kwargs, copies))
        for x in written:
            _write(self.of(x), x, copies[id(x)])
        return _replaced(result, {id(copies[id(x)]): x for x in written})


def exact_view_writes() -> Any:
    """A context to trace in."""
    dispatch: Callable[..., Any] = FunctionalTensorMode.__torch_dispatch__
    views = _Views()

    def dispatched(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(op, torch._ops.OpOverload):
            return dispatch(mode, op, types, args, kwargs)
        kwargs = kwargs or {}
        if written := [x for x in _written(op, args, kwargs) if views.of(x).is_lossy]:
            with mode:
                return views.run_on_copies(op, args, kwargs, written)

        if op is aten.as_strided.default:
            args = views.of_storage(*args)
        result = dispatch(mode, op, types, args, kwargs)
        views.note(op, args, kwargs, result)
        return result

    return mock.patch.object(FunctionalTensorMode, "__torch_dispatch__", dispatched)
