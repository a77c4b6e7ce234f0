"""PyTorch's ops and functions, written in its other ones. They are traced as the model is.

Each family has `DECOMPOSITIONS`, for ops that PyTorch traces but cannot take apart, or
`SUBSTITUTES`, for functions that it cannot trace, or only with fixed sizes or the wrong types. A
substitute is given the function that it stands for, and then the caller's arguments.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from tegula._torch.derived import (
    alignment,
    histograms,
    matrices,
    statistics,
    suppression,
    tapers,
    values,
)

DECOMPOSITIONS = histograms.DECOMPOSITIONS | matrices.DECOMPOSITIONS | tapers.DECOMPOSITIONS
_SUBSTITUTES = {
    function: substitute
    for family in (alignment, histograms, matrices, statistics, tapers, values)
    for function, substitute in family.SUBSTITUTES.items()
}


class _Substituting(torch.overrides.TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling() or function not in _SUBSTITUTES:
            return function(*args, **(kwargs or {}))
        return _SUBSTITUTES[function](function, *args, **(kwargs or {}))


@contextlib.contextmanager
def substituting() -> Iterator[None]:
    """A context for `torch.export` to run a module in."""
    with _Substituting(), suppression.for_any_boxes():
        yield
