"""What a model of the suite is, and where its weights and inputs come from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jax import Array
from numpy.typing import NDArray
from safetensors.flax import load_file

Weights = dict[str, Array]
SEEDED = "seeded"


@dataclass(frozen=True)
class Workload:
    function: Callable[..., Any]  # In JAX, closed over its weights.
    inputs: list[NDArray[Any]]
    source: str  # The Hugging Face repository of the weights, or SEEDED.
    weights: Weights = field(default_factory=dict)  # Seeded ones, for the PyTorch twin.
    donated: dict[int, int] = field(default_factory=dict)  # The result that replaces an argument.
    symbolic_shapes: Sequence[str] | None = None  # One for each input, as jax.export spells them.


def download(repository: str) -> Weights:
    """A checkpoint in f32, under PyTorch's names and in its layouts."""
    stored = load_file(hf_hub_download(repository, "model.safetensors"))
    return {name: x.astype(jnp.float32) for name, x in stored.items()}


class Initializer:
    """Draws weights that keep activations near unit size, so that a wrong result shows."""

    def __init__(self) -> None:
        self.weights: Weights = {}
        self._random = np.random.default_rng(1)

    def normal(self, name: str, shape: Sequence[int], deviation: float) -> None:
        self.weights[name] = jnp.asarray(self._random.normal(0, deviation, shape), jnp.float32)

    def kernel(self, name: str, *shape: int, gain: float = 2, bias: bool = True) -> None:
        """A dense layer or a convolution, with the output features last, as Flax has them."""
        self.normal(f"{name}.weight", shape, (gain / np.prod(shape[:-1])) ** 0.5)
        if bias:
            self.normal(f"{name}.bias", shape[-1:], 0.1)

    def batch_norm(self, name: str, channels: int) -> None:
        for part in ("weight", "running_var"):
            values = self._random.uniform(0.7, 1.3, channels)
            self.weights[f"{name}.{part}"] = jnp.asarray(values, jnp.float32)
        for part in ("bias", "running_mean"):
            self.normal(f"{name}.{part}", [channels], 0.1)


def random_tokens(*shape: int, seed: int = 0) -> NDArray[np.int32]:
    """Ordinary words in every vocabulary of the suite."""
    return np.random.default_rng(seed).integers(1000, 30000, shape, np.int32)


def random_floats(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(shape, np.float32)
