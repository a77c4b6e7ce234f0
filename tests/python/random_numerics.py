"""Draws programs whose lengths or values are extreme, with their answers from NumPy in f64.

JAX is no judge here: its own sums round, and it flushes denormals.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

LARGEST = float(np.finfo(np.float32).max)
TINIEST = float(np.finfo(np.float32).smallest_subnormal)
# As a share of the sum of the terms' magnitudes. A pairwise sum in f32 is within 1e-6 of it.
SUM_ERROR = 1e-5


@dataclass
class Case:
    """A result must lie in [low, high], or be NaN where they are. [-inf, inf] allows anything."""

    name: str
    function: Callable
    arguments: list
    low: np.ndarray
    high: np.ndarray
    is_dynamic: bool = False

    def types(self):
        if not self.is_dynamic:
            return self.arguments
        sizes = sorted({size for x in self.arguments for size in x.shape if size > 8})
        names = jax.export.symbolic_shape(",".join(f"n{size}" for size in sizes))
        symbols = dict(zip(sizes, names, strict=True))
        return [
            jax.ShapeDtypeStruct([symbols.get(size, size) for size in x.shape], x.dtype)
            for x in self.arguments
        ]

    def check(self, got):
        got = got.astype(np.float64)
        is_open = (self.low == -np.inf) & (self.high == np.inf)
        is_within = (self.low <= got) & (got <= self.high)
        is_right = is_open | is_within | (np.isnan(self.low) & np.isnan(got))
        at = np.unravel_index(np.argmin(is_right), got.shape)
        assert is_right.all(), f"{self.name}{at}: {got[at]}, not {self.low[at]} to {self.high[at]}"
        assert not is_open.all(), f"{self.name} judges nothing"


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def segment_sums(x, axis):
    rows = jnp.moveaxis(x, axis, 0)
    return jax.ops.segment_sum(rows, jnp.arange(rows.shape[0]) % 2, 2)


def two_sums(x, axis):
    zero = jnp.zeros((), x.dtype)
    sums = jax.lax.reduce((x, x * x), (zero, zero), lambda a, b: (a[0] + b[0], a[1] + b[1]), [axis])
    return sums[0] + sums[1]


def gram(numpy, x, axis):
    rows = numpy.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)
    return rows.T @ rows


def in_both(function):
    return lambda x, axis: function(jnp, x, axis), lambda x, axis: function(np, x, axis)


# Each takes positive numbers and an axis, in JAX and in NumPy. No result cancels.
LONG = {
    "sum": in_both(lambda numpy, x, axis: x.sum(axis)),
    "mean of two axes": in_both(lambda numpy, x, axis: x.mean((0, 1))),
    "norm": in_both(lambda numpy, x, axis: x / numpy.sqrt((x * x).mean(axis, keepdims=True))),
    "cumsum": in_both(lambda numpy, x, axis: numpy.cumsum(x, axis)),
    "complex sum": in_both(lambda numpy, x, axis: abs((x * (1 + 2j)).sum(axis))),
    "complex cumsum": in_both(lambda numpy, x, axis: abs(numpy.cumsum(x * (1 + 2j), axis))),
    "product": in_both(gram),
    "softmax": (jax.nn.softmax, softmax),
    "two sums": (two_sums, lambda x, axis: (x + x * x).sum(axis)),
    "reverse cumsum": (
        lambda x, axis: jax.lax.cumsum(x, axis, reverse=True),
        lambda x, axis: np.flip(np.flip(x, axis).cumsum(axis), axis),
    ),
    "cumlogsumexp": (jax.lax.cumlogsumexp, np.logaddexp.accumulate),
    "segment sum": (
        segment_sums,
        lambda x, axis: np.stack([np.moveaxis(x, axis, 0)[first::2].sum(0) for first in (0, 1)]),
    ),
}


def long_case(name, x, axis, is_dynamic):
    in_jax, in_numpy = LONG[name]
    want = in_numpy(x.astype(np.float64), axis)
    low, high = want * (1 - SUM_ERROR), want * (1 + SUM_ERROR)
    return Case(f"{name} {x.shape}", lambda x: in_jax(x, axis), [x], low, high, is_dynamic)


def draw_long(seed):
    choices, rng = random.Random(seed), np.random.default_rng(seed)
    shape = [choices.choice([1, 1, 2, 3]) for _ in range(choices.randint(2, 3))]
    axis = choices.randrange(len(shape))
    shape[axis] = choices.randint(1_000_000, 3_000_000)
    # Equal terms round the same way again and again.
    spread = choices.choice([0, 0.01, 1])
    x = (choices.choice([0.1, 0.7, 3.3]) + spread * rng.random(shape)).astype(np.float32)
    return long_case(choices.choice(list(LONG)), x, axis, choices.random() < 0.5)


EXTREMES = [0, -0.0, np.inf, -np.inf, np.nan, 3e38, -1e36, 1e20, 1e9, -9999, 1e-20, 1e-40]


def sprinkled(rng, x, most=3):
    """Sets up to that many elements, or runs along the last axis, to extreme values."""
    x = np.array(x, np.float32)
    for _ in range(rng.integers(most + 1)):
        position = [rng.integers(size) for size in x.shape]
        x[tuple(position[:-1] if x.ndim > 1 and rng.random() < 0.5 else position)] = rng.choice(
            EXTREMES
        )
    return x


def sum_of_products(subscripts, left, right):
    """Its bounds. They are open where a sum in some order may overflow."""
    left, right = left.astype(np.float64), right.astype(np.float64)
    want = np.einsum(subscripts, left, right)
    reach = np.einsum(subscripts, *(np.where(np.isfinite(x), abs(x), 0) for x in (left, right)))
    error = np.where(np.isfinite(want), SUM_ERROR * reach + 1000 * TINIEST, 0)
    is_open = (reach > LARGEST / 2) & ~np.isnan(want)
    return np.where(is_open, -np.inf, want - error), np.where(is_open, np.inf, want + error)


def draw_dense(rng):
    x = sprinkled(rng, rng.normal(size=(rng.integers(4, 20), 24)))
    weights = sprinkled(rng, rng.normal(size=(40, 24))).T
    return lambda x: x @ weights, [x], sum_of_products("mk,kn->mn", x, weights)


def draw_quantized(rng):
    magnitude = rng.choice([1, 1e36, 1e-30])
    x = magnitude * rng.uniform(0.5, 1, (rng.integers(1, 4), 128)).astype(np.float32)
    codes = rng.integers(-8, 120, (48, 4, 32)).astype(np.int8)
    scales = sprinkled(rng, rng.uniform(1e-5, 1e-4, (48, 4, 1)), most=6)
    # A weight that overflows only in f32 may count as infinite, or as its real value.
    scales = np.where(np.isfinite(scales), scales.clip(-1e36, 1e36), scales)

    def weights(numpy):
        return (numpy.asarray(codes).astype(np.float32) * scales).reshape(48, 128).T

    x = x.astype(np.float32)
    return lambda x: x @ weights(jnp), [x], sum_of_products("mk,kn->mn", x, weights(np))


def draw_convolution(rng):
    units = 10.0 ** rng.choice([0, 0, 6, -6], 48)
    x = sprinkled(rng, rng.normal(size=(2, *rng.integers(13, 21, 2), 48)) * units, most=6)
    kernel = (rng.normal(size=(3, 3, 48, 64)) / units[:, None] / 20).astype(np.float32)

    def convolve(x):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)

    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return convolve, [x], sum_of_products("nhwcyx,yxcf->nhwf", windows, kernel)


def draw_attention(rng):
    # Whole scores are exact, so the weights are right to a few ULP.
    q, k = (rng.integers(-1, 2, (size, 8)).astype(np.float32) for size in (16, 130))
    v = sprinkled(rng, rng.choice([1, 1e37, 1e-30]) * rng.uniform(1, 9, (130, 16)), most=1)
    shift = rng.choice([0, 0, 70, -70])

    def attend(q, k, v):
        if shift == 0:
            return jax.nn.softmax(q @ k.T) @ v
        powers = jnp.exp(q @ k.T + shift)
        return powers / powers.sum(-1, keepdims=True) @ v

    weights = softmax(q.astype(np.float64) @ k.T, -1)
    return attend, [q, k, v], sum_of_products("qk,kd->qd", weights, v)


def bounds_after(step, low, high):
    """`step` is monotonic, and each end goes out by a rounding to f32."""
    ends = np.stack([step(low), step(high)])
    is_open = np.isnan(ends[0]) != np.isnan(ends[1])
    is_open |= (low == -np.inf) & (high == np.inf)
    is_open |= (low < 0) & (high > 0) & np.isinf(ends).any(0)
    low, high = ends.min(0), ends.max(0)
    low, high = (
        np.where(np.isfinite(end), end + sign * (abs(end) * 2e-7 + TINIEST), end)
        for end, sign in ((low, -1), (high, 1))
    )
    low, high = (end.astype(np.float32).astype(np.float64) for end in (low, high))
    return np.where(is_open, -np.inf, low), np.where(is_open, np.inf, high)


def draw_step(rng, features):
    """A layer with a constant for each feature, as a part of a batch norm is."""
    constant = sprinkled(rng, rng.uniform(0.5, 2, features), most=4)
    # A fused multiply-add may pass through a product that would have overflowed.
    addend = np.nan_to_num(constant).clip(-1e20, 1e20)
    steps = [lambda y: y * constant, lambda y: y / constant, lambda y: y - addend]
    return steps[rng.integers(len(steps))]


def draw_extreme(seed):
    rng = np.random.default_rng(seed)
    layers = [draw_dense, draw_quantized, draw_convolution, draw_attention]
    draw = layers[seed % len(layers)]
    with np.errstate(all="ignore"):
        layer, arguments, (low, high) = draw(rng)
        steps = [draw_step(rng, low.shape[-1]) for _ in range(rng.integers(4))]
        for step in steps:
            low, high = bounds_after(step, low, high)

    def function(*arguments):
        y = layer(*arguments)
        for step in steps:
            y = step(y)
        return y

    return Case(draw.__name__, function, arguments, low, high)


def check_case(folder, case, machine):
    program = jax.export.export(jax.jit(case.function))(*case.types()).mlir_module_serialized
    like = jax.eval_shape(case.function, *case.arguments)
    (got,) = machine.compile(folder, program).run(case.arguments, [like])
    case.check(got)
