"""T5-Small, encoder and decoder. Its attention is unscaled and adds a learned position bias."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.models.layers import linear, rms_norm, split_heads
from benchmarks.models.workload import Weights, Workload, download, random_tokens

REPOSITORY = "google-t5/t5-small"
LAYERS = 6
EPSILON = 1e-6
BUCKETS = 32
MAX_DISTANCE = 128


def distance_bucket(distance: Array, buckets: int) -> Array:
    """Near distances have a bucket each. Far ones share buckets that grow exponentially."""
    exact = buckets // 2
    far = jnp.log(jnp.maximum(distance, 1) / exact) / math.log(MAX_DISTANCE / exact)
    # The nudge keeps a distance on a boundary, such as 16, from depending on how log rounds.
    far = exact + (far * (buckets - exact) + 1e-4).astype(jnp.int32)
    return jnp.where(distance < exact, distance, jnp.minimum(far, buckets - 1))


def position_bias(weights: Weights, stack: str, length: int) -> Array:
    """[head, query, key]. The decoder's also hides the future."""
    table = weights[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
    ahead = jnp.arange(length) - jnp.arange(length)[:, None]
    if stack == "encoder":
        bucket = distance_bucket(jnp.abs(ahead), BUCKETS // 2) + (ahead > 0) * (BUCKETS // 2)
        return table[bucket].transpose(2, 0, 1)

    bucket = distance_bucket(jnp.maximum(-ahead, 0), BUCKETS)
    return table[bucket].transpose(2, 0, 1) + jnp.where(ahead > 0, -1e10, 0.0)


def attention(weights: Weights, name: str, x: Array, memory: Array, bias: Array | None) -> Array:
    query = split_heads(linear(weights, f"{name}.q", x)).transpose(0, 2, 1, 3)
    keys = split_heads(linear(weights, f"{name}.k", memory))
    values = split_heads(linear(weights, f"{name}.v", memory))

    scores = jnp.einsum("bhqd,bkhd->bhqk", query, keys)
    probabilities = jax.nn.softmax(scores if bias is None else scores + bias)
    attended = jnp.einsum("bhqk,bkhd->bqhd", probabilities, values)
    return linear(weights, f"{name}.o", attended.reshape(x.shape))


def run_stack(weights: Weights, stack: str, ids: Array, encoded: Array | None = None) -> Array:
    x = weights["shared.weight"][ids]
    bias = position_bias(weights, stack, ids.shape[1])

    for block in range(LAYERS):
        name = f"{stack}.block.{block}.layer"
        normal = rms_norm(weights, f"{name}.0.layer_norm", x, EPSILON)
        x = x + attention(weights, f"{name}.0.SelfAttention", normal, normal, bias)

        if encoded is not None:
            normal = rms_norm(weights, f"{name}.1.layer_norm", x, EPSILON)
            x = x + attention(weights, f"{name}.1.EncDecAttention", normal, encoded, None)

        last = f"{name}.{1 if encoded is None else 2}"
        normal = rms_norm(weights, f"{last}.layer_norm", x, EPSILON)
        hidden = jax.nn.relu(linear(weights, f"{last}.DenseReluDense.wi", normal))
        x = x + linear(weights, f"{last}.DenseReluDense.wo", hidden)
    return rms_norm(weights, f"{stack}.final_layer_norm", x, EPSILON)


def translate(weights: Weights, source: Array, target: Array) -> Array:
    x = run_stack(weights, "decoder", target, run_stack(weights, "encoder", source))
    return linear(weights, "shared", x * x.shape[-1] ** -0.5)


def small() -> Workload:
    weights = download(REPOSITORY)
    inputs = [random_tokens(1, 128), random_tokens(1, 128, seed=1)]
    return Workload(lambda source, target: translate(weights, source, target), inputs, REPOSITORY)
