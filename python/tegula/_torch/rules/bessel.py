"""Bessel functions of the orders 0 and 1, computed in float64.

Each is split into what is known of it near 0, or far out, and a smooth rest that is fitted: in x
near 0, and in 1 / x far out.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import mpmath
import torch

from tegula._torch.builder import Tensor
from tegula._torch.rules.fitting import Fit
from tegula._torch.rules.table import Op, rule

_FAR = 8.0  # Where the two fits of I, J and Y meet.
_FAR_FOR_K = 2.0


def _exp(x: Tensor) -> Tensor:
    return x.apply("exponential")


_I0_NEAR = Fit(lambda x: mpmath.besseli(0, x) / mpmath.exp(x), _FAR)
_I0_FAR = Fit(lambda t: mpmath.besseli(0, 1 / t) / mpmath.exp(1 / t) / mpmath.sqrt(t), 1 / _FAR)


def _scaled_i0(x: Tensor, dtype: torch.dtype) -> Tensor:
    x = x.apply("abs")
    return (x < _FAR).select(_I0_NEAR.at(x, dtype), _I0_FAR.at(1 / x, dtype) * x.apply("rsqrt"))


def _i(order: int, x: Tensor, dtype: torch.dtype) -> Tensor:
    scaled = x.apply("chlo.bessel_i1e") if order else _scaled_i0(x, dtype)
    return scaled * _exp(x.apply("abs"))


@functools.cache
def _fits_of_k(order: int) -> tuple[Fit, Fit]:
    def near(x: Any) -> Any:
        singular = (-1) ** order * mpmath.log(x) * mpmath.besseli(order, x)
        return (mpmath.besselk(order, x) + singular) * x**order

    def far(t: Any) -> Any:
        return mpmath.besselk(order, 1 / t) * mpmath.exp(1 / t) / mpmath.sqrt(t)

    return Fit(near, _FAR_FOR_K), Fit(far, 1 / _FAR_FOR_K)


def _k(order: int, x: Tensor, dtype: torch.dtype, *, is_scaled: bool = False) -> Tensor:
    near_fit, far_fit = _fits_of_k(order)
    smooth, singular = near_fit.at(x, dtype), x.apply("log") * _i(order, x, dtype)
    near = smooth / x + singular if order else smooth - singular
    far = far_fit.at(1 / x, dtype) * x.apply("rsqrt")
    near, far = (near * _exp(x), far) if is_scaled else (near, far * _exp(-x))
    return x.equals(0).select(math.inf, (x < _FAR_FOR_K).select(near, far))


@functools.cache
def _fits_of_wave(order: int) -> tuple[Fit, Fit]:
    """Far out, J + iY is a slowly changing number times exp(ix) / sqrt(x). These are its parts."""

    @functools.cache
    def amplitude(t: Any) -> Any:
        return mpmath.hankel1(order, 1 / t) / mpmath.expj(1 / t) / mpmath.sqrt(t)

    return Fit(lambda t: amplitude(t).real, 1 / _FAR), Fit(lambda t: amplitude(t).imag, 1 / _FAR)


def _waves(order: int, x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """J and Y far out."""
    real, imaginary = (fit.at(1 / x, dtype) * x.apply("rsqrt") for fit in _fits_of_wave(order))
    cosine, sine = x.apply("cosine"), x.apply("sine")
    return real * cosine - imaginary * sine, real * sine + imaginary * cosine


@functools.cache
def _fit_of_j(order: int) -> Fit:
    return Fit(lambda x: mpmath.besselj(order, x) / x**order, _FAR)


def _j(order: int, x: Tensor, dtype: torch.dtype) -> Tensor:
    distance = x.apply("abs")
    near, far = _fit_of_j(order).at(distance, dtype), _waves(order, distance, dtype)[0]
    if order:
        near, far = near * x, far * x.apply("sign")
    return (distance < _FAR).select(near, far)


@functools.cache
def _fit_of_y(order: int) -> Fit:
    def smooth(x: Any) -> Any:
        singular = mpmath.log(x) * mpmath.besselj(order, x) - order / x
        return mpmath.bessely(order, x) - singular * 2 / mpmath.pi

    return Fit(smooth, _FAR)


def _y(order: int, x: Tensor, dtype: torch.dtype) -> Tensor:
    singular = x.apply("log") * _j(order, x, dtype) - order / x
    near = _fit_of_y(order).at(x, dtype) + singular * (2 / math.pi)
    return x.equals(0).select(-math.inf, (x < _FAR).select(near, _waves(order, x, dtype)[1]))


def _spherical_j0(x: Tensor, _: torch.dtype) -> Tensor:
    return x.equals(0).select(1, x.apply("abs").equals(math.inf).select(0, x.apply("sine") / x))


_FUNCTIONS: dict[str, Callable[[Tensor, torch.dtype], Tensor]] = {
    "i0 special_modified_bessel_i0": functools.partial(_i, 0),
    "special_i1 special_modified_bessel_i1": functools.partial(_i, 1),
    "special_i0e": _scaled_i0,
    "special_modified_bessel_k0": functools.partial(_k, 0),
    "special_modified_bessel_k1": functools.partial(_k, 1),
    "special_scaled_modified_bessel_k0": functools.partial(_k, 0, is_scaled=True),
    "special_scaled_modified_bessel_k1": functools.partial(_k, 1, is_scaled=True),
    "special_bessel_j0": functools.partial(_j, 0),
    "special_bessel_j1": functools.partial(_j, 1),
    "special_bessel_y0": functools.partial(_y, 0),
    "special_bessel_y1": functools.partial(_y, 1),
    "special_spherical_bessel_j0": _spherical_j0,
}


def _apply(function: Callable[[Tensor, torch.dtype], Tensor], op: Op, x: Tensor) -> Tensor:
    return function(x.to(torch.float64), op.dtype)


for _names, _function in _FUNCTIONS.items():
    rule(_names)(functools.partial(_apply, _function))
