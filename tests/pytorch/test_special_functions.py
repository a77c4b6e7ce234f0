"""Special functions over their whole range, which PyTorch's own samples do not cover."""

import math

import mpmath
import pytest
import torch
from torch import special

from comparing import Lambda, assert_close, check, compile_


def quantile(p):
    tail = min(p, 1 - p)
    start = -mpmath.sqrt(-2 * mpmath.log(tail))
    root = mpmath.findroot(lambda z: mpmath.log(mpmath.ncdf(z) / tail), start)
    return root if p < 0.5 else -root


POSITIVE = [1e-30, 1e-3, 0.3, 1.5, 1.99, 2.0, 3.3, 4.0, 6.1, 7.99, 8.0, 13.0, 80.0]
REAL = [*POSITIVE, -0.3, -6.1, -9.0]
FUNCTIONS = {
    special.i0: (lambda x: mpmath.besseli(0, x), REAL),
    special.i0e: (lambda x: mpmath.besseli(0, x) * mpmath.exp(-abs(x)), [*REAL, 1e9]),
    special.i1: (lambda x: mpmath.besseli(1, x), REAL),
    special.modified_bessel_k0: (lambda x: mpmath.besselk(0, x), POSITIVE),
    special.scaled_modified_bessel_k1: (lambda x: mpmath.besselk(1, x) * mpmath.exp(x), POSITIVE),
    special.bessel_j0: (lambda x: mpmath.besselj(0, x), [*REAL, 1e9]),
    special.bessel_j1: (lambda x: mpmath.besselj(1, x), [*REAL, 1e9]),
    special.bessel_y0: (lambda x: mpmath.bessely(0, x), [*POSITIVE, 1e9]),
    special.bessel_y1: (lambda x: mpmath.bessely(1, x), [*POSITIVE, 1e9]),
    special.erfcx: (lambda x: mpmath.erfc(x) * mpmath.exp(x * x), [*REAL, 1e6]),
    special.ndtri: (quantile, [1e-37, 1e-9, 0.0049, 0.0051, 0.2, 0.7, 0.999, 1 - 1e-7]),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 3e-7), (torch.float64, 1e-13)])
def test_accuracy(dtype, tolerance):
    def evaluate(*arguments):
        return [function(x) for function, x in zip(FUNCTIONS, arguments, strict=True)]

    edges = [0, -1, math.nan]
    arguments = [torch.tensor([*edges, *places], dtype=dtype) for _, places in FUNCTIONS.values()]
    results = compile_(evaluate, *arguments)(*arguments)
    for function, x, result in zip(FUNCTIONS, arguments, results, strict=True):
        with mpmath.workdps(40):
            exact = [float(FUNCTIONS[function][0](mpmath.mpf(each))) for each in x[3:].tolist()]
        assert list(result[3:]) == pytest.approx(exact, rel=tolerance, abs=0), function.__name__
        assert list(result[:3]) == pytest.approx(function(x[:3]).tolist(), 1e-5, nan_ok=True)


def test_incomplete_gamma_functions():
    shapes = [0, 1e-3, 0.5, 1, 7.5, 300, 5e4, 2e6, 1e12, math.inf, -1]
    shapes = torch.tensor(shapes, dtype=torch.float64)[:, None]
    near = (shapes + shapes.sqrt() * torch.tensor([-1, 0, 0.5, 4])).nan_to_num(1, 1)
    x = torch.cat([near, shapes.T.expand(len(shapes), -1)], 1)
    both = Lambda(lambda shapes, x: (torch.igamma(shapes, x), torch.igammac(shapes, x)))
    check(both, (shapes, x), tolerance=2e-8)


def test_windows_of_any_length():
    def windows(x):
        length = x.shape[0]
        return (
            torch.hann_window(length),
            torch.hann_window(6, dtype=torch.float64),
            torch.hamming_window(length, False),
            torch.hamming_window(length, True, 0.6, beta=0.3),
            torch.blackman_window(length, periodic=False),
            torch.bartlett_window(length),
            torch.kaiser_window(length, False, 5.0),
            torch.kaiser_window(length),
        )

    calls = [(torch.ones(length),) for length in (8, 0, 1, 2, 401)]
    check(Lambda(windows), *calls, dynamic={0: ("length",)}, tolerance=1e-5)

    # These two routes meet the ops themselves.
    x, expected = calls[0][0], windows(*calls[0])
    assert_close(compile_(torch.export.export(Lambda(windows), (x,)))(x), expected)
    torch.testing.assert_close(
        torch.compile(windows, backend="tegula", fullgraph=True)(x), expected
    )


def test_fractions_and_divisors_at_the_ends_of_their_types():
    def parts(x, numbers):
        pairs = numbers, numbers[:, None]
        return *torch.frexp(x), *torch.frexp(x.float()), torch.gcd(*pairs), torch.lcm(*pairs)

    x = torch.tensor([0, 5e-324, -1e-310, 1e-42, 0.5, -3, 1e308, math.inf], dtype=torch.float64)
    numbers = torch.tensor([0, -1, 12, -18, 2**40, 7540113804746346429, 4660046610375530309])
    check(Lambda(parts), (x, numbers), tolerance=0)
