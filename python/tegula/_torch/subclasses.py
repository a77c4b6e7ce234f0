"""Weights of a tensor subclass that wraps plain tensors, as torchao's quantized ones do.

While the model is traced, the plain tensors are its buffers, and each run wraps their stand-ins
anew. So the trace has the ops that the subclass runs on its parts.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from tegula._torch.processes import dtensors

# Ends the name of the buffer that stands for a DTensor, or for a weight that has no values.
SHARD_SUFFIX = "__shard"


def is_wrapper(value: object) -> bool:
    return bool(is_traceable_wrapper_subclass(value))


@dataclass(frozen=True)
class Wrapper:
    owner: torch.nn.Module
    name: str
    build: Callable[[], torch.Tensor]  # From the owner's buffers as they are then.


def _take_apart(
    owner: torch.nn.Module, name: str, tensor: torch.Tensor
) -> Callable[[], torch.Tensor]:
    if not is_wrapper(tensor):
        owner._buffers[name] = tensor.detach()
        return functools.partial(getattr, owner, name)

    keys, facts = tensor.__tensor_flatten__()
    parts = {key: _take_apart(owner, f"{name}_{key}", getattr(tensor, key)) for key in keys}
    kind, shape, strides = type(tensor), tensor.shape, tensor.stride()

    def build() -> torch.Tensor:
        inner = {key: part() for key, part in parts.items()}
        return kind.__tensor_unflatten__(inner, facts, shape, strides)

    return build


def _as_shard(
    owner: torch.nn.Module, name: str, tensor: torch.Tensor, is_for_all: bool
) -> Callable[[], torch.Tensor]:
    name += SHARD_SUFFIX
    if not dtensors.is_dtensor(tensor):
        owner._buffers[name] = torch.empty_like(tensor, device="cpu")
        return functools.partial(getattr, owner, name)
    passage = dtensors.passage_of(dtensors.Layout.of(tensor), is_for_all=is_for_all)
    owner._buffers[name] = passage.stand_in(tensor)
    return lambda: passage.enter(getattr(owner, name))


def _holders_in(owner: torch.nn.Module) -> tuple[dict[str, Any], ...]:
    return owner._parameters, owner._buffers, vars(owner)


def tensors_of(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Its parameters, buffers and attributes, under each name that they have."""
    for path, owner in module.named_modules(remove_duplicate=False):
        for name, value in itertools.chain(*(each.items() for each in _holders_in(owner))):
            if isinstance(value, torch.Tensor):
                yield f"{path}.{name}".lstrip("."), value


@contextlib.contextmanager
def unwrapped(module: torch.nn.Module, *, is_for_all: bool = False) -> Iterator[list[Wrapper]]:
    """The module has the parts in place of each such weight, and is as it was afterwards.

    In a trace for all processes, a weight on the meta device is replaced too.
    """

    def is_shard(value: Any) -> bool:
        is_absent = is_for_all and isinstance(value, torch.Tensor) and value.is_meta
        return is_absent or dtensors.is_dtensor(value)

    def wrapper(owner: torch.nn.Module, name: str, tensor: torch.Tensor) -> Wrapper:
        if is_shard(tensor):
            return Wrapper(owner, name, _as_shard(owner, name, tensor, is_for_all))
        return Wrapper(owner, name, _take_apart(owner, name, tensor))

    wrappers = []
    with contextlib.ExitStack() as stack:
        for owner in module.modules():
            holders = _holders_in(owner)
            held = itertools.chain.from_iterable(holder.items() for holder in holders)
            found = {name: value for name, value in held if is_wrapper(value) or is_shard(value)}
            for holder in holders if found else ():
                stack.enter_context(mock.patch.dict(holder))
                for name in found:
                    holder.pop(name, None)
            wrappers += [wrapper(owner, *each) for each in found.items()]
        yield wrappers


@contextlib.contextmanager
def rebuilt(wrappers: Sequence[Wrapper]) -> Iterator[None]:
    """For one run of the model."""
    try:
        for each in wrappers:
            vars(each.owner)[each.name] = each.build()
        yield
    finally:
        for each in wrappers:
            vars(each.owner).pop(each.name, None)
