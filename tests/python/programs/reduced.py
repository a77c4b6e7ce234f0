"""The benchmark's GPT-2, BERT, T5 and ResNet-50, narrow enough to be emulated. Each gives a
function and its arguments."""

import jax.numpy as jnp
import numpy as np

from benchmarks.models import t5 as t5_model
from benchmarks.models.bert import encode
from benchmarks.models.resnet import BLOCKS_BY_STAGE, classify
from benchmarks.models.workload import Initializer, random_floats
from examples.gpt2.model import Gpt2


def weights_of(draw, dtype):
    return {name: x.astype(dtype) for name, x in draw.weights.items()}


def tokens_of(vocabulary_size, length, seed=0):
    return np.random.default_rng(seed).integers(vocabulary_size, size=(1, length), dtype=np.int32)


def gpt2(dtype=np.float32, layers=2, heads=3, width=72, vocabulary_size=331, length=21):
    draw = Initializer()
    draw.normal("wte.weight", (vocabulary_size, width), 0.1)
    draw.normal("wpe.weight", (length, width), 0.1)
    for name in ["ln_f", *(f"h.{layer}.ln_{i}" for layer in range(layers) for i in (1, 2))]:
        draw.kernel(name, width, gain=1)
    for layer in range(layers):
        draw.kernel(f"h.{layer}.attn.c_attn", width, 3 * width, gain=1)
        draw.kernel(f"h.{layer}.attn.c_proj", width, width, gain=1)
        draw.kernel(f"h.{layer}.mlp.c_fc", width, 4 * width)
        draw.kernel(f"h.{layer}.mlp.c_proj", 4 * width, width, gain=1)

    model = Gpt2(weights_of(draw, dtype), layers, heads, width, vocabulary_size)
    return model.forward, [tokens_of(vocabulary_size, length)]


def bert(dtype=np.float32, layers=2, width=128, vocabulary_size=97, length=24):
    draw = Initializer()

    def linear(name, inputs, outputs):
        draw.normal(f"{name}.weight", (outputs, inputs), inputs**-0.5)
        draw.normal(f"{name}.bias", [outputs], 0.1)

    for kind, count in [("word", vocabulary_size), ("token_type", 2), ("position", length)]:
        draw.normal(f"embeddings.{kind}_embeddings.weight", (count, width), 1)
    draw.batch_norm("embeddings.LayerNorm", width)
    for layer in range(layers):
        name = f"encoder.layer.{layer}"
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            linear(f"{name}.attention.{part}", width, width)
        linear(f"{name}.intermediate.dense", width, 2 * width)
        linear(f"{name}.output.dense", 2 * width, width)
        for part in ("attention.output", "output"):
            draw.batch_norm(f"{name}.{part}.LayerNorm", width)

    weights = weights_of(draw, dtype)
    mask = (np.arange(length) < length - 3).astype(np.int32)[None]
    return lambda *inputs: encode(weights, layers, *inputs), [
        tokens_of(vocabulary_size, length),
        mask,
    ]


def t5(dtype=np.float32, width=64, vocabulary_size=97):
    draw = Initializer()
    draw.normal("shared.weight", (vocabulary_size, width), 1)
    for stack, kinds in [("encoder", ["Self"]), ("decoder", ["Self", "EncDec"])]:
        table = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        draw.normal(table, (t5_model.BUCKETS, width // 64), 1)
        draw.batch_norm(f"{stack}.final_layer_norm", width)
        for block in range(t5_model.LAYERS):
            parts = [[f"{kind}Attention.{x}" for x in "qkvo"] for kind in kinds]
            for layer, names in enumerate([*parts, ["DenseReluDense.wi", "DenseReluDense.wo"]]):
                name = f"{stack}.block.{block}.layer.{layer}"
                draw.batch_norm(f"{name}.layer_norm", width)
                for part in names:
                    draw.normal(f"{name}.{part}.weight", (width, width), 0.4 * width**-0.5)

    weights = weights_of(draw, dtype)
    inputs = [tokens_of(vocabulary_size, 19), tokens_of(vocabulary_size, 12, seed=1)]
    return lambda source, target: t5_model.translate(weights, source, target), inputs


def resnet50(dtype=np.float32, base=4, side=48):
    draw = Initializer()

    def convolution(name, inputs, outputs, size, gain=2):
        deviation = (gain / (inputs * size * size)) ** 0.5
        draw.normal(f"{name}.convolution.weight", (outputs, inputs, size, size), deviation)
        draw.batch_norm(f"{name}.normalization", outputs)

    convolution("resnet.embedder.embedder", 3, base, 7)
    channels = base
    for stage, blocks in enumerate(BLOCKS_BY_STAGE):
        narrow = base << stage
        for block in range(blocks):
            name = f"resnet.encoder.stages.{stage}.layers.{block}"
            convolution(f"{name}.layer.0", channels, narrow, 1)
            convolution(f"{name}.layer.1", narrow, narrow, 3)
            convolution(f"{name}.layer.2", narrow, 4 * narrow, 1, gain=0.2)
            convolution(f"{name}.shortcut", channels, 4 * narrow, 1, gain=1)
            channels = 4 * narrow
    draw.normal("classifier.1.weight", (10, channels), channels**-0.5)

    weights = weights_of(draw, dtype)
    return lambda image: classify(weights, jnp.astype(image, dtype)), [
        random_floats(1, 3, side, side)
    ]
