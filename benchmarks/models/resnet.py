"""ResNet-50 as converted from PyTorch: channels first, with batch norm as loose arithmetic."""

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.models.layers import batch_norm, linear
from benchmarks.models.workload import Weights, Workload, download, random_floats

REPOSITORY = "microsoft/resnet-50"
BLOCKS_BY_STAGE = (3, 4, 6, 3)


def convolve(weights: Weights, name: str, x: Array, stride: int = 1) -> Array:
    kernel = weights[f"{name}.convolution.weight"]
    padding = [(size // 2, size // 2) for size in kernel.shape[2:]]
    y = jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding)
    return batch_norm(weights, f"{name}.normalization", y, 1e-5, axis=1)


def bottleneck(weights: Weights, name: str, x: Array, stride: int) -> Array:
    y = jax.nn.relu(convolve(weights, f"{name}.layer.0", x))
    y = jax.nn.relu(convolve(weights, f"{name}.layer.1", y, stride))
    y = convolve(weights, f"{name}.layer.2", y)
    shortcut = x if x.shape == y.shape else convolve(weights, f"{name}.shortcut", x, stride)
    return jax.nn.relu(y + shortcut)


def classify(weights: Weights, image: Array) -> Array:
    x = jax.nn.relu(convolve(weights, "resnet.embedder.embedder", image, stride=2))
    padding = [(0, 0), (0, 0), (1, 1), (1, 1)]
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, 3, 3), (1, 1, 2, 2), padding)

    for stage, blocks in enumerate(BLOCKS_BY_STAGE):
        for block in range(blocks):
            stride = 2 if stage > 0 and block == 0 else 1
            x = bottleneck(weights, f"resnet.encoder.stages.{stage}.layers.{block}", x, stride)
    return linear(weights, "classifier.1", x.mean(axis=(2, 3)))


def resnet50() -> Workload:
    weights = download(REPOSITORY)
    inputs = [random_floats(1, 3, 224, 224)]
    return Workload(lambda image: classify(weights, image), inputs, REPOSITORY)
