"""T5-Large as a test of memory: weights are arguments, and batch and heads share a dimension."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from benchmarks.models.layers import linear, rms_norm
from benchmarks.models.t5 import BUCKETS, EPSILON, position_bias
from benchmarks.models.workload import Weights

LAYERS = 24
HEADS = 16
WIDTH = 1024
HIDDEN = 4096
VOCABULARY = 32128
LENGTH = 512
ATTENTIONS = {"encoder": ["SelfAttention"], "decoder": ["SelfAttention", "EncDecAttention"]}


def weight_shapes() -> dict[str, tuple[int, ...]]:
    """In the order of the function's arguments."""
    shapes: dict[str, tuple[int, ...]] = {"shared.weight": (VOCABULARY, WIDTH)}
    for stack, attentions in ATTENTIONS.items():
        table = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        shapes |= {table: (BUCKETS, HEADS), f"{stack}.final_layer_norm.weight": (WIDTH,)}
        for block in range(LAYERS):
            for layer, kind in enumerate([*attentions, "DenseReluDense"]):
                name = f"{stack}.block.{block}.layer.{layer}"
                parts = dict.fromkeys("qkvo", (WIDTH, WIDTH))
                if kind not in attentions:
                    parts = {"wi": (HIDDEN, WIDTH), "wo": (WIDTH, HIDDEN)}
                shapes[f"{name}.layer_norm.weight"] = (WIDTH,)
                shapes |= {f"{name}.{kind}.{part}.weight": shape for part, shape in parts.items()}
    return dict(sorted(shapes.items()))


def seeded_weights() -> Iterator[NDArray[np.float32]]:
    """Of about the sizes that T5 is initialized with, where the queries carry attention's scale."""
    random = np.random.default_rng(0)
    for name, shape in weight_shapes().items():
        values = random.random(shape, np.float32) - 0.5
        scale = (12 / shape[-1]) ** 0.5 / (8 if name.endswith(".q.weight") else 1)
        yield values + 1 if len(shape) == 1 else values * np.float32(scale)


def attention(weights: Weights, name: str, x: Array, memory: Array, bias: Array | None) -> Array:
    batch = x.shape[0]

    def heads(part: str, source: Array) -> Array:
        split = linear(weights, f"{name}.{part}", source).reshape(batch, LENGTH, HEADS, -1)
        return split.transpose(0, 2, 1, 3).reshape(batch * HEADS, LENGTH, -1)

    scores = heads("q", x) @ heads("k", memory).swapaxes(1, 2)
    if bias is not None:
        scores = (scores.reshape(batch, HEADS, LENGTH, LENGTH) + bias).reshape(scores.shape)
    attended = (jax.nn.softmax(scores) @ heads("v", memory)).reshape(batch, HEADS, LENGTH, -1)
    return linear(weights, f"{name}.o", attended.transpose(0, 2, 1, 3).reshape(x.shape))


def run_stack(weights: Weights, stack: str, ids: Array, encoded: Array | None = None) -> Array:
    x = weights["shared.weight"][ids]
    bias = position_bias(weights, stack, LENGTH)

    for block in range(LAYERS):
        for layer, kind in enumerate([*ATTENTIONS[stack], "DenseReluDense"]):
            name = f"{stack}.block.{block}.layer.{layer}"
            normal = rms_norm(weights, f"{name}.layer_norm", x, EPSILON)
            if kind == "DenseReluDense":
                hidden = jnp.maximum(linear(weights, f"{name}.{kind}.wi", normal), 0)
                x = x + linear(weights, f"{name}.{kind}.wo", hidden)
            elif kind == "SelfAttention" or encoded is None:
                x = x + attention(weights, f"{name}.{kind}", normal, normal, bias)
            else:
                x = x + attention(weights, f"{name}.{kind}", normal, encoded, None)
    return rms_norm(weights, f"{stack}.final_layer_norm", x, EPSILON)


def last_hidden_state(weights: Weights, source: Array, target: Array) -> Array:
    return run_stack(weights, "decoder", target, run_stack(weights, "encoder", source))


def export(batch: int) -> bytes:
    weights = {name: jax.ShapeDtypeStruct(x, np.float32) for name, x in weight_shapes().items()}
    ids = jax.ShapeDtypeStruct((batch, LENGTH), np.int32)
    exported = jax.export.export(jax.jit(last_hidden_state))(weights, ids, ids)
    return bytes(exported.mlir_module_serialized)
