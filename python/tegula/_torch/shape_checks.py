"""Tests whether a graph's traced shapes still hold where a dynamic size is 0 or 1.

`squeeze` drops such a dimension, `x[:2]` is shorter and `chunk` has fewer parts. No list of such
ops is needed: each op is run on tensors that have those sizes and no data.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, map_arg
from torch.utils import _pytree as pytree

from tegula._torch.graph import calls_in, traced
from tegula._torch.questions import Name, Sizes, at
from tegula._torch.sizes import simplest

# Any size that comes from the values of a tensor is tried as this.
_COUNTED = sympy.Integer(5)


class _Type:
    """A tensor's. It is no tuple, so that it is a leaf of a tree."""

    def __init__(self, example: torch.Tensor) -> None:
        self.shape, self.dtype = tuple(map(simplest, example.shape)), example.dtype


def _described(value: Any) -> Any:
    if isinstance(value, torch.device):
        return torch.device("meta")
    return _Type(value) if isinstance(value, torch.Tensor) else simplest(value)


def _symbols_in(described: Any) -> set[sympy.Symbol]:
    scalars = [s for leaf in pytree.tree_leaves(described) for s in getattr(leaf, "shape", [leaf])]
    return {symbol for scalar in scalars for symbol in getattr(scalar, "free_symbols", ())}


@dataclass(frozen=True)
class Finding:
    has_traced_shapes: bool = True  # Also if there is no result to compare.
    error: str | None = None  # With which the op rejects its arguments.


def _run(op: Any, arguments: Any, results: Any, values: Mapping[Any, Any]) -> Finding:
    def concrete(leaf: Any) -> Any:
        if isinstance(leaf, _Type):
            return torch.empty(list(map(concrete, leaf.shape)), dtype=leaf.dtype, device="meta")
        return simplest(at(leaf, values)) if isinstance(leaf, sympy.Basic) else leaf

    try:
        args, kwargs = pytree.tree_map(concrete, arguments)
    except Exception:  # An earlier op has no answer, or its shape is wrong.
        return Finding()
    try:
        actual = [x for x in pytree.tree_leaves(op(*args, **kwargs)) if isinstance(x, torch.Tensor)]
    except Exception as error:
        return Finding(error=str(error).partition("\n")[0])
    expected = [leaf.shape for leaf in pytree.tree_leaves(results) if isinstance(leaf, _Type)]
    return Finding([list(x.shape) for x in actual] == [list(map(concrete, x)) for x in expected])


class Check:
    """Of one op on dynamic sizes."""

    def __init__(
        self, op: Any, arguments: Any, results: Any, names: Mapping[sympy.Symbol, Name]
    ) -> None:
        self._call, self._symbols = (op, arguments, results), _symbols_in((arguments, results))
        self._named = {symbol: names[symbol] for symbol in self._symbols if symbol in names}
        self._findings: dict[tuple[int, ...], Finding] = {}
        self.names = set(self._named.values())

    def at(self, sizes: Sizes) -> Finding:
        values = {symbol: sizes[name] for symbol, name in self._named.items()}
        if (key := tuple(values.values())) not in self._findings:
            self._findings[key] = _run(*self._call, dict.fromkeys(self._symbols, _COUNTED) | values)
        return self._findings[key]

    def holds(self, sizes: Sizes) -> bool:
        return self.at(sizes).has_traced_shapes


def of_module(module: GraphModule, names: Mapping[sympy.Symbol, Name]) -> list[Check]:
    """For each distinct op on dynamic sizes, in order."""
    checks = {}
    for node in calls_in(module):
        if not isinstance(node.target, torch._ops.OpOverload):
            continue
        given = map_arg((node.args, node.kwargs), traced)
        arguments, results = pytree.tree_map(_described, (given, traced(node)))
        if (key := _key_of((node.target, arguments))) not in checks:
            checks[key] = Check(node.target, arguments, results, names)
    return [check for check in checks.values() if check.names]


def _key_of(described: Any) -> Any:
    """To print an expression takes far longer than to hash it."""
    if isinstance(described, list | tuple | dict):
        parts = described.items() if isinstance(described, dict) else described
        return tuple(map(_key_of, parts))
    if isinstance(described, _Type):
        return described.dtype, described.shape
    return described if isinstance(described, sympy.Basic) else repr(described)
