"""Sizes and other scalars that are known only at run time.

PyTorch describes them by SymPy expressions. An expression becomes ops on tensors of rank 0 when it
is first needed. One that is the size of a tensor is read from that tensor and not worked out again,
so the compiler sees that the two are the same.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import sympy
import torch

from tegula._torch.spelling import Size, UnsupportedError

if TYPE_CHECKING:
    from tegula._torch.builder import Builder, Tensor


_SUBSTITUTES: ContextVar[Mapping[Any, Any] | None] = ContextVar("substitutes", default=None)


@contextlib.contextmanager
def substituting(substitutes: Mapping[Any, Any]) -> Iterator[None]:
    """A context to translate a graph in, as if it had been traced with these for its symbols."""
    token = _SUBSTITUTES.set({symbol: sympy.sympify(x) for symbol, x in substitutes.items()})
    try:
        yield
    finally:
        _SUBSTITUTES.reset(token)


def simplest(scalar: Any) -> Any:
    """A Python number if the scalar is constant, and else a SymPy expression."""
    if isinstance(scalar, torch.SymInt | torch.SymFloat | torch.SymBool):
        scalar = scalar.node.expr
        if substitutes := _SUBSTITUTES.get():
            scalar = scalar.xreplace(substitutes)
    if not isinstance(scalar, sympy.Basic) or scalar.free_symbols:
        return scalar
    if scalar in (sympy.true, sympy.false):
        return bool(scalar)
    return int(scalar) if scalar.is_Integer else float(scalar)


def least(first: Size, second: Size) -> Size:
    return simplest(sympy.Min(first, second))


def greatest(first: Size, second: Size) -> Size:
    return simplest(sympy.Max(first, second))


def scalar_type(scalar: Any) -> torch.dtype:
    """The element type that holds a Python or symbolic scalar."""
    if isinstance(scalar, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(scalar, int | torch.SymInt) else torch.float64


def _folding(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *terms: functools.reduce(combine, terms)


def _to_integer(rounding: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.to(torch.float64).apply(rounding).to(torch.int64)


def _on_floats(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.to(torch.float64).apply(name)


def _true_divide(left: Tensor, right: Tensor) -> Tensor:
    return left.to(torch.float64) / right.to(torch.float64)


def _floor_divide(left: Tensor, right: Tensor) -> Tensor:
    if left.dtype.is_floating_point:
        return (left / right).apply("floor")
    return left.floor_divide(right)


# By the name of the class, in SymPy or in torch.utils._sympy.functions. Operands have one type.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Add": _folding(operator.add),
    "Mul": _folding(operator.mul),
    "Max": _folding(lambda left, right: left.at_least(right)),
    "Min": _folding(lambda left, right: left.at_most(right)),
    "And": _folding(operator.and_),
    "Or": _folding(operator.or_),
    "Not": operator.invert,
    "Abs": lambda x: x.apply("abs"),
    "Identity": lambda x: x,
    "Equality": lambda left, right: left.equals(right),
    "Unequality": lambda left, right: left.differs(right),
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    "FloorDiv": _floor_divide,
    "CleanDiv": operator.truediv,
    "Mod": lambda left, right: left.modulo(right),
    "PythonMod": lambda left, right: left.modulo(right),
    "IntTrueDiv": _true_divide,
    "FloatTrueDiv": _true_divide,
    "FloatPow": operator.pow,
    "PowByNatural": operator.pow,
    "ToFloat": lambda x: x.to(torch.float64),
    "TruncToInt": lambda x: x.to(torch.int64),
    "TruncToFloat": lambda x: x.to(torch.int64).to(torch.float64),
    "FloorToInt": _to_integer("floor"),
    "floor": _to_integer("floor"),
    "CeilToInt": _to_integer("ceil"),
    "ceiling": _to_integer("ceil"),
    "RoundToInt": _to_integer("round_nearest_even"),
    "BitwiseFn_bitwise_and": operator.and_,
    "BitwiseFn_bitwise_or": operator.or_,
    "OpaqueUnaryFn_sqrt": _on_floats("sqrt"),
    "OpaqueUnaryFn_exp": _on_floats("exponential"),
    "OpaqueUnaryFn_log": _on_floats("log"),
    "OpaqueUnaryFn_sin": _on_floats("sine"),
    "OpaqueUnaryFn_cos": _on_floats("cosine"),
    "OpaqueUnaryFn_tanh": _on_floats("tanh"),
}


class Sizes:
    """The scalars that are known in one region of the program."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._values: dict[sympy.Basic, Tensor] = {}
        self._holders: dict[sympy.Basic, tuple[Tensor, int]] = {}

    def nested(self) -> Sizes:
        inner = Sizes(self._builder)
        inner._values, inner._holders = dict(self._values), dict(self._holders)
        return inner

    def notice(self, tensor: Tensor) -> None:
        for dimension, size in enumerate(tensor.shape):
            if not isinstance(size, int):
                self._holders.setdefault(size, (tensor, dimension))

    def knows(self, scalar: Any) -> bool:
        if not isinstance(scalar, sympy.Basic) or scalar in self._values or scalar in self._holders:
            return True
        return not scalar.is_Symbol and all(map(self.knows, scalar.args))

    def measured(self, count: Tensor) -> sympy.Symbol:
        """A new size, which is the value of a tensor."""
        symbol = sympy.Symbol(f"count{count.name[1:]}", integer=True, nonnegative=True)
        self._values[symbol] = count
        return symbol

    def define(self, scalar: Any, value: Tensor, message: str) -> None:
        """Learns a symbol from an expression's value, or checks the value if none is new.

        In the message, {0} is what the value should be, and {1} what it is.
        """
        symbols = getattr(scalar, "free_symbols", ())
        unknown = [symbol for symbol in symbols if not self.knows(symbol)]
        if not self.knows(scalar):
            if unknown and scalar == sympy.Eq(unknown[0], 1):  # How PyTorch spells a new boolean.
                scalar, value = unknown[0], value.to(torch.int64)
            if scalar.is_Symbol or not isinstance(scalar, sympy.Expr):
                self._values[scalar] = value
                return
            offset, term = scalar.as_independent(unknown[0], as_Add=True)
            factor, symbol = term.as_coeff_Mul()
            if len(unknown) > 1 or symbol != unknown[0]:
                self._values[scalar] = value
                return
            self._values[symbol] = (value - offset) / factor
        expected = self._builder.tensor(scalar, value.dtype)
        self._builder.require(expected.equals(value), message, expected, value)

    def of(self, tensor: Tensor, dimension: int) -> Tensor:
        result = (), torch.int32
        size = self._builder.op("get_dimension_size", [tensor], result, dimension=str(dimension))
        return size.to(torch.int64)

    def value(self, scalar: sympy.Basic) -> Tensor:
        """A tensor of bool, int64 or float64."""
        if scalar not in self._values:
            holder = self._holders.get(scalar)
            self._values[scalar] = self.of(*holder) if holder else self._compute(scalar)
        return self._values[scalar]

    def _compute(self, scalar: sympy.Basic) -> Tensor:
        if not scalar.free_symbols:
            number = simplest(scalar)
            return self._builder.tensor(number, scalar_type(number))
        if isinstance(scalar, sympy.Piecewise):
            (first, condition), *rest = scalar.args
            choices = _promoted([self.value(first), self.value(sympy.Piecewise(*rest))])
            return self.value(condition).select(*choices)
        if isinstance(scalar, sympy.Pow):
            base = self.value(scalar.base)
            if scalar.exp.is_Integer and 0 < scalar.exp <= 8:
                return functools.reduce(operator.mul, [base] * int(scalar.exp))
            return base.to(torch.float64) ** self._builder.tensor(scalar.exp, torch.float64)

        function = _FUNCTIONS.get(type(scalar).__name__)
        if function is None:
            raise UnsupportedError(f"there is no way to compute the size {scalar}")
        return function(*_promoted([self.value(operand) for operand in scalar.args]))


def _promoted(tensors: list[Tensor]) -> list[Tensor]:
    dtype = functools.reduce(torch.promote_types, (tensor.dtype for tensor in tensors))
    return [tensor.to(dtype) for tensor in tensors]
