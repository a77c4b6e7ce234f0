"""GPT-2 in plain JAX, on the weights that OpenAI published. Nothing here knows about Tegula."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from huggingface_hub import hf_hub_download
from jax import Array
from numpy.typing import NDArray
from safetensors.numpy import load_file

REPOSITORY = "openai-community/gpt2"


def fetch(file_name: str) -> Path:
    """Downloads one of the model's files, unless the Hugging Face cache has it."""
    return Path(hf_hub_download(REPOSITORY, file_name))


def attend(query: Array, keys: Array, values: Array, visible: Array) -> Array:
    """Attention over arrays of [batch, head, position, feature]."""
    scores = query @ keys.swapaxes(-1, -2) / query.shape[-1] ** 0.5
    scores = jnp.where(visible, scores, jnp.finfo(scores.dtype).min)
    return jax.nn.softmax(scores) @ values


@dataclass(frozen=True)
class Gpt2:
    weights: dict[str, NDArray[Any]]
    layers: int
    heads: int
    width: int
    vocabulary_size: int

    @staticmethod
    def load() -> "Gpt2":
        config = json.loads(fetch("config.json").read_text())
        stored = load_file(fetch("model.safetensors"))
        # The checkpoint also holds each layer's causal mask, which is no weight.
        weights = {name: x for name, x in stored.items() if not name.endswith(".attn.bias")}
        return Gpt2(
            weights, config["n_layer"], config["n_head"], config["n_embd"], config["vocab_size"]
        )

    def forward(self, ids: Array) -> Array:
        """Maps tokens [batch, position] to the logits of the token after each of them."""
        positions = jnp.arange(ids.shape[1])
        visible = positions[:, None] >= positions

        x = self.embed(ids, positions)
        for layer in range(self.layers):
            query, keys, values = self.project_heads(layer, x)
            x = self.finish_layer(layer, x, attend(query, keys, values, visible))
        return self.logits(x)

    def prefill(self, ids: Array, length: int) -> tuple[Array, Array]:
        """Reads a prompt. Returns the next token's logits, and a cache with room for `length`."""
        positions = jnp.arange(ids.shape[1])
        visible = positions[:, None] >= positions
        cache = jnp.zeros(self.cache_shape(ids.shape[0], length))

        x = self.embed(ids, positions)
        for layer in range(self.layers):
            query, keys, values = self.project_heads(layer, x)
            entries = jnp.stack([keys, values])[None]
            cache = jax.lax.dynamic_update_slice(cache, entries, (layer, 0, 0, 0, 0, 0))
            x = self.finish_layer(layer, x, attend(query, keys, values, visible))
        return self.logits(x[:, -1]), cache

    def decode(self, token: Array, position: Array, cache: Array) -> tuple[Array, Array]:
        """Reads one token [batch]. Returns the next one's logits and the updated cache."""
        visible = jnp.arange(cache.shape[-2]) <= position

        x = self.embed(token[:, None], position[None])
        for layer in range(self.layers):
            query, key, value = self.project_heads(layer, x)
            entry = jnp.stack([key, value])[None]
            cache = jax.lax.dynamic_update_slice(cache, entry, (layer, 0, 0, 0, position, 0))
            attended = attend(query, cache[layer, 0], cache[layer, 1], visible)
            x = self.finish_layer(layer, x, attended)
        return self.logits(x)[:, 0], cache

    def cache_shape(self, batch: int, length: int) -> tuple[int, ...]:
        """The shape of the keys and values that decode() remembers."""
        return (self.layers, 2, batch, self.heads, length, self.width // self.heads)

    def embed(self, ids: Array, positions: Array) -> Array:
        tokens = jnp.asarray(self.weights["wte.weight"])
        places = jnp.asarray(self.weights["wpe.weight"])
        return tokens[ids] + places[positions]

    def project_heads(self, layer: int, x: Array) -> list[Array]:
        """Returns the queries, keys and values, each [batch, head, position, feature]."""
        projected = self.linear(f"h.{layer}.attn.c_attn", self.normalize(f"h.{layer}.ln_1", x))
        return [
            part.reshape(*x.shape[:2], self.heads, -1).transpose(0, 2, 1, 3)
            for part in jnp.split(projected, 3, axis=-1)
        ]

    def finish_layer(self, layer: int, x: Array, attended: Array) -> Array:
        """Adds the attention's result to the residual stream, then the feed-forward network's."""
        merged = attended.transpose(0, 2, 1, 3).reshape(x.shape)
        x = x + self.linear(f"h.{layer}.attn.c_proj", merged)

        hidden = self.linear(f"h.{layer}.mlp.c_fc", self.normalize(f"h.{layer}.ln_2", x))
        return x + self.linear(f"h.{layer}.mlp.c_proj", jax.nn.gelu(hidden))

    def logits(self, x: Array) -> Array:
        return self.normalize("ln_f", x) @ jnp.asarray(self.weights["wte.weight"]).T

    def linear(self, name: str, x: Array) -> Array:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def normalize(self, name: str, x: Array) -> Array:
        centered = x - x.mean(axis=-1, keepdims=True)
        normal = centered * jax.lax.rsqrt(x.var(axis=-1, keepdims=True) + 1e-5)
        return normal * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]
