"""The models to time. To add one, write a function that returns a Workload and list it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from examples.gpt2.model import Gpt2


@dataclass(frozen=True)
class Workload:
    function: Callable[..., Any]  # In JAX, closed over its weights.
    inputs: list[NDArray[Any]]
    operations: int  # Two for each multiply-add of the matmuls, with masked attention in full.
    weight_bytes: int


def gpt2_prefill(length: int = 128) -> Workload:
    model = Gpt2.load()
    ids = np.random.default_rng(0).integers(model.vocabulary_size, size=(1, length), dtype=np.int32)

    projections = 12 * model.width**2  # Three into attention, one out, eight in the feed-forward.
    attention = 2 * length * model.width
    per_token = model.layers * (projections + attention) + model.width * model.vocabulary_size
    weight_bytes = sum(weight.nbytes for weight in model.weights.values())
    return Workload(model.forward, [ids], 2 * length * per_token, weight_bytes)


MODELS: dict[str, Callable[[], Workload]] = {"gpt2-prefill": gpt2_prefill}
