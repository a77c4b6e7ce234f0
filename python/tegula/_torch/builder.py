"""Writes StableHLO as text, one op a line, in MLIR's generic syntax.

A `Tensor` is a value of the program being written. Its operators broadcast as PyTorch's do, and
give a Python number or a size the element type of the tensor beside it. They never promote, and
they are StableHLO's: on integers `/` truncates, and `%` has the sign of the dividend.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch

from tegula._torch import spelling
from tegula._torch.sizes import Sizes, simplest
from tegula._torch.spelling import Number, Shape, Size, is_static

TensorType: TypeAlias = tuple[Sequence[Size], torch.dtype]
Operand: TypeAlias = "Tensor | Number | sympy.Basic"


def _binary(name: str, *, swapped: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        return elementwise(name, other, self) if swapped else elementwise(name, self, other)

    return method


def _comparison(direction: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: compare(direction, self, other)


@dataclass(frozen=True, eq=False)
class Tensor:
    builder: Builder
    name: str
    shape: Shape
    dtype: torch.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> str:
        return spelling.tensor_type(self.shape, self.dtype)

    def apply(self, name: str, dtype: torch.dtype | None = None) -> Tensor:
        return elementwise(name, self, dtype=dtype)

    def to(self, dtype: torch.dtype) -> Tensor:
        if dtype == self.dtype:
            return self
        if dtype == torch.bool:
            return self.differs(0)
        if dtype == torch.uint8 and self.dtype.is_floating_point:
            return self.to(torch.int64).to(dtype)  # So that it wraps, and does not saturate.
        converted = self.apply("convert", dtype)
        self.builder.converted_from[converted.name] = self
        return converted

    def broadcast(self, shape: Sequence[Size], dimensions: Sequence[int] | None = None) -> Tensor:
        """`dimensions` says where this tensor's own go. By default they are the last."""
        if dimensions is None:
            dimensions = range(len(shape) - self.rank, len(shape))
        if self.shape == tuple(shape):
            return self

        result, placed = (shape, self.dtype), spelling.array(dimensions)
        if is_static(shape):
            return self.builder.op("broadcast_in_dim", [self], result, broadcast_dimensions=placed)
        kept = [dimension for dimension, size in enumerate(self.shape) if size != 1]
        return self.builder.op(
            "dynamic_broadcast_in_dim",
            [self, self.builder.vector(shape)],
            result,
            broadcast_dimensions=placed,
            known_nonexpanding_dimensions=spelling.array(kept),
        )

    def __neg__(self) -> Tensor:
        return self.apply("negate")

    def __invert__(self) -> Tensor:
        return self.apply("not")

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("multiply")
    __sub__ = _binary("subtract")
    __rsub__ = _binary("subtract", swapped=True)
    __truediv__ = _binary("divide")
    __rtruediv__ = _binary("divide", swapped=True)
    __mod__ = _binary("remainder")
    __pow__ = _binary("power")
    __and__ = _binary("and")
    __or__ = _binary("or")
    __xor__ = _binary("xor")
    __lt__ = _comparison("LT")
    __le__ = _comparison("LE")
    __gt__ = _comparison("GT")
    __ge__ = _comparison("GE")
    equals = _comparison("EQ")
    differs = _comparison("NE")

    def at_least(self, other: Operand) -> Tensor:
        return elementwise("maximum", self, other)

    def at_most(self, other: Operand) -> Tensor:
        return elementwise("minimum", self, other)

    def is_nan(self) -> Tensor:
        return self.differs(self)

    def select(self, if_true: Operand, if_false: Operand) -> Tensor:
        """For a boolean tensor. One of the choices must be a tensor."""
        operands = broadcast_together([self, *_alike([if_true, if_false])])
        return self.builder.op("select", operands, (operands[0].shape, operands[1].dtype))

    def floor_divide(self, divisor: Operand) -> Tensor:
        """For integers."""
        quotient = self / divisor
        return self._was_rounded_up(divisor).select(quotient - 1, quotient)

    def modulo(self, divisor: Operand) -> Tensor:
        """The remainder with the sign of the divisor."""
        remainder = self % divisor
        return self._was_rounded_up(divisor).select(remainder + divisor, remainder)

    def _was_rounded_up(self, divisor: Operand) -> Tensor:
        remainder, is_negative = self % divisor, self.builder.tensor(divisor, self.dtype) < 0
        return remainder.differs(0) & ((remainder < 0) ^ is_negative)


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """Sizes that are not known to be 1 must agree. The module checks those that may not."""

    def common(sizes: Sequence[Size]) -> Size:
        others = (size for size in sizes if size != 1)
        return min(others, key=lambda size: not isinstance(size, int), default=1)

    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(map(common, columns))[::-1]


def broadcast_together(tensors: Sequence[Tensor]) -> list[Tensor]:
    shape = common_shape([tensor.shape for tensor in tensors])
    return [tensor.broadcast(shape) for tensor in tensors]


def _alike(operands: Sequence[Operand]) -> list[Tensor]:
    first = next(x for x in operands if isinstance(x, Tensor))
    return [x if isinstance(x, Tensor) else first.builder.tensor(x, first.dtype) for x in operands]


def elementwise(
    name: str, *operands: Operand, dtype: torch.dtype | None = None, **attributes: str
) -> Tensor:
    tensors = broadcast_together(_alike(operands))
    first = tensors[0]
    return first.builder.op(name, tensors, (first.shape, dtype or first.dtype), **attributes)


def compare(direction: str, left: Operand, right: Operand, **attributes: str) -> Tensor:
    attributes["comparison_direction"] = f"#stablehlo<comparison_direction {direction}>"
    return elementwise("compare", left, right, dtype=torch.bool, **attributes)


class Builder:
    def __init__(self, process_count: int = 1, own_rank: int | None = None) -> None:
        """With `own_rank`, the program is that process's alone, and the others run their own."""
        self.process_count, self.own_rank = process_count, own_rank
        self.lines: list[str] = []
        self.functions: list[str] = []
        self.sizes = Sizes(self)
        self.location = "unknown"
        self.subject = ""  # Opens the message of each check.
        # Under what condition the ops run. A check that is plainly false would fail to compile.
        self.premise: Tensor | None = None
        # If it is a list, it takes the lines of checks that come at the function's end instead.
        self.late_checks: list[str] | None = None
        # By a tensor's name: its elements if it is a weight, and its operand if it is a conversion.
        self.data: dict[str, torch.Tensor] = {}
        self.converted_from: dict[str, Tensor] = {}
        self._numbers = itertools.count()
        self._written: dict[str, list[Tensor]] = {}

    def new_tensor(self, shape: Sequence[Size], dtype: torch.dtype) -> Tensor:
        return Tensor(self, f"%{next(self._numbers)}", tuple(map(simplest, shape)), dtype)

    def ops(
        self,
        name: str,
        operands: Sequence[Tensor],
        results: Sequence[TensorType],
        regions: Sequence[str] = (),
        *,
        is_pure: bool = True,
        **attributes: str,
    ) -> list[Tensor]:
        """Writes an op with any number of results. A name with no dialect is StableHLO's."""
        tensors = [self.new_tensor(*result) for result in results]
        text = f'"{name if "." in name else f"stablehlo.{name}"}"({_names(operands)})'
        if regions:
            text += f" ({', '.join(regions)})"
        if attributes:
            text += " {" + ", ".join(f"{key} = {value}" for key, value in attributes.items()) + "}"
        text += f" : ({_types(operands)}) -> ({_types(tensors)})"

        if is_pure and text in self._written:
            earlier = zip(self._written[text], tensors, strict=True)
            return [Tensor(self, old.name, new.shape, new.dtype) for old, new in earlier]
        self._written[text] = tensors
        self.lines.append(f"{_names(tensors)}{' = ' * bool(tensors)}{text} loc({self.location})")
        for tensor in tensors:
            self.sizes.notice(tensor)
        return tensors

    def op(
        self, name: str, operands: Sequence[Tensor], result: TensorType, **attributes: str
    ) -> Tensor:
        return self.ops(name, operands, [result], (), is_pure=True, **attributes)[0]

    def layer(
        self, name: str, inputs: Sequence[Tensor], results: Sequence[TensorType], **fields: Any
    ) -> list[Tensor]:
        """Names a layer, which the compiler builds. A field that is None is left out."""
        operands, attributes = list(inputs), {"call_target_name": f'"tegula.{name}"'}
        for key, value in fields.items():
            if isinstance(value, Tensor):
                attributes[key] = str(len(operands))
                operands.append(value)
            elif value is not None:
                attributes[key] = spelling.attribute(value)
        return self.ops("custom_call", operands, results, (), is_pure=True, **attributes)

    def region(self, arguments: Sequence[TensorType], body: Callable[..., Sequence[Tensor]]) -> str:
        """The text of a region, which takes tensors of these types and returns what `body` does."""
        outside = self.lines, self._written, self.sizes, self.location, self.subject
        self.lines, self._written, self.sizes = [], {}, self.sizes.nested()
        late_checks, self.late_checks = self.late_checks, None
        try:
            tensors = [self.new_tensor(*argument) for argument in arguments]
            for tensor in tensors:
                self.sizes.notice(tensor)
            self.ops("return", body(*tensors), [])
            header = ", ".join(f"{tensor.name}: {tensor.type}" for tensor in tensors)
            return "\n".join([f"{{ ^entry({header}):", *self.lines, "}"])
        finally:
            self.lines, self._written, self.sizes, self.location, self.subject = outside
            self.late_checks = late_checks

    def function(self, region: str, dtype: torch.dtype) -> str:
        """Makes a function of a region that combines two elements, and returns its symbol."""
        name, element = f"combine{len(self.functions)}", spelling.tensor_type((), dtype)
        attributes = f'sym_name = "{name}", sym_visibility = "private"'
        attributes += f", function_type = ({element}, {element}) -> {element}"
        body = region.replace('"stablehlo.return"', '"func.return"')
        self.functions.append(f'"func.func"() <{{{attributes}}}> ({body}) : () -> ()')
        return f"@{name}"

    def tensor(self, operand: Operand, dtype: torch.dtype) -> Tensor:
        if isinstance(operand, Tensor):
            return operand.to(dtype)
        if isinstance(operand, sympy.Basic):
            return self.sizes.value(operand).to(dtype)
        value = f"dense<{spelling.literal(operand, dtype)}> : {spelling.tensor_type((), dtype)}"
        return self.op("constant", [], ((), dtype), value=value)

    def constant(self, data: torch.Tensor) -> Tensor:
        tensor = self.op("constant", [], (data.shape, data.dtype), value=spelling.dense(data))
        self.data[tensor.name] = data
        return tensor

    def full(self, shape: Sequence[Size], value: Operand, dtype: torch.dtype) -> Tensor:
        return self.tensor(value, dtype).broadcast(shape)

    def iota(
        self, shape: Sequence[Size], dimension: int = 0, dtype: torch.dtype = torch.int64
    ) -> Tensor:
        name, sizes = ("iota", []) if is_static(shape) else ("dynamic_iota", [self.vector(shape)])
        return self.op(name, sizes, (shape, dtype), iota_dimension=str(dimension))

    def vector(self, sizes: Sequence[Size | Tensor]) -> Tensor:
        """Sizes as the operand of a dynamic op."""
        one = (1,), torch.int64
        parts = [self.op("reshape", [self.tensor(size, torch.int64)], one) for size in sizes]
        if not parts:
            return self.iota([0])
        return self.op("concatenate", parts, ((len(parts),), torch.int64), dimension="0")

    def require(self, condition: Operand, message: str, *values: Operand) -> None:
        """Fails the call unless a condition of rank 0 holds. `values` fill in {0}, {1}..."""
        if condition is True or condition is sympy.true:
            return
        holds = self.tensor(condition, torch.bool)
        operands = [holds if self.premise is None else holds | ~self.premise]
        operands += [self.tensor(value, torch.int64) for value in values]
        self.ops(
            "custom_call",
            operands,
            [],
            call_target_name='"shape_assertion"',
            has_side_effect="true",
            error_message=spelling.quoted(self.subject + message),
        )

    def require_by_the_end(self, condition: Tensor, message: str, *values: Operand) -> None:
        """For what later ops do not rely on. Reading it earlier would leave a GPU idle."""
        count = len(self.lines)
        self.require(condition, message, *values)
        if self.late_checks is not None and len(self.lines) > count:
            self.late_checks.append(self.lines.pop())


def _names(tensors: Sequence[Tensor]) -> str:
    return ", ".join(tensor.name for tensor in tensors)


def _types(tensors: Sequence[Tensor]) -> str:
    return ", ".join(tensor.type for tensor in tensors)
