"""Smooth functions as sums of Chebyshev polynomials, which are fitted when they are first used."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath  # SymPy needs it, and PyTorch SymPy.
import torch

from tegula._torch.builder import Tensor
from tegula._torch.combine import working_type

_POINTS = 40
_DIGITS = 25


@dataclass(frozen=True)
class Fit:
    """A function of mpmath's numbers, from 0 to `end`. It is never evaluated at either."""

    function: Callable[[Any], Any]
    end: float

    @functools.cached_property
    def _weights(self) -> list[float]:
        with mpmath.workdps(_DIGITS):
            angles = [mpmath.pi * (point + 0.5) / _POINTS for point in range(_POINTS)]
            values = [self.function((mpmath.cos(angle) + 1) * self.end / 2) for angle in angles]
            sums = [
                mpmath.fdot(values, [mpmath.cos(order * angle) for angle in angles])
                for order in range(_POINTS)
            ]
            return [float(each * (2 if order else 1) / _POINTS) for order, each in enumerate(sums)]

    def at(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """By Clenshaw's recurrence, with the terms that show in a result of the type `dtype`."""
        negligible = max(map(abs, self._weights)) * torch.finfo(working_type(dtype)).eps / 64
        degree = max(at for at, weight in enumerate(self._weights) if abs(weight) > negligible)
        place = x * (2 / self.end) - 1
        twice = place + place
        current = previous = x.builder.tensor(0, x.dtype)
        for weight in self._weights[degree:0:-1]:
            current, previous = twice * current - previous + weight, current
        return place * current - previous + self._weights[0]
