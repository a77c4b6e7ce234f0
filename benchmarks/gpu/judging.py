"""Decides whether a workload's result is the reference's.

The norm of the error finds what is a little off everywhere. It would miss one bad tile among
thousands, so each element has a bound too. No comparison with a NaN holds, so NaN never passes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

# An element may be off by this many tolerances, of its own magnitude plus that of its row.
ELEMENT_SLACK = 8
PART_ELEMENTS = 1 << 18


class WrongResult(Exception):
    pass


def _parts(
    got: NDArray[Any], expected: NDArray[Any], order: NDArray[np.intp] | None
) -> Iterator[tuple[int, NDArray[Any], NDArray[Any]]]:
    """Matrices that fit in a cache, each with the offset of its first element."""
    if order is None:
        got, expected, order = got[None], expected[None], np.zeros(1, np.intp)
    width = got.shape[-1]
    rows, wanted = got.reshape(-1, width), expected.reshape(-1, width)
    member_rows, step = len(rows) // len(order), max(1, PART_ELEMENTS // width)
    for first in range(0, len(rows), step):
        members, inner = np.divmod(np.arange(first, min(first + step, len(rows))), member_rows)
        yield (
            first * width,
            rows[first : first + step],
            wanted[order[members] * member_rows + inner],
        )


def judge(
    got: NDArray[Any], expected: NDArray[Any], order: NDArray[np.intp] | None, tolerance: float
) -> float:
    """Returns the norm of the error as a share of the result's, or raises `WrongResult`.

    With an `order`, `got` stands for `expected[order]`. Integers must be equal.
    """
    shape = expected.shape if order is None else (len(order), *expected.shape[1:])
    if got.shape != shape:
        raise WrongResult(f"has the shape {got.shape}, and not {shape}")
    if expected.dtype.kind == "i":
        tolerance = 0

    error_squares = squares = 0.0
    for offset, part, wanted in _parts(got, expected, order):
        difference = np.abs(part.astype(wanted.dtype) - wanted, dtype=np.float32)
        magnitudes = np.abs(wanted, dtype=np.float32)
        row_squares = np.einsum("ij,ij->i", magnitudes, magnitudes)
        magnitudes += np.sqrt(row_squares / part.shape[1])[:, None]
        is_near = difference <= ELEMENT_SLACK * tolerance * magnitudes
        if not is_near.all():
            first = int(is_near.argmin())
            at = [int(x) for x in np.unravel_index(offset + first, shape)]
            raise WrongResult(f"at {at}: got {part.flat[first]}, expected {wanted.flat[first]}")
        error_squares += float(np.einsum("ij,ij->", difference, difference))
        squares += float(row_squares.sum())

    error = float(np.sqrt(error_squares / squares)) if error_squares else 0.0
    if not error <= tolerance:
        raise WrongResult(f"has an error of {error:.1e} of its norm, and may have {tolerance:.1e}")
    return error
