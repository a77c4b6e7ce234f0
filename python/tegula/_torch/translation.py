"""One FX graph as a StableHLO module: its arguments, weights, state and results."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import sympy
import torch
from numpy.typing import NDArray
from torch.fx import GraphModule, Node

from tegula._arrays import as_numpy
from tegula._errors import InputError
from tegula._torch import spelling
from tegula._torch.builder import Builder, Tensor
from tegula._torch.graph import Walker, traced
from tegula._torch.rules.table import shape_of
from tegula._torch.sizes import scalar_type, simplest
from tegula._torch.spelling import UnsupportedError, quoted


def identity_of(data: torch.Tensor) -> Hashable:
    """Equal for tied weights."""
    return data.data_ptr(), data.dtype, data.shape, data.stride(), data.is_conj(), data.is_neg()


def _require_plain(name: str, data: torch.Tensor) -> None:
    if data.layout != torch.strided or data.is_nested or data.is_quantized:
        raise InputError(f"{name}: sparse, nested and quantized tensors are not supported")
    if data.dtype not in spelling.ELEMENT_TYPES:
        raise InputError(f"{name}: the element type {data.dtype} is not supported")


class Translation:
    """Say what each placeholder is, and then call `finish`."""

    def __init__(self, module: GraphModule, root: str = "") -> None:
        self.weights: dict[str, NDArray[Any]] = {}
        self._module, self._builder = module, Builder()
        self._walker = Walker(self._builder, root)
        self._values: dict[Node, Any] = {}
        self._arguments: list[tuple[str, Tensor]] = []
        self._held: dict[Hashable, Tensor] = {}
        self._globals: list[str] = []
        self._stores: list[tuple[str, Node]] = []
        # Each dynamic size or scalar among the arguments, its value, and words for where it is.
        self._scalars: list[tuple[Any, Tensor, str, str]] = []

    def add_constant(self, node: Node, value: Any) -> None:
        self._values[node] = value

    def add_argument(self, node: Node, name: str) -> None:
        """A scalar is passed as a tensor of rank 0."""
        example = traced(node)
        if not isinstance(example, torch.Tensor):
            scalar, value = simplest(example), self._new_argument(name, (), scalar_type(example))
            self._values[node] = scalar
            self._scalars.append((scalar, value, name, ""))
            return

        _require_plain(name, example)
        tensor = self._values[node] = self._new_argument(name, shape_of(example), example.dtype)
        for dimension, size in enumerate(tensor.shape):
            if not isinstance(size, int):
                value = self._builder.sizes.of(tensor, dimension)
                self._scalars.append((size, value, name, f" in dimension {dimension}"))

    def add_weight(self, node: Node, name: str, data: torch.Tensor) -> None:
        _require_plain(name, data)
        if data.is_meta:
            raise InputError(f"{name}: it is on the meta device, so it has no values")
        if identity_of(data) not in self._held:
            # The compiler folds single numbers, and safetensors has no complex128.
            if data.numel() <= 1 or data.dtype == torch.complex128:
                self._held[identity_of(data)] = self._builder.constant(data)
            else:
                self._held[identity_of(data)] = self._new_argument(name, data.shape, data.dtype)
                self.weights[name] = as_numpy(data)
        self._values[node] = self._held[identity_of(data)]

    def add_state(self, node: Node, name: str, data: torch.Tensor, updated: Node) -> None:
        """A tensor that starts as `data`, and is `updated` by each call."""
        _require_plain(name, data)
        symbol, type_ = f"@{quoted(name)}", spelling.tensor_type(data.shape, data.dtype)
        value = spelling.dense(data)
        self._globals.append(f"ml_program.global private mutable {symbol}({value}) : {type_}")
        self._stores.append((symbol, updated))
        result = data.shape, data.dtype
        loaded = self._builder.op("ml_program.global_load", [], result, **{"global": symbol})
        self._values[node] = loaded

    def _new_argument(self, name: str, shape: Sequence[Any], dtype: torch.dtype) -> Tensor:
        tensor = self._builder.new_tensor(shape, dtype)
        self._arguments.append((name, tensor))
        return tensor

    def finish(
        self,
        results: Sequence[Node],
        ranges: Mapping[Any, Any] | None = None,
        guards: Sequence[tuple[Any, str]] = (),
    ) -> str:
        """The module's text. It checks the sizes against their `ranges` and the `guards`."""
        try:
            self._check_sizes(ranges or {}, guards)
            updates = [node for _, node in self._stores]
            values = self._walker.run(self._module, self._values, [*results, *updates])
            self._walker.report()
            return self._text(list(map(self._as_tensor, values, [*results, *updates])))
        except UnsupportedError as error:
            raise InputError(str(error)) from None

    def _check_sizes(self, ranges: Mapping[Any, Any], guards: Sequence[tuple[Any, str]]) -> None:
        builder = self._builder
        for scalar, value, name, place in sorted(
            self._scalars, key=lambda row: _complexity(row[0])
        ):
            builder.sizes.define(scalar, value, f"{name}: expected {{0}}{place}, got {{1}}")
            if scalar not in ranges:
                continue
            # PyTorch traces as if each size were at least 2, and then admits 0 and 1 too.
            least, most = ranges[scalar].lower, ranges[scalar].upper
            if isinstance(least, sympy.Integer) and (least > 2 or not place):
                message = f"{name}: expected at least {least}{place}, got {{0}}"
                builder.require(value >= int(least), message, value)
            if isinstance(most, sympy.Integer):
                message = f"{name}: expected at most {most}{place}, got {{0}}"
                builder.require(value <= int(most), message, value)

        for condition, message in guards:
            if builder.sizes.knows(condition):
                builder.require(condition, message)

    def _as_tensor(self, value: Any, node: Node) -> Tensor:
        if isinstance(value, Tensor):
            return value
        return self._builder.tensor(value, scalar_type(traced(node)))

    def _text(self, values: Sequence[Tensor]) -> str:
        builder, count = self._builder, len(values) - len(self._stores)
        for (symbol, _), value in zip(self._stores, values[count:], strict=True):
            builder.ops("ml_program.global_store", [value], [], is_pure=True, **{"global": symbol})
        builder.ops("func.return", values[:count], [])

        arguments = (f"{x.name}: {x.type} loc({quoted(name)})" for name, x in self._arguments)
        types = ", ".join(value.type for value in values[:count])
        header = f"func.func @main({', '.join(arguments)}) -> ({types}) {{"
        return "\n".join([*self._globals, *builder.functions, header, *builder.lines, "}\n"])


def _complexity(scalar: Any) -> int:
    """Sizes that are a symbol come first, so that those made of several can be checked."""
    return 0 if isinstance(scalar, sympy.Symbol) else len(getattr(scalar, "free_symbols", ()))
