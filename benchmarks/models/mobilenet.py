"""MobileNetV2 with channels last. Its weights are seeded, under the names of `transformers`."""

from itertools import pairwise

import jax
from jax import Array

from benchmarks.models.layers import batch_norm, dense
from benchmarks.models.workload import SEEDED, Initializer, Weights, Workload, random_floats

CHANNELS = (16, 24, 24, 32, 32, 32, 64, 64, 64, 64, 96, 96, 96, 160, 160, 160, 320)
STRIDES = (2, 1, 2, 1, 1, 2, 1, 1, 1, 1, 1, 1, 2, 1, 1, 1)
EXPANSION = 6


def initialize() -> Weights:
    initializer = Initializer()

    def add(name: str, size: int, inputs: int, outputs: int, gain: float = 2) -> None:
        shape = (size, size, inputs, outputs)
        initializer.kernel(f"{name}.convolution", *shape, gain=gain, bias=False)
        initializer.batch_norm(f"{name}.normalization", outputs)

    add("conv_stem.first_conv", 3, 3, 32)
    add("conv_stem.conv_3x3", 3, 1, 32)
    add("conv_stem.reduce_1x1", 1, 32, CHANNELS[0], gain=1)
    for layer, (inputs, outputs) in enumerate(pairwise(CHANNELS)):
        add(f"layer.{layer}.expand_1x1", 1, inputs, EXPANSION * inputs)
        add(f"layer.{layer}.conv_3x3", 3, 1, EXPANSION * inputs)
        add(f"layer.{layer}.reduce_1x1", 1, EXPANSION * inputs, outputs, gain=1)
    add("conv_1x1", 1, CHANNELS[-1], 1280)
    initializer.kernel("classifier", 1280, 1000, gain=1)
    return initializer.weights


def convolve(weights: Weights, name: str, x: Array, stride: int = 1) -> Array:
    kernel = weights[f"{name}.convolution.weight"]
    y = jax.lax.conv_general_dilated(
        x,
        kernel,
        window_strides=(stride, stride),
        padding=[(size // 2, size // 2) for size in kernel.shape[:2]],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )
    return batch_norm(weights, f"{name}.normalization", y, 1e-3, axis=3)


def separable(weights: Weights, name: str, x: Array, stride: int = 1) -> Array:
    depthwise = jax.nn.relu6(convolve(weights, f"{name}.conv_3x3", x, stride))
    return convolve(weights, f"{name}.reduce_1x1", depthwise)


def classify(weights: Weights, image: Array) -> Array:
    x = jax.nn.relu6(convolve(weights, "conv_stem.first_conv", image, stride=2))
    x = separable(weights, "conv_stem", x)

    for layer, stride in enumerate(STRIDES):
        expanded = jax.nn.relu6(convolve(weights, f"layer.{layer}.expand_1x1", x))
        y = separable(weights, f"layer.{layer}", expanded, stride)
        x = x + y if x.shape == y.shape else y

    x = jax.nn.relu6(convolve(weights, "conv_1x1", x))
    return dense(weights, "classifier", x.mean(axis=(1, 2)))


def v2() -> Workload:
    weights = initialize()
    inputs = [random_floats(1, 224, 224, 3)]
    return Workload(lambda image: classify(weights, image), inputs, SEEDED, weights)
