"""What a workload is, and how its weights and inputs come from a seed.

A large batch would make the reference too slow. So a batch may be a few distinct members in a
random order: NumPy computes those, and every element of the GPU's result is still compared.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .library import Array, Library

Shape = tuple[int, ...]
DTYPES: dict[str, Any] = {
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "f32": np.float32,
    "i32": np.int32,
}
# The block types of GGUF that a matrix may have, and the bits of a code.
CODE_BITS = {"Q4_0": 4, "Q8_0": 8}
BLOCK_LENGTH = 32


@dataclass(frozen=True)
class Floats:
    """Uniform, since billions are drawn."""

    shape: Shape
    deviation: float = 1
    mean: float = 0

    def draw(self, random: np.random.Generator, shape: Shape) -> NDArray[Any]:
        values = random.random(shape, np.float32)
        values -= 0.5
        values *= self.deviation * 12**0.5
        values += self.mean
        return values


@dataclass(frozen=True)
class Shuffled:
    """Floats with no ties along the last axis."""

    shape: Shape

    def draw(self, random: np.random.Generator, shape: Shape) -> NDArray[Any]:
        ordered = np.broadcast_to(np.arange(shape[-1], dtype=np.float32), shape)
        return random.permuted(ordered, axis=-1)


@dataclass(frozen=True)
class Integers:
    shape: Shape
    end: int
    start: int = 0

    def draw(self, random: np.random.Generator, shape: Shape) -> NDArray[Any]:
        return np.asarray(random.integers(self.start, self.end, shape, np.int32))


@dataclass(frozen=True)
class Bar:
    """The share of the fastest of these peers' speeds that Tegula should reach."""

    share: float
    peers: tuple[str, ...]


@dataclass(frozen=True)
class Workload:
    # Of a Library, the weights and the inputs. It returns an array or a tuple of them.
    function: Callable[..., Any]
    inputs: Mapping[str, Floats | Shuffled | Integers]
    weights: Mapping[str, Floats] = field(default_factory=dict)
    element: Literal["bf16", "f16", "f32"] = "f32"
    # Of the error's norm, as a share of the result's.
    tolerance: float = 1e-4
    # How many members of the batch differ, if not all. The batch is each tensor's first axis.
    distinct: int | None = None
    # A call does the work this often, each time in other buffers. That keeps short work out of the
    # cache, and well above the cost of a call.
    copies: int = 1
    # The inputs that are updated in place. They are also the last results.
    donated: tuple[str, ...] = ()
    block_type: str | None = None
    flags: tuple[str, ...] = ()
    budget_bytes: int | None = None
    peers: tuple[str, ...] = ("pytorch", "xla")
    bar: Bar | None = None
    # The least that one copy must do. The one that is given is what limits it.
    operations: int = 0
    moved_bytes: int = 0

    def element_of(self, name: str) -> str:
        return "i32" if isinstance(self.inputs[name], Integers) else self.element

    def draw_blocks(self) -> Iterator[tuple[str, NDArray[np.int8], NDArray[np.float16]]]:
        """The name, the codes and the scales of each weight, if they have a block type."""
        assert self.block_type
        random, most = np.random.default_rng(0), 2 ** (CODE_BITS[self.block_type] - 1)
        for name, weight in self.weights.items():
            count = int(np.prod(weight.shape)) // BLOCK_LENGTH
            codes = random.integers(-most, most, (count, BLOCK_LENGTH), np.int8)
            scales = random.uniform(0.5, 1.5, (count, 1)) * random.choice([-1, 1], (count, 1))
            yield name, codes, (scales * weight.deviation * 3**0.5 / most).astype(np.float16)

    def draw_weights(self) -> Iterator[tuple[str, NDArray[Any]]]:
        if self.block_type:
            for name, codes, scales in self.draw_blocks():
                yield name, (codes * scales.astype(np.float32)).reshape(self.weights[name].shape)
            return
        random = np.random.default_rng(0)
        for name, weight in self.weights.items():
            yield name, weight.draw(random, weight.shape).astype(DTYPES[self.element], copy=False)

    def draw_members(self, seed: int) -> list[NDArray[Any]]:
        """The inputs, with only the distinct members of the batch."""
        random, members = np.random.default_rng([1, seed]), []
        for name, tensor in self.inputs.items():
            shape = tensor.shape
            if self.distinct and shape:
                shape = (self.distinct, *shape[1:])
            members.append(np.ascontiguousarray(tensor.draw(random, shape)).reshape(shape))
            members[-1] = members[-1].astype(DTYPES[self.element_of(name)], copy=False)
        return members

    def order(self, seed: int) -> NDArray[np.intp] | None:
        """Which distinct member each member of the batch is."""
        if not self.distinct:
            return None
        batch = next(iter(self.inputs.values())).shape[0]
        return np.random.default_rng([2, seed]).permutation(np.arange(batch) % self.distinct)

    def draw_inputs(self, seed: int) -> list[NDArray[Any]]:
        order = self.order(seed)
        return [x if order is None or x.ndim == 0 else x[order] for x in self.draw_members(seed)]

    def apply(self, library: Library, weights: Mapping[str, Array], *inputs: Array) -> list[Array]:
        """From the inputs of one copy after another to their results."""
        results: list[Array] = []
        for first in range(0, len(inputs), len(self.inputs)):
            made = self.function(library, weights, *inputs[first : first + len(self.inputs)])
            results += made if isinstance(made, tuple) else [made]
        return results

    def references(self, seeds: range) -> Iterator[list[NDArray[Any]]]:
        """NumPy's results for the distinct members. Work in f32 without weights is done in f64."""
        wide = np.float64 if self.element == "f32" and not self.weights else np.float32
        weights = {name: x.astype(wide, copy=False) for name, x in self.draw_weights()}
        for seed in seeds:
            inputs = [x if x.dtype == np.int32 else x.astype(wide) for x in self.draw_members(seed)]
            results = self.apply(Library(), weights, *inputs)
            yield [x.astype(np.float32 if x.dtype.kind == "f" else np.int32) for x in results]
