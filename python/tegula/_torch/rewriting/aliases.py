"""A rewritten statement may give a copy where eager mode shares memory. Only a write can tell."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

from torch import Tensor

from tegula._errors import Error

_WATCHED: ContextVar[list[tuple[Tensor, int]]] = ContextVar("watched")


class RewriteError(Error):
    """The new statement cannot stand for the old one."""


def watch(tensors: Iterable[Tensor]) -> None:
    _WATCHED.get().extend((tensor, tensor._version) for tensor in tensors)


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """A context to trace in. It fails if a tensor is written to after it is given to `watch`."""
    token = _WATCHED.set([])
    try:
        yield
        if any(tensor._version != version for tensor, version in _WATCHED.get()):
            raise RewriteError("a tensor that it has kept a view of is written to after it")
    finally:
        _WATCHED.reset(token)
