"""Fourier transforms."""

import math
from collections.abc import Sequence

from tegula._torch import arrange, spelling
from tegula._torch.builder import Tensor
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
