"""How a program is declared.

    @program(normal("batch", 16))
    def dense(w, x):
        return x @ w(16, 4)

The decorator lists the arguments, where a name stands for a symbolic size. `w` draws weights,
which the program closes over.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

PROGRAMS = {}

# One module must serve each of these.
SYMBOLIC_SIZES = [{"batch": 2, "length": 5}, {"batch": 1, "length": 1}, {"batch": 7, "length": 37}]


@dataclass(frozen=True)
class Argument:
    shape: tuple
    dtype: str
    draw: Callable


def normal(*shape, dtype="float32"):
    return Argument(shape, dtype, lambda rng, sizes: rng.normal(size=sizes))


def integers(*shape, below, dtype="int32"):
    return Argument(shape, dtype, lambda rng, sizes: rng.integers(below, size=sizes))


def seed():
    return integers(2, below=2**32, dtype="uint32")


@dataclass(frozen=True)
class Program:
    body: Callable
    arguments: tuple[Argument, ...]
    tolerance: float | None

    @property
    def is_symbolic(self):
        return any(isinstance(size, str) for x in self.arguments for size in x.shape)

    def function(self, *arguments):
        rng = np.random.default_rng(1)

        def draw_weights(*shape):
            return (rng.normal(size=shape) / math.sqrt(math.prod(shape[:-1]))).astype(np.float32)

        return self.body(draw_weights, *arguments)

    def symbolic_types(self):
        scope = jax.export.SymbolicScope()
        shapes = [", ".join(map(str, x.shape)) for x in self.arguments]
        return [
            jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), x.dtype)
            for shape, x in zip(shapes, self.arguments, strict=True)
        ]

    def input_sets(self):
        rng = np.random.default_rng(2)
        for sizes in SYMBOLIC_SIZES if self.is_symbolic else [{}]:
            yield [
                np.asarray(x.draw(rng, [sizes.get(size, size) for size in x.shape])).astype(x.dtype)
                for x in self.arguments
            ]


def program(*arguments, tolerance=None):
    def register(body):
        PROGRAMS[body.__name__] = Program(body, arguments, tolerance)
        return body

    return register
