"""ViT-Base. Its attention is Flax's: einsums with the heads left in place, and a scaled query."""

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.models.layers import exact_gelu, layer_norm, linear, split_heads
from benchmarks.models.workload import Weights, Workload, download, random_floats

REPOSITORY = "google/vit-base-patch16-224"
LAYERS = 12
EPSILON = 1e-12


def embed(weights: Weights, image: Array) -> Array:
    name = "vit.embeddings.patch_embeddings.projection"
    patches = jax.lax.conv(image, weights[f"{name}.weight"], (16, 16), "VALID")
    tokens = patches.reshape(*patches.shape[:2], -1).transpose(0, 2, 1) + weights[f"{name}.bias"]
    tokens = jnp.concatenate([weights["vit.embeddings.cls_token"], tokens], axis=1)
    return tokens + weights["vit.embeddings.position_embeddings"]


def attention(weights: Weights, name: str, x: Array) -> Array:
    query, keys, values = (
        split_heads(linear(weights, f"{name}.attention.{part}", x))
        for part in ("query", "key", "value")
    )
    scores = jnp.einsum("bqhd,bkhd->bhqk", query / jnp.sqrt(query.shape[-1]), keys)
    attended = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), values)
    return linear(weights, f"{name}.output.dense", attended.reshape(x.shape))


def classify(weights: Weights, image: Array) -> Array:
    x = embed(weights, image)
    for layer in range(LAYERS):
        name = f"vit.encoder.layer.{layer}"
        normal = layer_norm(weights, f"{name}.layernorm_before", x, EPSILON)
        x = x + attention(weights, f"{name}.attention", normal)

        normal = layer_norm(weights, f"{name}.layernorm_after", x, EPSILON)
        hidden = exact_gelu(linear(weights, f"{name}.intermediate.dense", normal))
        x = x + linear(weights, f"{name}.output.dense", hidden)
    return linear(weights, "classifier", layer_norm(weights, "vit.layernorm", x, EPSILON)[:, 0])


def base() -> Workload:
    weights = download(REPOSITORY)
    inputs = [random_floats(1, 3, 224, 224)]
    return Workload(lambda image: classify(weights, image), inputs, REPOSITORY)
