"""The benchmark's GPT-2 and ResNet-50, narrow enough to be emulated. Each gives a function and its
arguments."""

import numpy as np

from benchmarks.models.resnet import BLOCKS_BY_STAGE, classify
from benchmarks.models.workload import Initializer, random_floats
from examples.gpt2.model import Gpt2


def gpt2(layers=2, heads=3, width=72, vocabulary_size=331, length=21):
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

    tokens = np.random.default_rng(0).integers(vocabulary_size, size=(1, length), dtype=np.int32)
    return Gpt2(draw.weights, layers, heads, width, vocabulary_size).forward, [tokens]


def resnet50(base=4, side=48):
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

    return lambda image: classify(draw.weights, image), [random_floats(1, 3, side, side)]
