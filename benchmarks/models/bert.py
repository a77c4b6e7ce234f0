"""BERT's encoder. Its attention folds the heads into the batch and adds a padding mask."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.models.layers import exact_gelu, layer_norm, linear, split_heads
from benchmarks.models.workload import Weights, Workload, download, random_tokens

EPSILON = 1e-12
PADDING = 8  # Tokens at the end that the mask hides.


def attention(weights: Weights, name: str, x: Array, mask_bias: Array) -> Array:
    batch, length, _ = x.shape
    query, keys, values = (
        split_heads(linear(weights, f"{name}.{part}", x))
        .transpose(0, 2, 1, 3)
        .reshape(-1, length, 64)
        for part in ("query", "key", "value")
    )

    scores = (query @ keys.transpose(0, 2, 1)).reshape(batch, -1, length, length)
    probabilities = jax.nn.softmax(scores / 8 + mask_bias)
    attended = probabilities.reshape(-1, length, length) @ values
    return attended.reshape(batch, -1, length, 64).transpose(0, 2, 1, 3).reshape(x.shape)


def encode(weights: Weights, layers: int, ids: Array, mask: Array) -> Array:
    def add_and_normalize(name: str, x: Array, residual: Array) -> Array:
        summed = linear(weights, f"{name}.dense", x) + residual
        return layer_norm(weights, f"{name}.LayerNorm", summed, EPSILON)

    x = (
        weights["embeddings.word_embeddings.weight"][ids]
        + weights["embeddings.token_type_embeddings.weight"][jnp.zeros_like(ids)]
        + weights["embeddings.position_embeddings.weight"][: ids.shape[1]]
    )
    x = layer_norm(weights, "embeddings.LayerNorm", x, EPSILON)
    mask_bias = (1.0 - mask[:, None, None, :]).astype(x.dtype) * jnp.finfo(x.dtype).min

    for layer in range(layers):
        name = f"encoder.layer.{layer}"
        attended = attention(weights, f"{name}.attention.self", x, mask_bias)
        x = add_and_normalize(f"{name}.attention.output", attended, x)
        hidden = exact_gelu(linear(weights, f"{name}.intermediate.dense", x))
        x = add_and_normalize(f"{name}.output", hidden, x)
    return x


def load(repository: str, layers: int, length: int) -> Workload:
    weights = {
        name.removeprefix("bert.").replace("gamma", "weight").replace("beta", "bias"): x
        for name, x in download(repository).items()
    }
    mask = (np.arange(length) < length - PADDING).astype(np.int32)[None]
    inputs = [random_tokens(1, length), mask]
    return Workload(lambda ids, mask: encode(weights, layers, ids, mask), inputs, repository)


def base() -> Workload:
    return load("google-bert/bert-base-uncased", layers=12, length=128)


def large() -> Workload:
    return load("google-bert/bert-large-uncased", layers=24, length=384)
