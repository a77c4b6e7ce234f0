"""Factorizations, through the calls of LAPACK that the compiler implements."""

from collections.abc import Sequence

import torch

from tegula._torch import arrange
from tegula._torch.builder import Tensor, TensorType, common_shape
from tegula._torch.combine import MAXIMUM, PRODUCT, SUM, reduce
from tegula._torch.rules.shapes import lower_triangle, upper_triangle
from tegula._torch.rules.table import Op, rule, shape_of
from tegula._torch.sizes import least
from tegula._torch.spelling import UnsupportedError, is_static


def _call_lapack(
    name: str, operands: Sequence[Tensor], results: Sequence[TensorType], **options: str
) -> list[Tensor]:
    """`name` is "real/complex" where the two differ. Each option is a letter."""
    x = operands[0]
    letters = {torch.float32: "s", torch.float64: "d", torch.complex64: "c", torch.complex128: "z"}
    routine = letters[x.dtype] + name.split("/")[-x.dtype.is_complex]
    by_columns = [x.rank - 2, x.rank - 1, *reversed(range(x.rank - 2))]
    fields = ", ".join(f"{key} = {ord(letter)} : ui8" for key, letter in options.items())
    return x.builder.ops(
        "custom_call",
        operands,
        results,
        call_target_name=f'"lapack_{routine}_ffi"',
        operand_layouts=f"[dense<{by_columns}> : tensor<{x.rank}xindex>]",
        backend_config=f"{{{fields}}}",
    )


def _like(x: Tensor) -> TensorType:
    return x.shape, x.dtype


def _status_of(x: Tensor) -> TensorType:
    return x.shape[:-2], torch.int32


def _checked(status: Tensor, is_wanted: bool = True) -> Tensor:
    if is_wanted:
        has_failed = reduce(status.differs(0), MAXIMUM)
        status.builder.require(~has_failed, "a matrix is singular, or not positive definite")
    return status


@rule("_linalg_check_errors")
def _check_errors(op: Op, status: Tensor, name: str, is_matrix: bool) -> None:
    _checked(status)


@rule("linalg_cholesky_ex")
def _cholesky(op: Op, x: Tensor, upper: bool, check_errors: bool) -> list[Tensor]:
    results = [_like(x), _status_of(x)]
    factor, status = _call_lapack("potrf", [x], results, uplo="U" if upper else "L")
    triangle = upper_triangle if upper else lower_triangle
    return [triangle(op, factor, 0), _checked(status, check_errors)]


rule("cholesky")(lambda op, x, upper: _cholesky(op, x, upper, check_errors=True)[0])


@rule("linalg_solve_triangular")
def _solve_triangular(
    op: Op, matrix: Tensor, sides: Tensor, upper: bool, left: bool, unitriangular: bool
) -> Tensor:
    batch = common_shape([matrix.shape[:-2], sides.shape[:-2]])
    operands = [x.broadcast((*batch, *x.shape[-2:])) for x in (matrix, sides)]
    return op.builder.op(
        "triangular_solve",
        operands,
        (operands[1].shape, sides.dtype),
        left_side=str(left).lower(),
        lower=str(not upper).lower(),
        unit_diagonal=str(unitriangular).lower(),
        transpose_a="#stablehlo<transpose NO_TRANSPOSE>",
    )


def _factor(x: Tensor) -> list[Tensor]:
    """A square matrix's L and U in one, its pivots counted from 1, and its status."""
    return _call_lapack("getrf", [x], [_like(x), (x.shape[:-1], torch.int32), _status_of(x)])


def _solve(op: Op, matrix: Tensor, sides: Tensor) -> list[Tensor]:
    factors, pivots, status = _factor(matrix)
    if not is_static(pivots.shape):
        raise UnsupportedError("the matrices must not have dynamic sizes")
    name = '"cu_lu_pivots_to_permutation"'
    order = op.builder.op(
        "custom_call", [pivots - 1], (pivots.shape, torch.int32), call_target_name=name
    )
    batch = common_shape([matrix.shape[:-2], sides.shape[:-2]])
    rows = {len(batch): order.broadcast((*batch, order.shape[-1]))}
    sides = arrange.gather(sides.broadcast((*batch, *sides.shape[-2:])), rows, 0, range(len(batch)))
    sides = _solve_triangular(op, factors, sides, upper=False, left=True, unitriangular=True)
    sides = _solve_triangular(op, factors, sides, upper=True, left=True, unitriangular=False)
    return [sides, factors, pivots, status]


def _identity(like: Tensor) -> Tensor:
    return like.builder.iota(like.shape[-2:], 0).equals(like.builder.iota(like.shape[-2:], 1))


@rule("linalg_inv_ex")
def _invert(op: Op, x: Tensor, check_errors: bool) -> list[Tensor]:
    inverse, *_, status = _solve(op, x, op.exact(_identity(x)))
    return [inverse, _checked(status, check_errors)]


@rule("_linalg_solve_ex")
def _solve_system(
    op: Op, matrix: Tensor, sides: Tensor, left: bool, check_errors: bool
) -> list[Tensor | None]:
    def turned(x: Tensor) -> Tensor:
        return x if left else arrange.move(x, [x.rank - 1], x.rank - 2)

    if sides.rank == 1 or sides.shape == matrix.shape[:-1]:
        sides = arrange.unsqueeze(sides, sides.rank)
    solution, *_, status = _solve(op, turned(matrix), turned(sides))
    return [turned(solution), None, None, _checked(status, check_errors)]


def _signed_pivots(x: Tensor) -> Tensor:
    """Numbers whose product is the determinant."""
    factors, pivots, _ = _factor(x)
    diagonal = reduce(_identity(x).select(factors, 0), SUM, [x.rank - 1])
    is_swapped = pivots.differs(x.builder.iota(pivots.shape, x.rank - 2, torch.int32) + 1)
    return is_swapped.select(-diagonal, diagonal)


@rule("_linalg_det")
def _determinant(op: Op, x: Tensor) -> list[Tensor | None]:
    return [reduce(_signed_pivots(x), PRODUCT, [x.rank - 2]), None, None]


@rule("_linalg_slogdet")
def _log_determinant(op: Op, x: Tensor) -> list[Tensor | None]:
    pivots, last = _signed_pivots(x), [x.rank - 2]
    logarithms = pivots.apply("abs", x.dtype.to_real()).apply("log")
    return [reduce(pivots.apply("sign"), PRODUCT, last), reduce(logarithms, SUM, last), None, None]


@rule("linalg_qr")
def _orthogonal_triangular(op: Op, x: Tensor, mode: str) -> list[Tensor]:
    rows, columns = x.shape[-2:]
    scales = (*x.shape[:-2], least(rows, columns)), x.dtype
    factors, taus = _call_lapack("geqrf", [x], [_like(x), scales])
    kept = shape_of(op.results[1])[-2]
    triangle = upper_triangle(op, arrange.narrow(factors, x.rank - 2, 0, kept), 0)
    if mode == "r":
        return [op.builder.full([0], 0, x.dtype), triangle]
    factors = arrange.pad(factors, [(0, kept - columns)], 0)
    return [*_call_lapack("orgqr/ungqr", [factors, taus], [_like(factors)]), triangle]


@rule("_linalg_eigh")
def _eigensystem(op: Op, x: Tensor, triangle: str, wants_vectors: bool) -> list[Tensor | None]:
    results = [_like(x), (op.shape, op.dtype), _status_of(x)]
    vectors, values, _ = _call_lapack("syevd/heevd", [x], results, uplo=triangle.upper())
    return [values, vectors if wants_vectors else None]


@rule("_linalg_svd")
def _singular_system(
    op: Op, x: Tensor, is_full: bool, wants_vectors: bool, driver: None
) -> list[Tensor | None]:
    op.builder.require(~reduce(x.is_nan(), MAXIMUM), "a matrix has a NaN")
    *batch, rows, columns = x.shape
    count, mode = least(rows, columns), ("A" if is_full else "S") if wants_vectors else "N"
    results = [
        _like(x),
        ((*batch, count), x.dtype.to_real()),
        ((*batch, rows, rows if mode == "A" else count), x.dtype),
        ((*batch, columns if mode == "A" else count, columns), x.dtype),
        _status_of(x),
    ]
    _, values, left, right, _ = _call_lapack("gesdd", [x], results, mode=mode)
    return [left, values, right] if wants_vectors else [None, values, None]
