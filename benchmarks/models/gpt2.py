"""GPT-2, from examples/gpt2. Its attention scales the scores and masks them with a select."""

import numpy as np

from benchmarks.models.workload import Workload, random_floats, random_tokens
from examples.gpt2.model import REPOSITORY, Gpt2
from examples.gpt2.quantize import FORMATS, quantize_model

LENGTH = 128


def prefill() -> Workload:
    return Workload(Gpt2.load().forward, [random_tokens(1, LENGTH)], REPOSITORY)


def dynamic_prefill() -> Workload:
    inputs = [random_tokens(1, LENGTH)]
    return Workload(Gpt2.load().forward, inputs, REPOSITORY, symbolic_shapes=["1, length"])


def decode_step(model: Gpt2) -> Workload:
    """The step that fills the cache's last place, and so attends to all of it."""
    cache = random_floats(*model.cache_shape(1, LENGTH))
    inputs = [random_tokens(1), np.array(LENGTH - 1, np.int32), cache]
    return Workload(model.decode, inputs, REPOSITORY, donated={2: 1})


def decode() -> Workload:
    return decode_step(Gpt2.load())


def int8_decode() -> Workload:
    return decode_step(quantize_model(Gpt2.load(), FORMATS["int8"]))


def int4_decode() -> Workload:
    return decode_step(quantize_model(Gpt2.load(), FORMATS["int4"]))
