"""Lets transformers' caches be arguments, at any position.

A layer with a sliding window counts its tokens in a Python number, and branches on whether it is
full. A trace would fix both. Here the count is an array, and the layer's methods have no branch.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch

from tegula._errors import InputError
from tegula._trees import Constant, Container, Tree

# A layer's count is the first of these that it has. With both, the second may stop at the window.
_COUNTS = "cumulative_length_int", "cumulative_length"
_GROWING, _FIXED = "DynamicSlidingWindowLayer", "StaticSlidingWindowLayer"


@dataclasses.dataclass(frozen=True)
class Count:
    """A number of a layer. It is an argument, and the names of the cache's sizes are not for it."""

    example: torch.Tensor


def _has_count(tree: Container) -> bool:
    return tree.class_name in (_GROWING, _FIXED) and any(name in tree.keys for name in _COUNTS)


def _is_count(layer: Container, key: Any, value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.ndim == 0 and layer.class_name.endswith("Layer") and "keys" in layer.keys
    return key in _COUNTS and _has_count(layer)


def with_counts(outline: Tree) -> Tree:
    """The outline of an example, in which each count of a layer is a `Count`."""
    if not isinstance(outline, Container):
        return outline
    children = list(map(with_counts, outline.children))
    for place, (key, child) in enumerate(zip(outline.keys, children, strict=False)):
        if isinstance(child, Constant) and _is_count(outline, key, child.value):
            children[place] = Constant(Count(torch.as_tensor(child.value)))
    return dataclasses.replace(outline, children=children)


def _containers(trees: Sequence[Tree]) -> Iterator[Container]:
    for tree in trees:
        if isinstance(tree, Container):
            yield tree
            yield from _containers(tree.children)


def _as_length(count: Any) -> Any:
    """Between two tensors, `arange` would have a size that nothing is known of."""
    if isinstance(count, torch.Tensor):
        count = count.item()
        torch._check(count >= 0)
    return count


def _counts_of(layer: Any) -> list[Any]:
    return [getattr(layer, name) for name in _COUNTS if hasattr(layer, name)]


def _length_of(queries: Any) -> Any:
    """transformers 4 gives their positions."""
    return queries.shape[0] if isinstance(queries, torch.Tensor) else queries


class _Layer:
    """Methods for transformers' classes."""

    cumulative_length: torch.Tensor
    keys: torch.Tensor
    values: torch.Tensor

    def get_seq_length(self) -> Any:
        return _as_length(_counts_of(self)[0])


class _Growing(_Layer):
    """It holds just the latest tokens."""

    sliding_window: int

    def get_mask_sizes(self, queries: Any) -> tuple[Any, Any]:
        held = self.keys.shape[-2]
        return held + _length_of(queries), self.cumulative_length - held

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        self.cumulative_length = self.cumulative_length + keys.shape[-2]
        both = torch.cat([self.keys, keys], -2), torch.cat([self.values, values], -2)
        if getattr(self, "record_past", False):
            raise InputError("a cache that records what has left its window is not supported")
        self.keys, self.values = (x[:, :, 1 - self.sliding_window :] for x in both)
        return both


class _Fixed(_Layer):
    """It holds the latest tokens from its start on. The causal mask hides the places after them."""

    def get_mask_sizes(self, queries: Any) -> tuple[Any, Any]:
        capacity = self.keys.shape[-2]
        return capacity + _length_of(queries), (_counts_of(self)[0] - capacity).clamp(min=0)

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        capacity, count = self.keys.shape[-2], keys.shape[-2]
        held = _counts_of(self)[0].clamp(max=capacity)
        kept = torch.arange(capacity) + (held + count - capacity).clamp(min=0)
        for total in _counts_of(self):
            total.add_(count)

        def extend(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
            room = torch.nn.functional.pad(old, (0, 0, 0, count))
            joined = room.index_copy(2, held + torch.arange(count), new)
            old.copy_(joined.index_select(2, kept))
            return joined

        return extend(self.keys, keys), extend(self.values, values)


def _padded_mask(mask: Any, length: Any, offset: Any, **_: Any) -> Any:
    """transformers compares the offset with the mask's length, to pad no more than it must."""
    return None if mask is None else torch.nn.functional.pad(mask, (0, length))


def _replacing(class_: type, name: str, replacement: Any) -> Any:
    """A layer that the model makes for itself has no count, and keeps its own method."""
    usual = getattr(class_, name)

    def method(layer: Any, *args: Any, **kwargs: Any) -> Any:
        has_count = isinstance(_counts_of(layer)[0], torch.Tensor)
        return (replacement if has_count else usual)(layer, *args, **kwargs)

    return mock.patch.object(class_, name, method)


def _patches(containers: Sequence[Container]) -> Iterator[Any]:
    if any(
        each.class_name == "StaticLayer" and "is_initialized" in each.keys for each in containers
    ):
        from transformers.cache_utils import StaticLayer

        length = StaticLayer.get_seq_length
        yield mock.patch.object(StaticLayer, "get_seq_length", lambda x: _as_length(length(x)))

    if any(map(_has_count, containers)):
        from transformers import cache_utils, masking_utils

        yield mock.patch.object(masking_utils, "prepare_padding_mask", _padded_mask)
        for class_name, ours in (_GROWING, _Growing), (_FIXED, _Fixed):
            for name in "get_seq_length", "get_mask_sizes", "update":
                yield _replacing(getattr(cache_utils, class_name), name, getattr(ours, name))


@contextlib.contextmanager
def traceable(arguments: Sequence[Tree]) -> Iterator[None]:
    """A context to run a model in, on arguments that were outlined `with_counts`."""
    with contextlib.ExitStack() as stack:
        for patch in _patches(list(_containers(arguments))):
            stack.enter_context(patch)
        yield
