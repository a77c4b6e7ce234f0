"""Layers that several models share. Each finds its weights by the layer's name."""

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.models.workload import Weights


def linear(weights: Weights, name: str, x: Array) -> Array:
    """As converted from PyTorch, whose weights are [output, input]."""
    y = x @ weights[f"{name}.weight"].T
    return y + weights[f"{name}.bias"] if f"{name}.bias" in weights else y


def dense(weights: Weights, name: str, x: Array) -> Array:
    """As in Flax, whose weights are [input, output]."""
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def layer_norm(weights: Weights, name: str, x: Array, epsilon: float) -> Array:
    normal = (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + epsilon)
    return normal * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def rms_norm(weights: Weights, name: str, x: Array, epsilon: float) -> Array:
    mean_square = jnp.square(x).mean(-1, keepdims=True)
    return weights[f"{name}.weight"] * (x * jax.lax.rsqrt(mean_square + epsilon))


def batch_norm(weights: Weights, name: str, x: Array, epsilon: float, axis: int) -> Array:
    shape = [-1 if dimension == axis else 1 for dimension in range(x.ndim)]
    mean, variance, scale, bias = (
        weights[f"{name}.{part}"].reshape(shape)
        for part in ("running_mean", "running_var", "weight", "bias")
    )
    return (x - mean) * jax.lax.rsqrt(variance + epsilon) * scale + bias


def exact_gelu(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=False)


def split_heads(x: Array, head_width: int = 64) -> Array:
    """From [batch, position, width] to [batch, position, head, feature]."""
    return x.reshape(*x.shape[:2], -1, head_width)
