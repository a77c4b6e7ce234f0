"""Layers that several programs share. `w` draws their weights."""

import jax
import jax.numpy as jnp
from jax import lax

CHANNELS_LAST = ("NHWC", "HWIO", "NHWC")


def dense(w, x, features):
    return x @ w(x.shape[-1], features) + 0.1 * w(features)


def layer_norm(w, x):
    return jax.nn.standardize(x) * (1 + 0.1 * w(x.shape[-1])) + 0.1 * w(x.shape[-1])


def rms_norm(w, x):
    return x * lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-6) * (1 + 0.1 * w(x.shape[-1]))


def batch_norm(w, x):
    mean, variance, scale, offset = (w(x.shape[-1]) for _ in range(4))
    return (x - mean) * lax.rsqrt(abs(variance) + 0.5) * scale + offset


def convolution(w, x, features, size=3, stride=1, groups=1):
    kernel = w(size, size, x.shape[-1] // groups, features)
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), "SAME", None, None, CHANNELS_LAST, groups
    )


def max_pool(x, size=2):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, size, size, 1), (1, 2, 2, 1), "SAME")


def attention(w, x, context, heads=4, mask=True, bias=0.0):
    def project(source):
        return dense(w, source, x.shape[-1]).reshape(*source.shape[:2], heads, -1)

    query, keys, values = project(x), project(context), project(context)
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, keys) / query.shape[-1] ** 0.5 + bias
    weights = jax.nn.softmax(jnp.where(mask, scores, -1e30))
    attended = jnp.einsum("bhqk,bkhd->bqhd", weights, values)
    return dense(w, attended.reshape(x.shape), x.shape[-1])


def transformer_block(w, x, mask=True):
    normalized = layer_norm(w, x)
    x = x + attention(w, normalized, normalized, mask=mask)
    hidden = jax.nn.gelu(dense(w, layer_norm(w, x), 4 * x.shape[-1]))
    return x + dense(w, hidden, x.shape[-1])


def causal_mask(length):
    return jnp.tril(jnp.ones((length, length), bool))


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()
