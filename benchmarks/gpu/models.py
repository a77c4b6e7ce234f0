"""BERT, GPT-2 and T5 with the published architectures, written once for any `Library`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from .library import Array, Library
from .workload import Bar, Floats, Integers, Workload

Weights = Mapping[str, Array]
HEAD_WIDTH = 64
LEVEL = Bar(1, ("xla", "torch.compile"))
PEERS = ("pytorch", "xla", "torch.compile")
# On a CPU, PyTorch and XLA are off by 1e-2 after 24 layers in bf16, and a lost mask by over 3e-2.
BF16_TOLERANCE = 2.5e-2
# Rounding the factors of T5's linear layers to TF32 leaves 7e-4 after 48 of its blocks.
TF32_TOLERANCE = 4e-3


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    vocabulary: int
    batch: int
    length: int


def matrix(outputs: int, inputs: int, gain: float = 1) -> Floats:
    return Floats((outputs, inputs), gain / inputs**0.5)


def linear_weights(name: str, outputs: int, inputs: int, gain: float = 1) -> dict[str, Floats]:
    return {f"{name}_w": matrix(outputs, inputs, gain), f"{name}_b": Floats((outputs,), 0.05)}


def norm_weights(name: str, width: int) -> dict[str, Floats]:
    return {f"{name}_w": Floats((width,), 0.05, mean=1), f"{name}_b": Floats((width,), 0.05)}


def stack_weights(sizes: Sizes, projections: Mapping[str, int]) -> dict[str, Floats]:
    """Of BERT or GPT-2. With a larger gain, random layers would make all positions alike."""
    width = sizes.width
    weights = {
        "words": Floats((sizes.vocabulary, width)),
        "positions": Floats((sizes.length, width)),
        **norm_weights("norm", width),
    }
    for layer in range(sizes.layers):
        for part, outputs in projections.items():
            weights |= linear_weights(f"{part}{layer}", outputs, width)
        weights |= linear_weights(f"o{layer}", width, width, gain=0.5)
        weights |= linear_weights(f"up{layer}", 4 * width, width)
        weights |= linear_weights(f"down{layer}", width, 4 * width, gain=0.5)
        weights |= norm_weights(f"first{layer}", width) | norm_weights(f"second{layer}", width)
    return weights


@dataclass(frozen=True)
class Layers:
    library: Library
    weights: Weights

    def linear(self, name: str, x: Array) -> Array:
        return self.library.linear(x, self.weights[f"{name}_w"], self.weights[f"{name}_b"])

    def norm(self, name: str, x: Array) -> Array:
        return self.library.layer_norm(x, self.weights[f"{name}_w"], self.weights[f"{name}_b"])

    def feed_forward(self, layer: int, x: Array, is_exact: bool) -> Array:
        hidden = self.library.gelu(self.linear(f"up{layer}", x), is_exact)
        return self.linear(f"down{layer}", hidden)


def split_heads(x: Array) -> Array:
    return x.reshape(x.shape[0], x.shape[1], -1, HEAD_WIDTH)


def in_bf16(workload: Workload, sizes: Sizes) -> Workload:
    distinct = 2 if sizes.batch > 2 else None
    return replace(
        workload, element="bf16", tolerance=BF16_TOLERANCE, distinct=distinct, peers=PEERS
    )


def bert(sizes: Sizes) -> Workload:
    """Each sequence has a length of its own, and the rest is masked."""

    def function(library: Library, weights: Weights, ids: Array, lengths: Array) -> Array:
        layers = Layers(library, weights)
        mask = (library.count(sizes.length) < lengths[:, None])[:, None, None]
        x = layers.norm("norm", weights["words"][ids] + weights["positions"])
        for layer in range(sizes.layers):
            query, keys, values = (split_heads(layers.linear(f"{p}{layer}", x)) for p in "qkv")
            mixed = library.attend(query, keys, values, mask).reshape(x.shape)
            x = layers.norm(f"first{layer}", x + layers.linear(f"o{layer}", mixed))
            x = layers.norm(f"second{layer}", x + layers.feed_forward(layer, x, is_exact=True))
        return x

    inputs = {
        "ids": Integers((sizes.batch, sizes.length), sizes.vocabulary),
        "lengths": Integers((sizes.batch,), sizes.length, start=sizes.length * 3 // 4),
    }
    weights = stack_weights(sizes, dict.fromkeys("qkv", sizes.width))
    return in_bf16(Workload(function, inputs, weights, bar=LEVEL), sizes)


def gpt2_projections(layers: Layers, layer: int, x: Array) -> list[Array]:
    joined, width = layers.linear(f"qkv{layer}", layers.norm(f"first{layer}", x)), x.shape[-1]
    return [split_heads(joined[..., part * width : (part + 1) * width]) for part in range(3)]


def gpt2_rest(layers: Layers, layer: int, x: Array, mixed: Array) -> Array:
    x = x + layers.linear(f"o{layer}", mixed.reshape(x.shape))
    return x + layers.feed_forward(layer, layers.norm(f"second{layer}", x), is_exact=False)


def gpt2(sizes: Sizes) -> Workload:
    """The logits of every position."""

    def function(library: Library, weights: Weights, ids: Array) -> Array:
        layers = Layers(library, weights)
        x = weights["words"][ids] + weights["positions"]
        for layer in range(sizes.layers):
            query, keys, values = gpt2_projections(layers, layer, x)
            x = gpt2_rest(layers, layer, x, library.attend(query, keys, values, is_causal=True))
        return library.linear(layers.norm("norm", x), weights["words"])

    inputs = {"ids": Integers((sizes.batch, sizes.length), sizes.vocabulary)}
    weights = stack_weights(sizes, {"qkv": 3 * sizes.width})
    return in_bf16(Workload(function, inputs, weights, bar=LEVEL), sizes)


def gpt2_decode(sizes: Sizes) -> Workload:
    """One token, with caches that are updated in place."""

    def function(
        library: Library, weights: Weights, ids: Array, position: Array, *caches: Array
    ) -> tuple[Array, ...]:
        layers, updated = Layers(library, weights), []
        mask = (library.count(sizes.length) <= position)[None, None, None]
        x = weights["words"][ids] + library.row(weights["positions"], position)
        for layer in range(sizes.layers):
            query, key, value = gpt2_projections(layers, layer, x)
            keys = library.write(caches[2 * layer], position, key)
            values = library.write(caches[2 * layer + 1], position, value)
            x = gpt2_rest(layers, layer, x, library.attend(query, keys, values, mask))
            updated += [keys, values]
        return library.linear(layers.norm("norm", x), weights["words"]), *updated

    cache = Floats((sizes.batch, sizes.length, sizes.width // HEAD_WIDTH, HEAD_WIDTH))
    caches = {f"cache{index}": cache for index in range(2 * sizes.layers)}
    inputs: dict[str, Floats | Integers] = {
        "ids": Integers((sizes.batch, 1), sizes.vocabulary),
        "position": Integers((), sizes.length, start=sizes.length // 2),
        **caches,
    }
    weights = stack_weights(sizes, {"qkv": 3 * sizes.width})
    return in_bf16(Workload(function, inputs, weights, donated=tuple(caches), bar=LEVEL), sizes)


T5_BUCKETS = 32
T5_FARTHEST = 128
T5_ATTENTIONS = {"encoder": ["self"], "decoder": ["self", "cross"]}


def t5_bias(table: Array, length: int, is_causal: bool) -> Array:
    """[head, query, key]. Near distances have a bucket each, and far ones share theirs."""
    ahead = np.arange(length) - np.arange(length)[:, None]
    distance = np.maximum(-ahead, 0) if is_causal else np.abs(ahead)
    exact = T5_BUCKETS // (2 if is_causal else 4)
    far = np.log(np.maximum(distance, 1) / exact) / np.log(T5_FARTHEST / exact)
    bucket = np.where(distance < exact, distance, np.minimum(exact + far * exact, 2 * exact - 1))
    if is_causal:
        hidden = np.where(ahead > 0, -1e10, 0).astype(np.float32)
        return table[bucket.astype(np.int32)].transpose(2, 0, 1) + hidden
    return table[(bucket + (ahead > 0) * 2 * exact).astype(np.int32)].transpose(2, 0, 1)


def t5_weights(sizes: Sizes) -> dict[str, Floats]:
    """The queries carry attention's scale."""
    width = sizes.width
    gains = Floats((width,), 0.05, mean=1)
    weights = {"words": Floats((sizes.vocabulary, width))}
    for stack, attentions in T5_ATTENTIONS.items():
        weights[f"{stack}_bias"] = Floats((T5_BUCKETS, width // HEAD_WIDTH))
        weights[f"{stack}_norm"] = gains
        for name in (f"{stack}{layer}" for layer in range(sizes.layers)):
            for kind in attentions:
                weights |= {f"{name}{kind}_{part}": matrix(width, width) for part in "kvo"}
                weights[f"{name}{kind}_q"] = matrix(width, width, HEAD_WIDTH**-0.5)
                weights[f"{name}{kind}_norm"] = gains
            weights[f"{name}_up"] = matrix(4 * width, width)
            weights[f"{name}_down"] = matrix(width, 4 * width)
            weights[f"{name}_norm"] = gains
    return weights


def t5_stack(
    library: Library, weights: Weights, layers: int, ids: Array, encoded: Array | None
) -> Array:
    def norm(name: str, x: Array) -> Array:
        return library.rms_norm(x) * weights[f"{name}_norm"]

    def attend(name: str, x: Array, memory: Array, bias: Array | None) -> Array:
        query, keys, values = (
            split_heads(library.linear(source, weights[f"{name}_{part}"])).swapaxes(1, 2)
            for part, source in zip("qkv", (x, memory, memory), strict=True)
        )
        scores = query @ keys.swapaxes(2, 3)
        mixed = library.softmax(scores if bias is None else scores + bias) @ values
        return library.linear(mixed.swapaxes(1, 2).reshape(x.shape), weights[f"{name}_o"])

    stack = "encoder" if encoded is None else "decoder"
    x = weights["words"][ids]
    bias = t5_bias(weights[f"{stack}_bias"], ids.shape[1], is_causal=encoded is not None)
    for name in (f"{stack}{layer}" for layer in range(layers)):
        normal = norm(f"{name}self", x)
        x = x + attend(f"{name}self", normal, normal, bias)
        if encoded is not None:
            x = x + attend(f"{name}cross", norm(f"{name}cross", x), encoded, None)
        hidden = library.xp.maximum(library.linear(norm(name, x), weights[f"{name}_up"]), 0)
        x = x + library.linear(hidden, weights[f"{name}_down"])
    return norm(stack, x)


def t5(sizes: Sizes, budget_bytes: int) -> Workload:
    """The decoder's last state. It is in f32, and TF32 keeps a call to seconds."""

    def function(library: Library, weights: Weights, source: Array, target: Array) -> Array:
        encoded = t5_stack(library, weights, sizes.layers, source, None)
        return t5_stack(library, weights, sizes.layers, target, encoded)

    ids = Integers((sizes.batch, sizes.length), sizes.vocabulary)
    return Workload(
        function,
        {"source": ids, "target": ids},
        t5_weights(sizes),
        tolerance=TF32_TOLERANCE,
        distinct=2,
        flags=("--allow-tf32",),
        budget_bytes=budget_bytes,
        peers=(),
    )
