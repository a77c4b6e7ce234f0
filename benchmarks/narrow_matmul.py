"""Times a large matmul of int8 and of bf16, as a share of the peak of its x86 instruction.

    python -m benchmarks.narrow_matmul [--target x86-64-v3]

The peak is the best 10 ms of `dot-peak`, which runs in turns with the matmuls. A matmul's share is
given both for its median call and for its fastest, which other load on the machine disturbs least.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

import tegula
from benchmarks.contestant import largest_error, time_calls
from benchmarks.measure import cpu_features, run_probe
from benchmarks.report import milliseconds, table

HOST, AVX2 = "host", "x86-64-v3"
FACTORS = [("uint8", "int8"), ("int8", "int8"), ("bfloat16", "bfloat16")]
CHECKED_ROW_STEP = 97


@dataclass
class Case:
    factors: str
    weights: str
    probe: str
    call: Callable[[], Any]
    samples: list[float] = field(default_factory=list)


def random_matrix(dtype: str, rows: int, columns: int) -> NDArray[Any]:
    generator = np.random.default_rng([rows, columns, *dtype.encode()])
    if dtype == "bfloat16":
        return generator.standard_normal((rows, columns)).astype(jnp.bfloat16)
    limits = np.iinfo(dtype)
    return generator.integers(limits.min, limits.max + 1, (rows, columns)).astype(dtype)


def multiply(left: Any, right: Any) -> Any:
    if left.dtype == jnp.bfloat16:
        return jnp.matmul(left, right, preferred_element_type=jnp.float32)
    return jax.lax.convert_element_type(left, "int32") @ jax.lax.convert_element_type(
        right, "int32"
    )


def check(product: NDArray[Any], left: NDArray[Any], right: NDArray[Any]) -> None:
    wide = np.float32 if left.dtype == jnp.bfloat16 else np.int64
    expected = np.einsum("ik,kj", left[::CHECKED_ROW_STEP].astype(wide), right.astype(wide))
    if largest_error([product[::CHECKED_ROW_STEP]], [expected]) and wide is np.int64:
        raise ValueError(f"the product of {left.dtype} and {right.dtype} is not exact")


def make_case(dtypes: tuple[str, str], is_constant: bool, options: argparse.Namespace) -> Case:
    rows, depth, columns = options.size
    left, right = random_matrix(dtypes[0], rows, depth), random_matrix(dtypes[1], depth, columns)
    function: Callable[..., Any] = partial(multiply, right=right) if is_constant else multiply
    arguments = [left] if is_constant else [left, right]

    module = tegula.compile(jax.jit(function), *arguments, target=options.target)
    product = module(*arguments)
    check(product, left, right)

    probe = "bf16" if dtypes[0] == "bfloat16" else "int8" if options.target == HOST else "int8-avx2"
    weights = "constant" if is_constant else "an argument"
    return Case(" x ".join(dtypes), weights, probe, partial(module, *arguments, out=product))


def describe(case: Case, operations: int, peak: float) -> list[str]:
    median = statistics.median(case.samples)
    rate, best_rate = (operations / seconds / 1e9 for seconds in (median, min(case.samples)))
    figures = [f"{rate:.0f}", f"{peak:.0f}", f"{rate / peak:.0%}", f"{best_rate / peak:.0%}"]
    return [case.factors, case.weights, milliseconds(median), *figures]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--size", nargs=3, type=int, default=[2048] * 3, metavar=("ROWS", "DEPTH", "COLUMNS"))
    add("--target", choices=[HOST, AVX2], default=HOST)
    add("--rounds", type=int, default=5, help="turns for each matmul")
    add("--seconds", type=float, default=0.3, help="the length of a turn")
    options = parser.parse_args()

    if min(options.rounds, options.seconds, *options.size) <= 0:
        parser.error("--size, --rounds and --seconds must be positive")
    if "avx2" not in cpu_features():
        parser.error("the peaks are measured only on x86 with AVX2")
    return options


def main() -> None:
    options, cpus = parse_options(), sorted(os.sched_getaffinity(0))
    has_bf16 = options.target == HOST and "avx512_bf16" in cpu_features()
    cases = [
        make_case(dtypes, is_constant, options)
        for dtypes in FACTORS
        if has_bf16 or "bfloat16" not in dtypes
        for is_constant in (True, False)
    ]

    peaks = {case.probe: 0.0 for case in cases}
    for _ in range(options.rounds):
        peaks = {probe: max(x, run_probe("dot-peak", cpus, probe)) for probe, x in peaks.items()}
        for case in cases:
            case.samples += time_calls(case.call, options.seconds, time.perf_counter)

    rows, depth, columns = options.size
    print(f"{rows}x{depth}x{columns} on {len(cpus)} threads, target {options.target}\n")
    header = ["Factors", "Weights", "ms", "GOP/s", "Peak", "Share", "Share, fastest call"]
    print(table(header, (describe(x, 2 * rows * depth * columns, peaks[x.probe]) for x in cases)))


if __name__ == "__main__":
    main()
