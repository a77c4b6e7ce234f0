"""Linear algebra that follows from the factorizations and the triangular solve."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, linalg
from torch.nn import functional

from tegula._torch.derived.checks import require

aten = torch.ops.aten


def _solve_triangular(
    sides: Tensor,
    matrix: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> tuple[Tensor, Tensor]:
    turned, is_upper = (matrix.mT, not upper) if transpose else (matrix, upper)
    solution = linalg.solve_triangular(turned, sides, upper=is_upper, unitriangular=unitriangular)
    return solution, matrix.expand(*solution.shape[:-2], -1, -1).clone()


def _solve_by_cholesky(sides: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mH if upper else factor
    halfway = linalg.solve_triangular(lower, sides, upper=False)
    return linalg.solve_triangular(lower.mH, halfway, upper=True)


def _invert_by_cholesky(factor: Tensor, upper: bool = False) -> Tensor:
    require(factor.diagonal(0, -2, -1) != 0, "a matrix is singular")
    identity = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    return _solve_by_cholesky(identity.expand(factor.shape), factor, upper)


def _permuted_triangles(x: Tensor, *, pivot: bool = True) -> Any:
    return tuple(torch.lu_unpack(*linalg.lu_factor_ex(x, pivot=pivot)[:2]))


def _reflect(
    reflectors: Tensor, scales: Tensor, x: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    square = functional.pad(reflectors, (0, reflectors.shape[-2] - reflectors.shape[-1]))
    rotation = linalg.householder_product(square, scales)
    rotation = rotation.mH if transpose else rotation
    return rotation @ x if left else x @ rotation


def _reciprocals(values: Tensor, absolute: Any, relative: Any) -> Tensor:
    """Zero for the singular values or eigenvalues that are within either tolerance of it."""
    largest = functional.pad(values.abs(), (0, 1)).amax(-1)
    least = (largest * relative).clamp(min=absolute)
    return torch.where(values.abs() > least[..., None], 1 / values, 0)


def _rounding_of(x: Tensor) -> Any:
    return torch.finfo(x.dtype).eps * torch.sym_max(*x.shape[-2:])


def _pseudo_inverse(
    x: Tensor, *, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian: bool = False
) -> Tensor:
    if hermitian:
        values, left = linalg.eigh(x)
        right = left.mH
    else:
        left, values, right = linalg.svd(x, full_matrices=False)
    absolute = values.new_zeros(()) if atol is None else atol
    relative = (absolute <= 0).double() * _rounding_of(x) if rtol is None else rtol
    return (right.mH * _reciprocals(values, absolute, relative)[..., None, :]) @ left.mH


def _least_squares(
    _: Any, input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> Any:
    """The driver decides only which results are empty. PyTorch also empties the residuals where a
    rank is not full, which one signature cannot do."""
    driver = (driver or "gelsy").lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise ValueError(f"lstsq has no driver {driver}")
    is_vector = b.ndim == 1 or (b.ndim == input.ndim - 1 and b.shape == input.shape[:-1])
    sides = b[..., None] if is_vector else b

    left, values, right = linalg.svd(input, full_matrices=False)
    rounding = torch.finfo(input.dtype).eps / 2 if rcond is not None and rcond < 0 else rcond
    relative = 0 if driver == "gels" else _rounding_of(input) if rounding is None else rounding
    reciprocals = _reciprocals(values, 0, relative)
    if driver == "gels":
        require(reciprocals != 0, "a matrix does not have full rank")
    solution = right.mH @ (reciprocals[..., None] * (left.mH @ sides))

    residuals = values.new_empty(0)
    if driver != "gelsy" and input.shape[-2] > input.shape[-1]:
        residuals = (input @ solution - sides).abs().square().sum(-2)
    rank = (reciprocals != 0).sum(-1)
    results = (
        solution[..., 0] if is_vector else solution,
        residuals,
        rank.new_empty(0) if driver == "gels" else rank,
        values if driver in ("gelsd", "gelss") else values.new_empty(0),
    )
    return torch.return_types.linalg_lstsq(results)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.cholesky_inverse.default: _invert_by_cholesky,
    aten.cholesky_solve.default: _solve_by_cholesky,
    aten.linalg_lu.default: _permuted_triangles,
    aten.linalg_pinv.atol_rtol_tensor: _pseudo_inverse,
    aten.ormqr.default: _reflect,
    aten.triangular_solve.default: _solve_triangular,
}
SUBSTITUTES: dict[Any, Callable[..., Any]] = {linalg.lstsq: _least_squares}
