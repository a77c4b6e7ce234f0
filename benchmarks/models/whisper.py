"""Whisper-Tiny's encoder, on 30 seconds of sound. Its attention scales both queries and keys."""

import jax
from jax import Array

from benchmarks.models.layers import exact_gelu, layer_norm, linear, split_heads
from benchmarks.models.workload import Weights, Workload, download, random_floats

REPOSITORY = "openai/whisper-tiny"
LAYERS = 4
EPSILON = 1e-5


def convolve(weights: Weights, name: str, x: Array, stride: int) -> Array:
    y = jax.lax.conv_general_dilated(x, weights[f"{name}.weight"], [stride], [(1, 1)])
    return exact_gelu(y + weights[f"{name}.bias"][:, None])


def attention(weights: Weights, name: str, x: Array) -> Array:
    query, keys, values = (split_heads(linear(weights, f"{name}.{p}_proj", x)) for p in "qkv")
    scale = query.shape[-1] ** -0.25
    scores = (query.transpose(0, 2, 1, 3) * scale) @ (keys.transpose(0, 2, 3, 1) * scale)
    attended = jax.nn.softmax(scores) @ values.transpose(0, 2, 1, 3)
    return linear(weights, f"{name}.out_proj", attended.transpose(0, 2, 1, 3).reshape(x.shape))


def encode(weights: Weights, spectrogram: Array) -> Array:
    x = convolve(weights, "conv2", convolve(weights, "conv1", spectrogram, 1), 2)
    x = x.transpose(0, 2, 1) + weights["embed_positions.weight"]

    for layer in range(LAYERS):
        name = f"layers.{layer}"
        normal = layer_norm(weights, f"{name}.self_attn_layer_norm", x, EPSILON)
        x = x + attention(weights, f"{name}.self_attn", normal)
        normal = layer_norm(weights, f"{name}.final_layer_norm", x, EPSILON)
        x = x + linear(weights, f"{name}.fc2", exact_gelu(linear(weights, f"{name}.fc1", normal)))
    return layer_norm(weights, "layer_norm", x, EPSILON)


def tiny_encoder() -> Workload:
    weights = {name.removeprefix("model.encoder."): x for name, x in download(REPOSITORY).items()}
    inputs = [random_floats(1, 80, 3000) / 2]
    return Workload(lambda spectrogram: encode(weights, spectrogram), inputs, REPOSITORY)
