"""Weights of a tensor subclass that wraps plain tensors, as torchao's quantized ones do.

While the model is traced, the plain tensors are its buffers, and each run wraps their stand-ins
anew. So the trace has the ops that the subclass runs on its parts.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from unittest import mock

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass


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


@contextlib.contextmanager
def unwrapped(module: torch.nn.Module) -> Iterator[list[Wrapper]]:
    """The module has the parts in place of each such weight, and is as it was afterwards."""
    wrappers = []
    with contextlib.ExitStack() as stack:
        for owner in module.modules():
            holders = owner._parameters, owner._buffers, vars(owner)
            held = itertools.chain.from_iterable(holder.items() for holder in holders)
            found = {name: value for name, value in held if is_wrapper(value)}
            for holder in holders if found else ():
                stack.enter_context(mock.patch.dict(holder))
                for name in found:
                    holder.pop(name, None)
            wrappers += [Wrapper(owner, n, _take_apart(owner, n, x)) for n, x in found.items()]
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
