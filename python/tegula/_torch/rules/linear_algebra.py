"""Fourier transforms, and the factorizations that the compiler has."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tegula._torch import arrange, spelling
from tegula._torch.builder import Tensor, common_shape
from tegula._torch.combine import MAXIMUM, PRODUCT, SUM, reduce
from tegula._torch.rules.shapes import lower_triangle, upper_triangle
from tegula._torch.rules.table import Op, rule
from tegula._torch.spelling import Size, UnsupportedError, is_static


def _transform(
    op: Op, kind: str, x: Tensor, dimensions: Sequence[int], lengths: Sequence[Size], mode: int
) -> Tensor:
    """PyTorch divides by the number of points to the power of `mode` / 2."""
    if not is_static(lengths):
        raise UnsupportedError("the length of a transform must not be dynamic")
    order = [*arrange.others(x.rank, dimensions), *dimensions]
    result = op.builder.op(
        "fft",
        [arrange.transpose(x, order)],
        ([op.shape[dimension] for dimension in order], op.dtype),
        fft_type=f"#stablehlo<fft_type {kind}>",
        fft_length=spelling.array(lengths),
    )
    scale = math.prod(lengths) ** (kind.startswith("I") - mode / 2)
    return arrange.transpose(result * scale, [order.index(each) for each in range(x.rank)])


@rule("_fft_c2c")
def _complex_fft(op: Op, x: Tensor, dimensions: Sequence[int], mode: int, forward: bool) -> Tensor:
    lengths = [x.shape[dimension] for dimension in dimensions]
    return _transform(op, "FFT" if forward else "IFFT", x, dimensions, lengths, mode)


@rule("_fft_r2c")
def _real_fft(op: Op, x: Tensor, dimensions: Sequence[int], mode: int, one_sided: bool) -> Tensor:
    if not one_sided:
        return _complex_fft(op, op.exact(x), dimensions, mode, True)
    return _transform(op, "RFFT", x, dimensions, [x.shape[each] for each in dimensions], mode)


@rule("_fft_c2r")
def _inverse_real_fft(
    op: Op, x: Tensor, dimensions: Sequence[int], mode: int, last: Size
) -> Tensor:
    x = arrange.narrow(x, dimensions[-1], 0, last // 2 + 1)
    return _transform(op, "IRFFT", x, dimensions, [op.shape[each] for each in dimensions], mode)


def _call_lapack(name: str, x: Tensor, results: Sequence[Any], **attributes: str) -> list[Tensor]:
    """The last result is the status of each matrix."""
    letters = {torch.float32: "s", torch.float64: "d", torch.complex64: "c", torch.complex128: "z"}
    by_columns = [x.rank - 2, x.rank - 1, *reversed(range(x.rank - 2))]
    return x.builder.ops(
        "custom_call",
        [x],
        [*results, (x.shape[:-2], torch.int32)],
        (),
        is_pure=True,
        call_target_name=f'"lapack_{letters[x.dtype]}{name}_ffi"',
        operand_layouts=f"[dense<{by_columns}> : tensor<{x.rank}xindex>]",
        **attributes,
    )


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
    options = {"mhlo.backend_config": f"{{uplo = {ord('U' if upper else 'L')} : ui8}}"}
    factor, status = _call_lapack("potrf", x, [(x.shape, x.dtype)], **options)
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
    return _call_lapack("getrf", x, [(x.shape, x.dtype), (x.shape[:-1], torch.int32)])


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
