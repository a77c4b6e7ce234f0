"""Fourier transforms."""

import math
from collections.abc import Sequence

import torch

from tegula._torch import arrange, combine, spelling
from tegula._torch.builder import Tensor, TensorType, elementwise
from tegula._torch.rules.table import Op, rule
from tegula._torch.spelling import Size, is_static


def _turns(numerators: Tensor, denominator: Tensor, dtype: torch.dtype) -> Tensor:
    """The roots of unity exp(-2 pi i numerators / denominator)."""
    fractions = (numerators % denominator).to(torch.float64) / denominator.to(torch.float64)
    parts = ((fractions * -math.tau).apply(name).to(dtype.to_real()) for name in ("cosine", "sine"))
    return elementwise("complex", *parts, dtype=dtype)


def _by_doubling(x: Tensor) -> Tensor:
    """The transform of rows whose length is a power of 2. Each of Stockham's steps joins the
    transforms of `width` elements in one half of a row with those in the other."""
    builder, last, length = x.builder, x.rank - 1, x.shape[-1]
    places, half = builder.iota([length]), builder.tensor(length, torch.int64) / 2

    def join(width: Tensor, x: Tensor) -> list[Tensor]:
        sources = places / (width * 2) * width + places % width
        even, odd = arrange.take(x, last, sources), arrange.take(x, last, sources + half)
        return [width * 2, even + _turns(places, width * 2, x.dtype) * odd]

    initial = [builder.tensor(1, torch.int64), x]
    return combine.loop(initial, lambda width, _: [width < length], join)[1]


def _of_any_length(x: Tensor) -> Tensor:
    """Bluestein's transform of rows: a convolution with a chirp, at a power of 2 in length."""
    builder, last, length = x.builder, x.rank - 1, x.shape[-1]
    count = builder.tensor(length, torch.int64)
    builder.require(count > 0, "there is no transform of an empty dimension")
    bits = 64 - (count * 2 - 2).apply("count_leading_zeros")
    padded = builder.sizes.measured(elementwise("shift_left", 1, bits))

    places = builder.iota([padded])
    distances = places.at_most(-places + padded)
    chirp = _turns(distances * distances, count * 2, x.dtype)
    signal = (places < count).select(arrange.take(x, last, places) * chirp, 0)
    spectrum = _by_doubling(signal) * _by_doubling(chirp.apply("chlo.conj"))
    convolved = _by_doubling(spectrum.apply("chlo.conj")).apply("chlo.conj") / padded
    return arrange.narrow(convolved * chirp, last, 0, length)


def _dynamic_transform(
    op: Op, kind: str, x: Tensor, dimensions: Sequence[int], lengths: Sequence[Size], mode: int
) -> Tensor:
    """StableHLO's op takes only static lengths. An inverse is the conjugate of the conjugate's."""
    x, is_inverse = x.to(x.dtype.to_complex()), kind.startswith("I")
    x = x.apply("chlo.conj") if is_inverse else x
    for dimension, length in zip(dimensions, lengths, strict=True):
        rows = arrange.move(x, [dimension], x.rank - 1)
        if kind == "IRFFT" and dimension == dimensions[-1]:
            places = op.builder.iota([length])
            rows = arrange.take(rows, x.rank - 1, places.at_most(-places + length))
            rows = (places * 2 > length).select(rows.apply("chlo.conj"), rows)
        rows = (
            _fft("FFT", rows, [length], (rows.shape, rows.dtype))
            if is_static([length])
            else _of_any_length(rows)
        )
        x = arrange.narrow(
            arrange.move(rows, [x.rank - 1], dimension), dimension, 0, op.shape[dimension]
        )
    x = x.apply("chlo.conj") if is_inverse else x
    points = op.builder.tensor(math.prod(lengths), torch.float64)
    x *= (points ** (-mode / 2)).to(x.dtype)
    return x if op.dtype.is_complex else x.apply("real", op.dtype)


def _fft(kind: str, x: Tensor, lengths: Sequence[Size], result: TensorType) -> Tensor:
    attributes = {"fft_type": f"#stablehlo<fft_type {kind}>", "fft_length": spelling.array(lengths)}
    return x.builder.op("fft", [x], result, **attributes)


def _transform(
    op: Op, kind: str, x: Tensor, dimensions: Sequence[int], lengths: Sequence[Size], mode: int
) -> Tensor:
    """PyTorch divides by the number of points to the power of `mode` / 2."""
    if not is_static(lengths):
        return _dynamic_transform(op, kind, x, dimensions, lengths, mode)
    order = [*arrange.others(x.rank, dimensions), *dimensions]
    shape = [op.shape[dimension] for dimension in order]
    result = _fft(kind, arrange.transpose(x, order), lengths, (shape, op.dtype))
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
