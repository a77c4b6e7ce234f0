"""Two perceptrons: one that takes a training step, and one so small that only the call costs."""

from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.models.workload import SEEDED, Initializer, Weights, Workload, random_floats

BATCH = 128
LEARNING_RATE = 0.1


def initialize(*widths: int) -> Weights:
    """Each layer's matrix, then its bias."""
    initializer = Initializer()
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        initializer.kernel(f"layer.{layer}", inputs, outputs)
    return initializer.weights


def predict(parameters: Sequence[Array], x: Array) -> Array:
    for matrix, bias in zip(parameters[:-2:2], parameters[1:-2:2], strict=True):
        x = jax.nn.relu(x @ matrix + bias)
    return x @ parameters[-2] + parameters[-1]


def cross_entropy(parameters: Sequence[Array], images: Array, labels: Array) -> Array:
    log_probabilities = jax.nn.log_softmax(predict(parameters, images))
    return -jnp.take_along_axis(log_probabilities, labels[:, None], axis=1).mean()


def train(images: Array, labels: Array, *parameters: Array) -> tuple[Array, ...]:
    """One step of gradient descent. Returns the loss and the new parameters."""
    loss, gradients = jax.value_and_grad(cross_entropy)(parameters, images, labels)
    return loss, *jax.tree.map(lambda x, slope: x - LEARNING_RATE * slope, parameters, gradients)


def training_step() -> Workload:
    parameters = [np.asarray(x) for x in initialize(784, 1024, 1024, 10).values()]
    labels = np.random.default_rng(0).integers(10, size=BATCH, dtype=np.int32)
    donated = {2 + index: 1 + index for index in range(len(parameters))}
    inputs = [random_floats(BATCH, 784), labels, *parameters]
    return Workload(train, inputs, SEEDED, donated=donated)


def tiny() -> Workload:
    weights = initialize(16, 64, 64, 4)
    parameters = list(weights.values())
    return Workload(lambda x: predict(parameters, x), [random_floats(1, 16)], SEEDED, weights)
