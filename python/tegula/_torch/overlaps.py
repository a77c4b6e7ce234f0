"""Arguments of a graph of torch.compile that share memory with one that the graph writes to.

A compiled graph reads all its arguments before it writes to any, so it cannot serve such a call.
PyTorch looks for overlaps only in the call that it traces, and then takes every call to overlap in
just that way. So graphs are traced as if nothing overlapped, and each call is looked at.
"""

from collections.abc import Collection, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch

from tegula._arrays import as_numpy

# Whether two strided arrays meet is a hard problem. NumPy gives up after this many candidates.
_MOST_CANDIDATES: Any = 10_000  # NumPy's annotation admits only 0 and -1.


class OverlapError(Exception):
    """Raised before a call has changed anything."""


def traced_apart() -> Any:
    """A context to trace in."""
    finder = "torch._functorch._aot_autograd.runtime_wrappers.compute_overlapping_inputs"
    return mock.patch(finder, lambda *_: set())


def span_bytes(tensor: torch.Tensor) -> int:
    """From the start of its first element to the end of its last."""
    if tensor.is_contiguous() or not tensor.numel():
        return int(tensor.nbytes)
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return int((last + 1) * tensor.element_size())


def _share_elements(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Of two whose spans meet. They may still take turns, as the columns of a matrix do."""
    if any(x.is_conj() or x.is_neg() for x in (first, second)):
        return True
    try:
        return bool(np.shares_memory(as_numpy(first), as_numpy(second), _MOST_CANDIDATES))
    except np.exceptions.TooHardError:
        return True


def require_apart(arguments: Sequence[Any], written: Collection[int]) -> None:
    """`written` are the places of the arguments that must not overlap any other."""
    if not written:
        return
    starts = [(x.data_ptr(), at) for at, x in enumerate(arguments) if isinstance(x, torch.Tensor)]
    unfinished: list[tuple[int, int]] = []  # The end of each span, and the argument's place.
    for start, place in sorted(starts):
        unfinished = [(end, other) for end, other in unfinished if end > start]
        for _, other in unfinished:
            is_written = place in written or other in written
            if is_written and _share_elements(arguments[place], arguments[other]):
                raise OverlapError
        unfinished.append((start + span_bytes(arguments[place]), place))
