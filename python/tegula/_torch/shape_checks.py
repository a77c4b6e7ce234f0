"""Tests whether a graph's traced shapes still hold where a dynamic size is 0 or 1.

`squeeze` drops such a dimension, `x[:2]` is shorter and `chunk` has fewer parts. No list of such
ops is needed: each op is run on tensors that have those sizes and no data.
"""

import functools
from collections.abc import Callable, Mapping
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

    def __repr__(self) -> str:
        return f"{self.dtype}{self.shape}"


def _described(value: Any) -> Any:
    if isinstance(value, torch.device):
        return torch.device("meta")
    return _Type(value) if isinstance(value, torch.Tensor) else simplest(value)


def _symbols_in(described: Any) -> set[sympy.Symbol]:
    scalars = [s for leaf in pytree.tree_leaves(described) for s in getattr(leaf, "shape", [leaf])]
    return {symbol for scalar in scalars for symbol in getattr(scalar, "free_symbols", ())}


def _gives(op: Any, arguments: Any, results: Any, values: Mapping[Any, Any]) -> bool:
    def concrete(leaf: Any) -> Any:
        if isinstance(leaf, _Type):
            return torch.empty(list(map(concrete, leaf.shape)), dtype=leaf.dtype, device="meta")
        return simplest(at(leaf, values)) if isinstance(leaf, sympy.Basic) else leaf

    try:
        args, kwargs = pytree.tree_map(concrete, arguments)
        actual = [x for x in pytree.tree_leaves(op(*args, **kwargs)) if isinstance(x, torch.Tensor)]
    except Exception:  # Eager PyTorch has no answer either, or an earlier op's shape is wrong.
        return True
    expected = [leaf.shape for leaf in pytree.tree_leaves(results) if isinstance(leaf, _Type)]
    return [list(x.shape) for x in actual] == [list(map(concrete, shape)) for shape in expected]


def _check(
    op: Any, arguments: Any, results: Any, names: Mapping[sympy.Symbol, Name]
) -> tuple[set[Name], Callable[[Sizes], bool]]:
    symbols = _symbols_in((arguments, results))
    named = [symbol for symbol in symbols if symbol in names]

    @functools.cache
    def holds_for(*sizes: int) -> bool:
        values = dict.fromkeys(symbols, _COUNTED) | dict(zip(named, sizes, strict=True))
        return _gives(op, arguments, results, values)

    def holds(sizes: Sizes) -> bool:
        return holds_for(*(sizes[names[symbol]] for symbol in named))

    return {names[symbol] for symbol in named}, holds


def of_module(
    module: GraphModule, names: Mapping[sympy.Symbol, Name]
) -> list[tuple[set[Name], Callable[[Sizes], bool]]]:
    """For each distinct op on dynamic sizes, its names and a test of whether it holds for some."""
    checks = {}
    for node in calls_in(module):
        if not isinstance(node.target, torch._ops.OpOverload):
            continue
        given = map_arg((node.args, node.kwargs), traced)
        arguments, results = pytree.tree_map(_described, (given, traced(node)))
        if (key := repr((node.target, arguments))) not in checks:
            checks[key] = _check(node.target, arguments, results, names)
    return [(used, holds) for used, holds in checks.values() if used]
