"""A transformer in f32, as three programs for `jax.shard_map` over the axis "ranks"."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P
from numpy.typing import NDArray

AXIS = "ranks"
HEAD_WIDTH = 64
Weights = dict[str, Any]


@dataclass(frozen=True)
class Sizes:
    width: int
    layers: int
    tokens: int


@dataclass(frozen=True)
class Task:
    # The first argument is the weights. The first result is the same in every process.
    body: Callable[..., tuple[Any, ...]]
    arguments: tuple[Any, ...]
    in_specs: tuple[Any, ...]
    out_specs: tuple[Any, ...]
    changes_weights: bool = False

    def on(self, mesh: Any) -> Any:
        sharded = jax.shard_map(
            self.body, mesh=mesh, in_specs=self.in_specs, out_specs=self.out_specs
        )
        return jax.jit(sharded)


def _uniform(seed: int, *shape: int, scale: float = 1) -> NDArray[np.float32]:
    values = np.random.default_rng(seed).random(shape, np.float32)
    values -= 0.5
    values *= scale * 12**0.5
    return values


def _weights(width: int, layers: int) -> tuple[Weights, Weights]:
    """With the specs that split heads and hidden features."""
    kinds = {name: ((width, width), P(None, AXIS)) for name in ("query", "key", "value")}
    kinds |= {"out": ((width, width), P(AXIS))}
    kinds |= {"up": ((width, 4 * width), P(None, AXIS)), "down": ((4 * width, width), P(AXIS))}
    weights: Weights = {}
    specs: Weights = {}
    for layer in range(layers):
        for kind, (shape, spec) in kinds.items():
            weights[f"{kind}{layer}"] = _uniform(len(weights), *shape, scale=shape[0] ** -0.5)
            specs[f"{kind}{layer}"] = spec
    return weights, specs


def _norm(x: Any) -> Any:
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def _causal(_: int, query: Any, key: Any, value: Any) -> Any:
    return jax.nn.dot_product_attention(query, key, value, is_causal=True)


def _transformer(
    weights: Weights, x: Any, attend: Callable[..., Any], total: Callable[[Any], Any]
) -> Any:
    for layer in range(len(weights) // 6):
        normal = _norm(x)
        products = (normal @ weights[f"{kind}{layer}"] for kind in ("query", "key", "value"))
        heads = [each.reshape(*x.shape[:2], -1, HEAD_WIDTH) for each in products]
        x += total(attend(layer, *heads).reshape(*x.shape[:2], -1) @ weights[f"out{layer}"])
        x += total(jax.nn.gelu(_norm(x) @ weights[f"up{layer}"]) @ weights[f"down{layer}"])
    return x


def _sum_of_ranks(x: Any) -> Any:
    return jax.lax.psum(x, AXIS)


def prefill(sizes: Sizes) -> Task:
    def body(weights: Weights, x: Any) -> tuple[Any]:
        return (_transformer(weights, x, _causal, _sum_of_ranks),)

    weights, specs = _weights(sizes.width, sizes.layers)
    return Task(body, (weights, _uniform(1000, 1, sizes.tokens, sizes.width)), (specs, P()), (P(),))


def decode(sizes: Sizes) -> Task:
    """One token after as many as the prefill has. It gives the cache's new entries."""

    def body(weights: Weights, x: Any, cache: list[Any]) -> tuple[Any, Any]:
        entries = []

        def attend(layer: int, query: Any, key: Any, value: Any) -> Any:
            entries.append((key, value))
            keys, values = cache[2 * layer : 2 * layer + 2]
            past = jnp.einsum("he,hte->ht", query[0, 0], keys)
            scores = jnp.concatenate([past, (query * key).sum(-1)[0].T], -1)
            shares = jax.nn.softmax(scores * HEAD_WIDTH**-0.5)
            return jnp.einsum("ht,hte->he", shares[:, :-1], values) + shares[:, -1:] * value[0, 0]

        return _transformer(weights, x, attend, _sum_of_ranks), entries

    weights, specs = _weights(sizes.width, sizes.layers)
    shape = sizes.width // HEAD_WIDTH, sizes.tokens, HEAD_WIDTH
    cache = [_uniform(2000 + number, *shape) for number in range(2 * sizes.layers)]
    arguments = weights, _uniform(1000, 1, 1, sizes.width), cache
    return Task(body, arguments, (specs, P(), P(AXIS)), (P(), P(None, None, AXIS)))


def training(sizes: Sizes) -> Task:
    """A data-parallel step of a quarter of the width, on 8 sequences of a quarter of the tokens."""

    def loss(weights: Weights, x: Any) -> Any:
        y = _transformer(weights, x, _causal, lambda own: own)
        return jax.lax.pmean(((y[:, :-1] - x[:, 1:]) ** 2).mean(), AXIS)

    def body(weights: Weights, x: Any) -> tuple[Any, Weights]:
        gradients = jax.grad(loss)(weights, x)
        return gradients["query0"], jax.tree.map(lambda w, g: w - 0.01 * g, weights, gradients)

    width = sizes.width // 4
    arguments = _weights(width, sizes.layers)[0], _uniform(1000, 8, sizes.tokens // 4, width)
    return Task(body, arguments, (P(), P(AXIS)), (P(), P()), changes_weights=True)


TASKS = {"prefill": prefill, "decode": decode, "training": training}
