"""An LSTM over one sequence, as a scan: a loop of small steps, each waiting for the last."""

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.models.layers import dense
from benchmarks.models.workload import SEEDED, Initializer, Weights, Workload, random_floats

STEPS = 128
INPUT_WIDTH = 128
HIDDEN_WIDTH = 256

State = tuple[Array, Array]


def run(weights: Weights, sequence: Array) -> Array:
    """Maps [step, batch, feature] to the hidden state after each step."""

    def step(state: State, x: Array) -> tuple[State, Array]:
        hidden, cell = state
        gates = dense(weights, "input", x) + dense(weights, "hidden", hidden)
        admit, forget, candidate, emit = jnp.split(gates, 4, axis=-1)
        cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(emit) * jnp.tanh(cell)
        return (hidden, cell), hidden

    zeros = jnp.zeros((sequence.shape[1], HIDDEN_WIDTH))
    return jax.lax.scan(step, (zeros, zeros), sequence)[1]


def scan() -> Workload:
    initializer = Initializer()
    initializer.kernel("input", INPUT_WIDTH, 4 * HIDDEN_WIDTH, gain=1)
    initializer.kernel("hidden", HIDDEN_WIDTH, 4 * HIDDEN_WIDTH, gain=1)
    weights, inputs = initializer.weights, [random_floats(STEPS, 1, INPUT_WIDTH)]
    return Workload(lambda sequence: run(weights, sequence), inputs, SEEDED, weights)
