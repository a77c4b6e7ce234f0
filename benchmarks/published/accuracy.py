"""Judges a result against PyTorch's in f32, by the length of their difference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The narrow limits catch only results that are wrong. What rounding costs is in the tables.
# Dynamic int8 moves whisper-tiny by 0.54 in every engine, and a result of zeros would be at 1.
LIMITS = {"f32": 1e-3, "bf16": 0.15, "int8": 0.75}


def relative_error(precision: str, results: Sequence[Any], expected: list[NDArray[Any]]) -> float:
    """As a share of the expected result's length. Raises if it is too large for the precision.

    An error of E that is not along the result leaves a cosine of about 1 - E * E / 2.
    """
    if len(results) != 1:
        raise ValueError(f"{len(results)} results, where one was expected")
    got, want = np.asarray(results[0], np.float64), expected[0].astype(np.float64)
    if got.shape != want.shape:
        raise ValueError(f"the result has the shape {got.shape}, not {want.shape}")

    error = float(np.sqrt(np.square(got - want).sum() / np.square(want).sum()))
    if not error <= LIMITS[precision]:  # Also if it is NaN.
        raise ValueError(f"the result is wrong by {error:.2g} of its length")
    return error
