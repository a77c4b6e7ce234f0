"""Merges two traces of a model that differ only in a little elementwise work, such as a mask.

Both versions of that part are computed and one is selected. All else is in the function once.
"""

from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg
from torch.utils import _pytree as pytree

from tegula._torch.graph import is_check, is_scalar, placeholders_of, traced
from tegula._torch.loops.markers import has_loops
from tegula._torch.paths import Path
from tegula._torch.rules.table import name_of, shape_of
from tegula._torch.sizes import simplest
from tegula._torch.spelling import bytes_of
from tegula._torch.trees import skeleton

# They cost little, and fail for no value.
_HARMLESS = """_to_copy _unsafe_view add alias arange bitwise_and bitwise_not bitwise_or clone eq
    expand full full_like ge gt le logical_and logical_not logical_or lt masked_fill mul ne neg ones
    ones_like permute rsub scalar_tensor sub transpose tril triu unsqueeze view where zeros
    zeros_like cat copy detach lift_fresh_copy slice slice_scatter"""


def type_of(value: Any) -> Any:
    """A scalar's is its expression, so two of the same type are equal."""
    if isinstance(value, Node):
        return "node", type_of(traced(value))
    if isinstance(value, list | tuple):
        return list(map(type_of, value))
    if isinstance(value, dict):
        return {key: type_of(part) for key, part in value.items()}
    if isinstance(value, torch.Tensor):
        return shape_of(value), value.dtype
    if isinstance(value, str):  # The message of a check ends in the name of its node.
        return value.partition(" on node ")[0]
    return repr(simplest(value))


def _is_known_size(node: Node, path: Path) -> bool:
    symbols: set[Any] = getattr(simplest(traced(node)), "free_symbols", set())
    return is_scalar(traced(node)) and symbols <= path.names.keys()


def _harmless_nodes(path: Path) -> set[Node]:
    """Those that take only such ops to compute."""
    found: set[Node] = set()
    names = {f"aten::{name}" for name in _HARMLESS.split()}
    for node in path.module.graph.nodes:
        is_op = name_of(node.target).partition(".")[0] in names
        if (
            node.op == "placeholder"
            or _is_known_size(node, path)
            or (is_op and found.issuperset(node.all_input_nodes))
        ):
            found.add(node)
    return found


def _roots(module: GraphModule) -> list[Node]:
    return [*filter(is_check, module.graph.nodes), module.graph.output_node()]


def _have_same_inputs(path: Path, variant: Path) -> bool:
    first, second = (each.program for each in (path, variant))
    specs = [[(s.kind, s.target) for s in p.graph_signature.input_specs] for p in (first, second)]
    return specs[0] == specs[1] and all(
        data is second.constants[name] or are_equal(data, second.constants[name])
        for name, data in first.constants.items()
    )


def are_equal(first: Any, second: Any) -> bool:
    is_alike = isinstance(first, torch.Tensor) and type_of(first) == type_of(second)
    return is_alike and bytes_of(first) == bytes_of(second)


class _Merger:
    def __init__(self, path: Path, variant: Path) -> None:
        self._path, self._variant = path, variant
        self._harmless = _harmless_nodes(path) | _harmless_nodes(variant)
        inputs = placeholders_of(path.module), placeholders_of(variant.module)
        # For a node of the path, the variant's whose value it takes under the condition.
        self._partners = dict(zip(*inputs, strict=True))
        self._copies: dict[Node, Any] = {theirs: ours for ours, theirs in self._partners.items()}
        # A node of the path, the place of one of its arguments, and the variant's argument there.
        self._differences: list[tuple[Node, int, Node]] = []

    def match(self) -> bool:
        ours, theirs = _roots(self._path.module), _roots(self._variant.module)
        pending = list(zip(ours, theirs, strict=False))
        if len(ours) != len(theirs) or not all(self._are_alike(*pair) for pair in pending):
            return False

        while pending:
            node, partner = pending.pop()
            for place, (x, y) in enumerate(zip(_arguments(node), _arguments(partner), strict=True)):
                if not isinstance(x, Node) or self._partners.get(x) is y:
                    continue
                if _is_known_size(x, self._path):
                    continue
                if x not in self._partners and self._are_alike(x, y):
                    self._partners[x] = y
                    pending.append((x, y))
                elif self._harmless.issuperset((x, y)) and isinstance(traced(x), torch.Tensor):
                    self._differences.append((node, place, y))
                else:
                    return False
        return True

    @staticmethod
    def _are_alike(node: Node, other: Node) -> bool:
        """Subgraphs are not compared."""
        first, second = ([n.target, type_of([n, n.args, n.kwargs])] for n in (node, other))
        return node.op == other.op != "get_attr" and first == second

    def select(self, condition: Any) -> None:
        graph = self._path.module.graph
        order = {node: place for place, node in enumerate(graph.nodes)}
        for node, place, theirs in sorted(self._differences, key=lambda row: order[row[0]]):
            arguments, structure = pytree.tree_flatten((node.args, node.kwargs))
            with graph.inserting_before(node):
                choices = condition, self._copy(theirs), arguments[place]
                chosen = graph.call_function(torch.ops.aten.where.self, choices)
            chosen.meta, arguments[place] = dict(arguments[place].meta), chosen
            node.args, node.kwargs = structure.unflatten(arguments)

    def _copy(self, node: Node) -> Any:
        if _is_known_size(node, self._variant):
            return simplest(traced(node))
        if node not in self._copies:
            map_arg((node.args, node.kwargs), self._copy)
            self._copies[node] = self._path.module.graph.node_copy(node, self._copy)
        return self._copies[node]


def _arguments(node: Node) -> list[Any]:
    return list(pytree.tree_leaves((node.args, node.kwargs)))


def merge(path: Path, variant: Path, condition: Any) -> bool:
    """Makes `path` compute what `variant` does where the condition holds, if that is cheap."""
    if (
        skeleton(path.result) != skeleton(variant.result)
        or type_of(path.leaves) != type_of(variant.leaves)
        or path.updates.keys() != variant.updates.keys()
        or (path.names, path.conditions) != (variant.names, variant.conditions)
        or has_loops(path.module)
        or not _have_same_inputs(path, variant)
    ):
        return False
    merger = _Merger(path, variant)
    if not merger.match():
        return False
    merger.select(condition)
    return True
