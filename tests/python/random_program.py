"""Grows random JAX programs, one line of Python at a time.

Each line is run by JAX as it is added, which gives the expected results. Two right answers may
round differently, and a comparison or an index would turn that into a large difference. So every
value is either *exact*, the same in any right answer, or known to be a little off. Floats start
mostly as small whole numbers, whose sums and products stay exact in any order. Only exact values
reach an operation that is not continuous.
"""

import math
import random
import re
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

SIZES = (1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 33, 64, 70, 131)
MAX_ELEMENTS = 300_000
MAX_RANK = 5
LARGEST_ROUNDED = 100  # Keeps the absolute error of a value that is not exact small.
# Each line runs once, so XLA's time to compile it is most of a test's.
QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):
    QUICK_TO_COMPILE["xla_cpu_use_fusion_emitters"] = False


class NoFitError(Exception):
    """The operation that was drawn does not fit the values at hand."""


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    shape: tuple  # May hold symbolic sizes.
    array: np.ndarray
    exact: bool
    definition: str  # "argument", "constant" or an expression.

    @property
    def dtype(self):
        return self.array.dtype

    @property
    def rank(self):
        return len(self.shape)

    @property
    def type(self):
        return jax.ShapeDtypeStruct(self.shape, self.dtype)

    @property
    def is_computed(self):
        return self.definition not in ("argument", "constant")

    def __repr__(self):
        return self.name


def names_in(expression):
    return list(dict.fromkeys(re.findall(r"\bv\d+\b", expression)))


def define(source, **variables):
    """Runs the source of a function named `program`, and returns that function."""
    scope = {"jax": jax, "jnp": jnp, "lax": jax.lax, **variables}
    exec(source, scope)
    return scope["program"]


@dataclass(frozen=True)
class Program:
    values: tuple[Value, ...]
    results: tuple[Value, ...]
    sizes: Value | None  # An argument whose shape names the symbolic sizes, if there are any.

    @property
    def arguments(self):
        plain = [value for value in self.values if value.definition == "argument"]
        return [self.sizes, *plain] if self.sizes else plain

    def __str__(self):
        lines = [f"def program({', '.join(map(str, self.arguments))}):"]
        if self.sizes:
            lines.append(f"m, n = sizes.shape  # {self.sizes.array.shape}")
        for value in self.values:
            note = f"{value.dtype}{list(value.shape)}"
            if value.is_computed:
                lines.append(f"{value} = {value.definition}  # {note}")
            elif value.definition == "constant":
                lines.append(f"{value} = jnp.asarray(constants['{value}'])  # {note}")
            else:
                lines.append(f"# {value}: {note}")
        return "\n    ".join([*lines, f"return {list(self.results)}"])

    def function(self):
        return define(str(self), constants={value.name: value.array for value in self.values})

    def returning(self, results):
        """The part of this program that computes some of its values."""
        live = {value.name for value in results}
        for value in reversed(self.values):
            if value.name in live:
                live.update(names_in(value.definition))
        return Program(tuple(v for v in self.values if v.name in live), tuple(results), self.sizes)

    def smaller_versions(self):
        computed = [value for value in self.values if value.is_computed]
        for value in computed:
            if self.results != (value,):
                yield self.returning([value])
        for result in self.results:
            if others := [other for other in self.results if other is not result]:
                yield self.returning(others)
        for value in reversed(computed):
            if value not in self.results:
                values = [
                    replace(v, definition="argument") if v is value else v for v in self.values
                ]
                yield replace(self, values=tuple(values)).returning(self.results)

    def shrink(self, fails):
        """Returns a part of this program that `fails`, and that no one cut leaves failing."""
        smaller = next(filter(fails, self.smaller_versions()), None)
        return smaller.shrink(fails) if smaller else self


def is_float(dtype):
    return jnp.issubdtype(dtype, jnp.inexact)


def is_wide_float(dtype):
    return is_float(dtype) and dtype.itemsize >= 4


def is_small_and_whole(array):
    limit = 2048 if is_wide_float(array.dtype) else 128
    wide = array.astype(np.complex128)
    return bool(np.all(np.abs(wide) <= limit) and np.all(wide == wide.round()))


class Builder(random.Random):
    """The values of a program so far, and the random choices that operations make among them."""

    def __init__(self, seed, dtypes, *, sizes=SIZES, empty_axes=False, symbolic=False):
        super().__init__(seed)
        self.data = np.random.default_rng(self.getrandbits(32))
        self.dtypes = [jnp.dtype(dtype) for dtype in dtypes]
        self.values = []

        # Drawing from a few sizes makes shapes meet often.
        self.axis_sizes = self.choices(sizes, k=4) + [1, self.randint(2, 4)] + [0] * empty_axes
        self.sizes = None
        if symbolic:
            shape = jax.export.symbolic_shape("m, n")
            array = np.zeros(self.choices(sizes, k=2), np.int8)
            self.sizes = Value("sizes", shape, array, True, "argument")
            self.axis_sizes += [*shape, *shape]

    def chance(self, probability):
        return self.random() < probability

    def size(self):
        return self.choice(self.axis_sizes)

    def shape(self, rank=None):
        rank = self.choice([0, 1, 2, 2, 2, 3, 3, 3, 4]) if rank is None else rank
        return tuple(self.size() for _ in range(rank))

    def axis(self, value):
        return self.randrange(value.rank)

    def concrete(self, shape):
        """The shape in the one run that is tested."""
        if not re.fullmatch(r"[-+*, 0-9mn]*", text := ", ".join(map(str, shape))):
            raise NoFitError
        known = dict(zip("mn", self.sizes.array.shape, strict=True)) if self.sizes else {}
        sizes = eval(f"[{text}]", known)
        if len(sizes) > MAX_RANK or math.prod(sizes) > MAX_ELEMENTS:
            raise NoFitError
        return sizes

    def add(self, shape, array, exact, definition):
        self.values.append(Value(f"v{len(self.values)}", tuple(shape), array, exact, definition))
        return self.values[-1]

    def source(self, shape, dtype, *, exact=False, below=None, constant=0.35):
        """A new argument or, by that chance, a constant.

        `below` asks for indices, a few of them out of range.
        """
        dtype, sizes, rounded = jnp.dtype(dtype), self.concrete(shape), False
        if below is not None:
            array = self.data.integers(-1, self.concrete([below])[0] + 2, sizes)
        elif dtype.kind in "iu" and self.chance(0.2):
            array = self.data.integers(0, 2**64, sizes, np.uint64)
        elif is_wide_float(dtype) and not exact and self.chance(0.3):
            array, rounded = self.data.normal(size=sizes), True
        else:
            array = self.data.integers(
                0 if dtype.kind == "b" else -2, 2 + (dtype.kind != "b"), sizes
            )
        if dtype.kind == "c":
            array = array + 1j * self.data.integers(-2, 3, sizes)

        fixed = all(isinstance(size, int) for size in shape) and self.chance(constant)
        array = np.asarray(array).astype(dtype)
        return self.add(shape, array, not rounded, "constant" if fixed else "argument")

    def pick(self, kinds="biufcn", *, rank=0, exact=False):
        """A value of at least that rank, most often a recent one, so that chains grow deep.

        The kinds are NumPy's, and "n" for the narrow types that only move and convert.
        """
        fitting = [
            value
            for value in self.values
            if kind_of(value.dtype) in kinds and value.rank >= rank and (value.exact or not exact)
        ]
        if fitting and self.chance(0.93):
            return fitting[-1] if self.chance(0.6) else self.choice(fitting)

        dtypes = [dtype for dtype in self.dtypes if kind_of(dtype) in kinds]
        if not dtypes:
            raise NoFitError
        shape = self.shape()
        return self.source(shape + self.shape(rank - len(shape)), self.choice(dtypes), exact=exact)

    def like(self, shape, dtype, *, exact=False, broadcast=False):
        """A value of that type, or with `broadcast` of one that broadcasts to it."""
        shape = tuple(shape)

        def fits(value):
            if value.dtype != dtype or (exact and not value.exact):
                return False
            if not broadcast or value.rank > len(shape):
                return value.shape == shape
            return all(
                own in (1, size) for own, size in zip(value.shape[::-1], shape[::-1], strict=False)
            )

        fitting = list(filter(fits, self.values))
        if fitting and self.chance(0.7):
            return self.choice(fitting)
        if broadcast and self.chance(0.5):
            shape = [self.choice([1, size]) for size in shape[self.randint(0, len(shape)) :]]
        return self.source(shape, dtype, exact=exact)

    def compute(self, expression, *, rounds=False):
        """Adds a line. `rounds` says that even small whole numbers give a rounded result."""
        operands = [self.values[int(name[1:])] for name in names_in(expression)]
        prologue = "m, n = sizes.shape; " if self.sizes else ""
        arguments = [self.sizes, *operands] if self.sizes else operands
        function = define(
            f"def program({', '.join(map(str, arguments))}): {prologue}return {expression}"
        )

        try:
            shape = jax.eval_shape(function, *(value.type for value in arguments)).shape
        except (
            TypeError,
            ValueError,
            IndexError,
            jax.errors.InconclusiveDimensionOperation,
        ) as error:
            raise NoFitError(error) from error
        self.concrete(shape)
        quick = jax.jit(function, compiler_options=QUICK_TO_COMPILE)
        array = np.asarray(quick(*(value.array for value in arguments)))

        exact = not rounds and all(value.exact for value in operands)
        exact = exact and (not is_float(array.dtype) or is_small_and_whole(array))
        if not exact and not (is_wide_float(array.dtype) and np.all(abs(array) <= LARGEST_ROUNDED)):
            raise NoFitError
        return self.add(shape, array, exact, expression)

    def grow(self, operations, count):
        """Applies `count` operations, drawn from a table of weights, and picks the results."""
        while count > 0:
            (operation,) = self.choices(list(operations), list(operations.values()))
            before = len(self.values)
            try:
                operation(self)
                count -= 1
            except NoFitError:
                del self.values[before:]

        used = {name for value in self.values for name in names_in(value.definition)}
        results = [v for v in self.values if v.is_computed and v.name not in used]
        # Also arguments, constants, intermediates, and results a second time.
        results += self.choices(self.values + results, k=self.choice([0, 0, 1, 3]))
        self.shuffle(results)
        return Program(tuple(self.values), tuple(results), self.sizes)


def kind_of(dtype):
    if dtype == jnp.bfloat16:
        return "f"
    return "n" if dtype.name.startswith(("float8", "int4", "uint4")) else dtype.kind
