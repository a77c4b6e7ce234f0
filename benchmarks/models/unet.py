"""A small U-Net with channels last: pooling down, transposed convolutions up, and skips across."""

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.models.workload import SEEDED, Initializer, Weights, Workload, random_floats

WIDTHS = (32, 64, 128)  # Of the levels. The bottom is twice as wide as the last.
CLASSES = 2
LAYOUT = ("NHWC", "HWIO", "NHWC")


def initialize() -> Weights:
    initializer = Initializer()

    def add_block(name: str, inputs: int, outputs: int) -> None:
        initializer.kernel(f"{name}.0", 3, 3, inputs, outputs)
        initializer.kernel(f"{name}.1", 3, 3, outputs, outputs)

    for level, width in enumerate(WIDTHS):
        add_block(f"down.{level}", width // 2 if level else 3, width)
        initializer.kernel(f"grow.{level}", 2, 2, 2 * width, width)
        add_block(f"up.{level}", 2 * width, width)
    add_block("bottom", WIDTHS[-1], 2 * WIDTHS[-1])
    initializer.kernel("head", 1, 1, WIDTHS[0], CLASSES)
    return initializer.weights


def convolve(weights: Weights, name: str, x: Array) -> Array:
    kernel = weights[f"{name}.weight"]
    y = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=LAYOUT)
    return y + weights[f"{name}.bias"]


def grow(weights: Weights, name: str, x: Array) -> Array:
    kernel = weights[f"{name}.weight"]
    y = jax.lax.conv_transpose(x, kernel, (2, 2), "VALID", dimension_numbers=LAYOUT)
    return y + weights[f"{name}.bias"]


def block(weights: Weights, name: str, x: Array) -> Array:
    x = jax.nn.relu(convolve(weights, f"{name}.0", x))
    return jax.nn.relu(convolve(weights, f"{name}.1", x))


def segment(weights: Weights, image: Array) -> Array:
    x, skips = image, []
    for level in range(len(WIDTHS)):
        skips.append(block(weights, f"down.{level}", x))
        window = (1, 2, 2, 1)
        x = jax.lax.reduce_window(skips[-1], -jnp.inf, jax.lax.max, window, window, "VALID")

    x = block(weights, "bottom", x)
    for level in reversed(range(len(WIDTHS))):
        joined = jnp.concatenate([skips[level], grow(weights, f"grow.{level}", x)], axis=-1)
        x = block(weights, f"up.{level}", joined)
    return convolve(weights, "head", x)


def small() -> Workload:
    weights = initialize()
    inputs = [random_floats(1, 128, 128, 3)]
    return Workload(lambda image: segment(weights, image), inputs, SEEDED, weights)
