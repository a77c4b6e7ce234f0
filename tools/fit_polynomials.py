"""Fits the polynomials of the compiler's math functions, and writes their headers.

    python tools/fit_polynomials.py

Each polynomial is the shortest whose weighted error is within a bound, which is a fraction of the
type's rounding error. The weight turns an error of the polynomial into the relative error of the
function that is built on it. Remez's exchange finds the best coefficients for each length.
"""

from __future__ import annotations

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path
from typing import Any

import mpmath as mp

mp.mp.dps = 70

Real = Any  # mpmath has no type annotations.
Function = Callable[[Real], Real]

ROOT = Path(__file__).resolve().parent.parent
PRECISION_BITS = {"f32": 24, "f64": 53}
GRID_POINTS = 500


@dataclass(frozen=True)
class Fit:
    name: str
    comment: str
    function: Function
    interval: tuple[float, float]
    weight: Function | None = None  # None: the polynomial's own relative error.
    bound: float = 0.25  # In units of 2^-precision.
    center: float = 0
    types: tuple[str, ...] = ("f32", "f64")


def remez(
    points: list[Real], values: list[Real], weights: list[Real], length: int
) -> tuple[list[Real], Real]:
    """The `length` coefficients with the least greatest error on the points, and that error."""
    reference = [(2 * i + 1) * len(points) // (2 * length + 2) for i in range(length + 1)]
    for _ in range(30):
        rows = [
            [points[at] ** power for power in range(length)] + [(-1) ** i / weights[at]]
            for i, at in enumerate(reference)
        ]
        *coefficients, level = mp.lu_solve(rows, [values[at] for at in reference])
        errors = [
            (horner(coefficients, point) - value) * weight
            for point, value, weight in zip(points, values, weights, strict=True)
        ]
        worst = max(map(abs, errors))
        if worst <= 1.01 * abs(level):
            break

        runs = groupby(enumerate(errors), key=lambda entry: entry[1] > 0)
        reference = [max(run, key=lambda entry: abs(entry[1]))[0] for _, run in runs]
        while len(reference) > length + 1:
            reference.pop(0 if abs(errors[reference[0]]) < abs(errors[reference[-1]]) else -1)
    return coefficients, worst


def horner(coefficients: list[Real], x: Real) -> Real:
    total = mp.mpf(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def shortest_polynomial(fit: Fit, type_name: str) -> list[Real]:
    low, high = map(mp.mpf, fit.interval)
    # Chebyshev's points avoid the ends and the middle, where some functions are 0 / 0.
    angles = [mp.pi * (i + 0.5) / GRID_POINTS for i in range(GRID_POINTS)]
    grid = [(low + high) / 2 - (high - low) / 2 * mp.cos(angle) for angle in angles]
    values = [fit.function(x) for x in grid]
    weights = [
        abs(fit.weight(x) if fit.weight else 1 / y) for x, y in zip(grid, values, strict=True)
    ]

    for length in count(2):
        coefficients, error = remez([x - fit.center for x in grid], values, weights, length)
        units = float(error * 2 ** PRECISION_BITS[type_name])
        if units <= fit.bound:
            print(f"{fit.name} {type_name}: {length} coefficients, error {units:.2f}")
            return coefficients
    raise AssertionError("unreachable")


def spell(fit: Fit, type_name: str) -> str:
    if type_name not in fit.types:
        return "{}"
    digits = 9 if type_name == "f32" else 17
    numbers = (f"{float(c):.{digits}g}" for c in shortest_polynomial(fit, type_name))
    return "{" + ", ".join(numbers) + "}"


def write_header(path: str, fits: list[Fit], extra: str = "") -> None:
    text = "// Written by tools/fit_polynomials.py. Change that script, not this file.\n"
    text += '#pragma once\n\n#include "compiler/ir/dialect/formula.h"\n\n'
    text += "namespace tegula::formula {\n\n"
    for fit in fits:
        text += f"/// {fit.comment}, on [{fit.interval[0]:g}, {fit.interval[1]:g}].\n"
        lists = ", ".join(spell(fit, type_name) for type_name in PRECISION_BITS)
        text += f"constexpr Polynomial {fit.name} = {{{fit.center:g}, {lists}}};\n\n"
    (ROOT / path).write_text(text + extra + "} // namespace tegula::formula\n")
    subprocess.run(["clang-format-22", "-i", ROOT / path], check=True)


def two_over_pi_table() -> str:
    words = 40
    with mp.workprec(32 * words + 64):
        bits = int(mp.floor(2 / mp.pi * 2 ** (32 * words)))
    listed = ", ".join(f"{bits >> 32 * i & 0xFFFFFFFF:#010x}" for i in reversed(range(words)))
    comment = "/// The bits of 2 / pi after the point.\n"
    return f"{comment}constexpr uint32_t kTwoOverPiBits[] = {{{listed}}};\n\n"


def of_square(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def odd_tail(name: str, function: Function, limit: float, **options: Any) -> Fit:
    """P for which function(x) is its first Taylor term plus x^3 P(x^2)."""
    return Fit(
        name,
        f"({function.__name__}(x) - x) / x^3 as a function of x^2",
        of_square(lambda x: (function(x) - x) / x**3),
        (0, limit**2),
        of_square(lambda x: x**3 / function(x)),
        **options,
    )


def scaled_erfc(x: Real) -> Real:
    return mp.erfc(x) * mp.exp(x * x)


def of_erfc_variable(function: Function) -> Function:
    return lambda t: function(3 * (1 + t) / (1 - t))


KERNEL_FITS = [
    Fit(
        "kWideExp",
        "(exp(r) - 1) / r",
        lambda r: mp.expm1(r) / r,
        (-0.347, 0.694),
        # The part above log(2) / 2 serves only results just below the overflow.
        lambda r: r / mp.exp(r) * (1 if r < 0.347 else 0.5),
        bound=0.6,
        types=("f32",),
    ),
    Fit(
        "kExpTail",
        "(exp(r) - 1 - r) / r^2",
        lambda r: (mp.expm1(r) - r) / r**2,
        (-0.347, 0.347),
        lambda r: r**2 / mp.expm1(r),
    ),
    Fit(
        "kLogTail",
        "(2 atanh(s) - 2 s) / s^3 as a function of s^2",
        of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        (0, 0.0295),
        lambda z: z / 2,
    ),
    Fit(
        "kPreciseLogTail",
        "(2 atanh(s) - 2 s - 2 s^3 / 3) / s^5 as a function of s^2",
        of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
        (0, 0.0295),
        lambda z: z**2 / 2,
        bound=2**-13,
    ),
    odd_tail("kSinTail", mp.sin, 0.82),
    Fit(
        "kCosTail",
        "(cos(x) - 1 + x^2 / 2) / x^4 as a function of x^2",
        of_square(lambda x: (mp.cos(x) - 1 + x**2 / 2) / x**4),
        (0, 0.82**2),
        of_square(lambda x: x**4 / mp.cos(x)),
    ),
    odd_tail("kAsinTail", mp.asin, 0.5),
    odd_tail("kAtanTail", mp.atan, 1, bound=0.3),
    Fit(
        "kErfExponent",
        "-log(erfc(x)) / x - 1",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        (0, 4),
        lambda x: x * mp.erfc(x) / mp.erf(x),
        bound=0.6,
        types=("f32",),
    ),
    Fit(
        "kErfTail",
        "erf(x) / x - 1 as a function of x^2",
        of_square(lambda x: mp.erf(x) / x - 1),
        (0, 1),
        of_square(lambda x: x / mp.erf(x)),
        types=("f64",),
    ),
    Fit(
        "kErfcSlope",
        "(exp(-x^2) / erfc(x) - 1) / x as a function of (x - 3) / (x + 3)",
        of_erfc_variable(lambda x: (1 / scaled_erfc(x) - 1) / x),
        (-1, 0.81),
        of_erfc_variable(lambda x: x * scaled_erfc(x)),
    ),
]


def erf_inverse_ratio(w: Real) -> Real:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def stirling_correction(u: Real) -> Real:
    x = 1 / u
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x


def scaled_bessel(x: Real) -> Real:
    return mp.besseli(1, x) * mp.exp(-x)


def erf_inverse_tail(name: str, low: float, high: float, types: tuple[str, ...]) -> Fit:
    comment = "erfinv(x) / x as a function of sqrt(-log(1 - x^2))"
    center = (low + high) / 2
    return Fit(
        name, comment, lambda v: erf_inverse_ratio(v * v), (low, high), None, 0.5, center, types
    )


def for_f64(
    name: str, comment: str, function: Function, low: float, high: float, center: float
) -> Fit:
    return Fit(name, comment, function, (low, high), center=center, types=("f64",))


SPECIAL_FITS = [
    Fit(
        "kErfInverseCentral",
        "erfinv(x) / x as a function of -log(1 - x^2)",
        erf_inverse_ratio,
        (0, 4),
        bound=0.5,
        center=1.5,
    ),
    erf_inverse_tail("kErfInverseTail", 2, 4, ("f32", "f64")),
    erf_inverse_tail("kErfInverseFarTail", 4, 6.125, ("f64",)),
    for_f64("kLogGammaNearTwo", "lgamma(2 + t) / t", lambda t: mp.loggamma(2 + t) / t, -0.5, 1, 0),
    for_f64(
        "kStirlingCorrection",
        "x times what Stirling's formula lacks of lgamma(x), as a function of 1 / x^2",
        of_square(stirling_correction),
        0,
        1 / 9,
        0,
    ),
    for_f64("kBesselSmall", "i1e(x) / x", lambda x: scaled_bessel(x) / x, 0, 3, 2),
    for_f64("kBesselMedium", "i1e(x)", scaled_bessel, 3, 8, 5.5),
    for_f64(
        "kBesselLarge",
        "i1e(x) sqrt(x) as a function of 1 / x",
        lambda u: scaled_bessel(1 / u) / mp.sqrt(u),
        0,
        0.125,
        0.0625,
    ),
]

if __name__ == "__main__":
    write_header("compiler/kernel/math/coefficients.h", KERNEL_FITS, two_over_pi_table())
    write_header("compiler/import/stablehlo/special/coefficients.h", SPECIAL_FITS)
