"""What depends on where a tensor's elements lie in memory, which a compiled function does not see.

It is traced for the example's strides. Where `as_strided` reads an argument by numbers of its own,
a call with other strides would mean something else, and fails.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tegula._errors import InputError
from tegula._torch import trees
from tegula._torch.calls import Argument, Call
from tegula._torch.graph import calls_in
from tegula._torch.paths import Path
from tegula._torch.rules.table import name_of
from tegula._trees import Array, Constant, Parameter, Tree

# Beside views and elementwise ops, those whose result has the layout of an operand.
_KEEPING = "copy", "_like", "_scatter", "index_put", "flip", "fill"


def _nodes_named(module: GraphModule, *words: str) -> list[Node]:
    return [node for node in calls_in(module) if any(w in name_of(node.target) for w in words)]


def are_unusual(call: Call) -> bool:
    examples = [argument.example for argument in call.arguments]
    return any(x.storage_offset() or not x.is_contiguous() for x in examples)


def matter_to(module: GraphModule) -> bool:
    return bool(_nodes_named(module, "as_strided", "upsample_nearest"))


def _passes_layout_on(node: Node) -> bool:
    if not isinstance(op := node.target, torch._ops.OpOverload):
        return True
    if node.kwargs.get("memory_format") not in (None, torch.preserve_format):
        return False
    is_keeping = any(word in op.name() for word in _KEEPING)
    return bool(op.is_view or torch.Tag.pointwise in op.tags or is_keeping)


def _read_by_strides(path: Path) -> set[int | None]:
    """The indices of the arguments whose layout reaches an `as_strided`."""
    reached = {node.args[0] for node in _nodes_named(path.module, "as_strided")}
    for node in reversed(path.module.graph.nodes):
        if node in reached and _passes_layout_on(node):
            reached.update(node.all_input_nodes)
    return {array.index for node, array in path.arguments.items() if node in reached}


def _check_strides(argument: Argument, value: Any) -> None:
    if isinstance(value, torch.Tensor):
        strides = list(value.stride())
    elif getattr(value, "strides", None):
        strides = [stride // value.itemsize for stride in value.strides]
    else:
        return

    example = argument.example
    if len(strides) != example.ndim or 0 in value.shape:
        return
    if argument.dimensions:
        example = torch.empty_permuted(value.shape, example.dim_order(), device="meta")
    rows = zip(value.shape, strides, example.stride(), strict=True)
    if any(size > 1 and given != expected for size, given, expected in rows):
        raise InputError(
            f"{argument.name}: the model reads it with as_strided, so expected the strides "
            f"{example.stride()} as in the example, got {tuple(strides)}"
        )


def with_checks(call: Call, paths: Sequence[Path]) -> list[Parameter]:
    """The call's parameters, with a check on each array whose strides must be the example's."""
    indices = {index for path in paths for index in _read_by_strides(path)}

    def checked(leaf: Any, _: str) -> Tree:
        if not isinstance(leaf, Array):
            return Constant(leaf)
        if leaf.index is None or leaf.index not in indices:
            return leaf
        argument = call.arguments[leaf.index]
        shape, strides = argument.example.shape, argument.example.stride()
        outline = dataclasses.replace(
            argument, example=torch.empty_strided(shape, strides, device="meta")
        )
        return dataclasses.replace(leaf, check=functools.partial(_check_strides, outline))

    parameters = call.parameters
    return [dataclasses.replace(p, tree=trees.with_leaves(p.tree, "", checked)) for p in parameters]
