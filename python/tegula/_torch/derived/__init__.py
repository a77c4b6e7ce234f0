"""PyTorch's ops and functions, written in its other ones. They are traced as the model is.

Each family has `DECOMPOSITIONS`, for ops that PyTorch traces but cannot take apart, or
`SUBSTITUTES`, for functions that it cannot trace, or only with fixed sizes or the wrong types. A
substitute is given the function that it stands for, and then the caller's arguments.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from tegula._errors import InputError
from tegula._torch.derived import (
    alignment,
    histograms,
    matrices,
    statistics,
    suppression,
    tapers,
    values,
)
from tegula._torch.rules.random import NO_GENERATOR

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
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():  # As the branches of `torch.cond` are traced.
            return function(*args, **kwargs)
        if kwargs.get("generator") is not None:  # A trace would not keep it.
            raise InputError(f"{function.__name__}: {NO_GENERATOR}")
        if function in _SUBSTITUTES:
            return _SUBSTITUTES[function](function, *args, **kwargs)
        return function(*args, **kwargs)


@contextlib.contextmanager
def substituting() -> Iterator[None]:
    """A context for `torch.export` to run a module in."""
    with _Substituting(), suppression.for_any_boxes():
        yield
