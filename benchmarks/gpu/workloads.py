"""The models of the GPU check, written once for NumPy, JAX and PyTorch, with seeded weights.

This file goes into the bundle, so it imports nothing but NumPy.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = Any
Shapes = dict[str, tuple[int, ...]]
Arrays = dict[str, NDArray[np.float32]]
HEAD_WIDTH = 64


class Library:
    """What the models need of an array library. As it stands, it is NumPy."""

    xp: Any = np

    def softmax(self, x: Array) -> Array:
        powers = self.xp.exp(x - self.xp.amax(x, axis=-1, keepdims=True))
        return powers / powers.sum(axis=-1, keepdims=True)

    def normalize(self, x: Array) -> Array:
        centered = x - x.mean(axis=-1, keepdims=True)
        return centered / self.xp.sqrt((centered * centered).mean(axis=-1, keepdims=True) + 1e-5)

    def gelu(self, x: Array) -> Array:
        return 0.5 * x * (1 + self.xp.tanh(0.7978846 * (x + 0.044715 * x * x * x)))

    def attend(self, query: Array, keys: Array, values: Array) -> Array:
        """Each is [batch, head, position, feature]."""
        return self.softmax(query @ keys.swapaxes(-1, -2) / HEAD_WIDTH**0.5) @ values

    def convolve(self, image: Array, kernel: Array) -> Array:
        """3x3 and padded, in NHWC and HWIO."""
        _, height, width, _ = image.shape
        padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
        return sum(
            padded[:, y : y + height, x : x + width] @ kernel[y, x] for y, x in np.ndindex(3, 3)
        )


@dataclass(frozen=True)
class Workload:
    function: Callable[..., Array]  # Of a Library, the weights and the inputs.
    weights: Shapes
    inputs: Shapes
    is_bf16: bool = False

    def draw(self) -> tuple[Arrays, Arrays]:
        """The weights and the inputs, in f32 with only the bits that a bf16 has."""
        random = np.random.default_rng(0)

        def normal(shape: tuple[int, ...], deviation: float) -> NDArray[np.float32]:
            values = random.standard_normal(shape, np.float32) * np.float32(deviation)
            return (values.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)

        weights = {name: normal(x, np.prod(x[:-1]) ** -0.5) for name, x in self.weights.items()}
        return weights, {name: normal(shape, 1) for name, shape in self.inputs.items()}


def matmul(side: int, is_bf16: bool) -> Workload:
    shapes: Shapes = {"a": (side, side), "b": (side, side)}
    return Workload(lambda _library, _weights, a, b: a @ b, {}, shapes, is_bf16)


def transformer(layers: int, width: int, batch: int, length: int, is_bf16: bool) -> Workload:
    def function(library: Library, weights: dict[str, Array], x: Array) -> Array:
        for layer in range(layers):
            normal = library.normalize(x)
            heads = [
                (normal @ weights[f"{part}{layer}"])
                .reshape(batch, length, -1, HEAD_WIDTH)
                .swapaxes(1, 2)
                for part in "qkv"
            ]
            x = x + library.attend(*heads).swapaxes(1, 2).reshape(x.shape) @ weights[f"o{layer}"]
            hidden = library.gelu(library.normalize(x) @ weights[f"up{layer}"])
            x = x + hidden @ weights[f"down{layer}"]
        return x

    parts = dict.fromkeys("qkvo", (width, width)) | {
        "up": (width, 4 * width),
        "down": (4 * width, width),
    }
    shapes: Shapes = {f"{part}{layer}": x for layer in range(layers) for part, x in parts.items()}
    return Workload(function, shapes, {"x": (batch, length, width)}, is_bf16)


def convolutions(layers: int, channels: int, batch: int, side: int, is_bf16: bool) -> Workload:
    def function(library: Library, weights: dict[str, Array], x: Array) -> Array:
        for layer in range(layers):
            x = x + library.xp.tanh(library.convolve(x, weights[f"kernel{layer}"]))
        return x

    shapes: Shapes = {f"kernel{layer}": (3, 3, channels, channels) for layer in range(layers)}
    return Workload(function, shapes, {"x": (batch, side, side, channels)}, is_bf16)


def softmax_of_transpose(side: int) -> Workload:
    def function(library: Library, _weights: object, x: Array) -> Array:
        return library.softmax(x) * side + x.swapaxes(0, 1)

    return Workload(function, {}, {"x": (side, side)})


def workloads(is_small: bool) -> dict[str, Workload]:
    """The small ones are for an emulated GPU."""
    if is_small:
        return {
            "matmul-bf16": matmul(96, True),
            "transformer-f32": transformer(1, 64, 1, 16, False),
            "convolutions-bf16": convolutions(1, 8, 1, 6, True),
        }
    return {
        "matmul-4096-bf16": matmul(4096, True),
        "matmul-2048-f32": matmul(2048, False),
        "transformer-f32": transformer(12, 768, 4, 512, False),
        "transformer-bf16": transformer(12, 768, 4, 512, True),
        "one-token-bf16": transformer(12, 768, 1, 1, True),
        "convolutions-f32": convolutions(8, 128, 8, 56, False),
        "convolutions-bf16": convolutions(8, 128, 8, 56, True),
        "softmax-and-transpose": softmax_of_transpose(4096),
    }
