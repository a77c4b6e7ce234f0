"""SmolLM2, a Llama of 135M weights. Its grouped-query attention is JAX's own, with 5-D dots."""

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.models.layers import linear, rms_norm, split_heads
from benchmarks.models.workload import Weights, Workload, download, random_tokens

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = 30
EPSILON = 1e-5
ROTARY_BASE = 100_000.0


def rotate(x: Array) -> Array:
    """The rotary position embedding, on [batch, position, head, feature]."""
    _, length, _, width = x.shape
    frequencies = 1 / ROTARY_BASE ** (jnp.arange(0, width, 2) / width)
    angles = jnp.outer(jnp.arange(length), frequencies)
    angles = jnp.concatenate([angles, angles], axis=-1)[:, None, :]

    first, second = jnp.split(x, 2, axis=-1)
    return x * jnp.cos(angles) + jnp.concatenate([-second, first], axis=-1) * jnp.sin(angles)


def attention(weights: Weights, name: str, x: Array) -> Array:
    query, keys, values = (split_heads(linear(weights, f"{name}.{p}_proj", x)) for p in "qkv")
    attended = jax.nn.dot_product_attention(rotate(query), rotate(keys), values, is_causal=True)
    return linear(weights, f"{name}.o_proj", attended.reshape(x.shape))


def feed_forward(weights: Weights, name: str, x: Array) -> Array:
    gate = jax.nn.silu(linear(weights, f"{name}.gate_proj", x))
    return linear(weights, f"{name}.down_proj", gate * linear(weights, f"{name}.up_proj", x))


def forward(weights: Weights, ids: Array) -> Array:
    x = weights["model.embed_tokens.weight"][ids]
    for layer in range(LAYERS):
        name = f"model.layers.{layer}"
        normal = rms_norm(weights, f"{name}.input_layernorm", x, EPSILON)
        x = x + attention(weights, f"{name}.self_attn", normal)
        normal = rms_norm(weights, f"{name}.post_attention_layernorm", x, EPSILON)
        x = x + feed_forward(weights, f"{name}.mlp", normal)
    return linear(weights, "model.embed_tokens", rms_norm(weights, "model.norm", x, EPSILON))


def prefill() -> Workload:
    weights = download(REPOSITORY)
    return Workload(lambda ids: forward(weights, ids), [random_tokens(1, 128)], REPOSITORY)
