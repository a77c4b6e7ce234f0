"""Merges the graphs that the ranks have traced into one, which each of them can run.

It works back from the results, on one node of each rank at a time. Nodes that are the same op
become one, whose operands are merged in turn. Where they differ, each kind is computed and the rank
selects. So a chunk at the rank's offset costs one selection, and all around it is there once.

The nth collectives of the ranks must be one op, since it takes all of them.
"""

import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from tegula._errors import InputError
from tegula._torch.graph import ONLY_RANKS, is_check, traced
from tegula._torch.loops.markers import has_loops
from tegula._torch.merging import type_of
from tegula._torch.processes.groups import communicates
from tegula._torch.rules.collectives import by_rank
from tegula._torch.rules.table import is_custom, name_of
from tegula._torch.spelling import bytes_of

Nodes = Mapping[int, Node]  # By rank.

_REMEDY = "compile it in each process under mpiexec"


def differing(reason: str, remedy: str = "") -> InputError:
    remedies = f"{remedy}, or {_REMEDY}" if remedy else _REMEDY
    return InputError(f"one module cannot serve all ranks, because {reason}; {remedies}")


def _content(value: Any) -> Hashable:
    """Of what a graph holds as an attribute."""
    if isinstance(value, GraphModule):
        return tuple(map(_description, value.graph.nodes))
    return (repr(type_of(value)), bytes_of(value)) if isinstance(value, torch.Tensor) else id(value)


def _held_by(node: Node) -> Any:
    return getattr(node.graph.owning_module, node.target)


def _description(node: Node) -> Hashable:
    what = _content(_held_by(node)) if node.op == "get_attr" else node.target
    return what, repr((node.args, node.kwargs)), repr(type_of(traced(node)))


def _operands(node: Node) -> list[Any]:
    return list(pytree.tree_leaves((node.args, node.kwargs)))


def _form(node: Node) -> Hashable:
    """Equal for nodes that differ only in their operands' values, and in their numbers."""
    operands, structure = pytree.tree_flatten((node.args, node.kwargs))
    types = [_type_of_operand(each) if isinstance(each, Node) else None for each in operands]
    return node.op, node.target, repr(structure), repr(types)


def _type_of_operand(node: Node) -> Any:
    is_graph = node.op == "get_attr" and isinstance(_held_by(node), GraphModule)
    return _content(_held_by(node)) if is_graph else type_of(traced(node))


def _classes(nodes: Nodes, key: Any) -> list[dict[int, Node]]:
    found: dict[Hashable, dict[int, Node]] = {}
    for rank, node in nodes.items():
        found.setdefault(key(node), {})[rank] = node
    return list(found.values())


class Merger:
    """The first rank's graph becomes the merged one."""

    def __init__(self, modules: Sequence[GraphModule]) -> None:
        self._modules, self._graph = modules, modules[0].graph
        self._old = [node for node in self._graph.nodes if node.op not in ("placeholder", "output")]
        # For each placeholder of each rank: one of the first graph, or a tensor.
        self.inputs: dict[Node, Node | torch.Tensor] = {}
        self._merged: dict[Hashable, Node] = {}
        self._made: dict[Hashable, Node] = {}
        self._collectives: dict[Node, Node] = {}

    def merge(self) -> None:
        if self._are_all_the_same():
            return
        if any(map(has_loops, self._modules)):
            raise differing("they differ, and loop over a dynamic size")

        # A few frames for each node of the longest chain.
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + 8 * max(len(each.graph.nodes) for each in self._modules))
        try:
            with self._graph.inserting_before(output := self._graph.output_node()):
                self._merge_collectives()
                self._merge_checks()
                results = self._merge_results()
        finally:
            sys.setrecursionlimit(limit)
        output.args = (results,)
        for node in reversed(self._old):
            self._graph.erase_node(node)
        self._mark_partial_nodes()

    def _are_all_the_same(self) -> bool:
        inputs = [
            [self.inputs[x] for x in each.graph.find_nodes(op="placeholder")]
            for each in self._modules
        ]
        are_own = all(isinstance(x, Node) for each in inputs for x in each)
        return (
            are_own
            and all(each == inputs[0] for each in inputs)
            and len(set(map(_content, self._modules))) == 1
        )

    def _each_ranks(self, wanted: Any) -> list[list[Node]]:
        return [list(filter(wanted, module.graph.nodes)) for module in self._modules]

    def _merge_collectives(self) -> None:
        lists = self._each_ranks(communicates)
        if len(set(map(len, lists))) > 1:
            raise differing("their numbers of collectives differ")
        for row in zip(*lists, strict=True):
            nodes = dict(enumerate(row))
            if len(_classes(nodes, _form)) > 1:
                raise differing(f"they disagree on the op or the shapes of {row[0].name}")
            columns = zip(*self._with_merged(nodes).values(), strict=True)
            operands = [self._one_number(row[0], each) for each in columns]
            merged = self._make(row[0], operands, nodes, is_shared=False)
            self._collectives |= dict.fromkeys(row, merged)

    def _one_number(self, collective: Node, values: Sequence[Any]) -> Any:
        """Only the split sizes of an all-to-all may be each rank's own."""
        if all(each == values[0] for each in values):
            return values[0]
        if (
            not name_of(collective.target).endswith("all_to_all_single")
            or type(values[0]) is not int
        ):
            raise differing(f"they give {collective.name} {values[0]} and others")
        node = self._graph.call_function(by_rank, (list(values), list(range(len(values)))))
        node.meta["val"] = torch.empty((), dtype=torch.int64, device="meta")
        return node

    def _merge_checks(self) -> None:
        lists = self._each_ranks(is_check)
        for place in range(max(map(len, lists))):
            self._variants({r: each[place] for r, each in enumerate(lists) if place < len(each)})

    def _merge_results(self) -> tuple[Any, ...]:
        results = []
        for row in zip(*(each.graph.output_node().args[0] for each in self._modules), strict=True):
            if any(type_of(each) != type_of(row[0]) for each in row):
                raise differing("their results differ in shape", "return a DTensor")
            results.append(self._one(dict(enumerate(row))) if isinstance(row[0], Node) else row[0])
        return tuple(results)

    def _one(self, nodes: Nodes) -> Node:
        """A node that has, in each of these ranks, the value of its own. They have one type."""
        if (key := tuple(nodes.items())) not in self._merged:
            variants = self._variants(nodes)
            distinct = list(dict.fromkeys(variants.values()))
            if len(distinct) > 1:
                places = {rank: distinct.index(each) for rank, each in variants.items()}
                choices = [places.get(rank, 0) for rank in range(len(self._modules))]
                chosen = self._graph.call_function(by_rank, (distinct, choices))
                chosen.meta["val"] = traced(distinct[0])
                distinct = [chosen]
            self._merged[key] = distinct[0]
        return self._merged[key]

    def _variants(self, nodes: Nodes) -> dict[int, Node]:
        found = {r: given for r, node in nodes.items() if (given := self._given(node))}
        for alike in _classes({r: x for r, x in nodes.items() if r not in found}, _form):
            for rank, operands in self._with_merged(alike).items():
                found[rank] = self._make(alike[rank], operands, [rank])
        return found

    def _with_merged(self, nodes: Nodes) -> dict[int, list[Any]]:
        """The operands of nodes that have one form."""
        operands = {rank: _operands(node) for rank, node in nodes.items()}
        for place, first in enumerate(list(next(iter(operands.values())))):
            if isinstance(first, Node):
                merged = self._one({rank: each[place] for rank, each in operands.items()})
                for each in operands.values():
                    each[place] = merged
        return operands

    def _given(self, node: Node) -> Node | None:
        if node.op not in ("placeholder", "get_attr"):
            return self._collectives.get(node)
        value = self.inputs[node] if node.op == "placeholder" else _held_by(node)
        if isinstance(value, Node):
            return value
        if (key := ("held", _content(value))) not in self._made:
            setattr(self._modules[0], name := f"merged_{len(self._made)}", value)
            self._made[key] = self._graph.create_node("get_attr", name)
            self._made[key].meta = dict(node.meta)
        return self._made[key]

    def _make(
        self, like: Node, operands: list[Any], ranks: Iterable[int], *, is_shared: bool = True
    ) -> Node:
        """An op that draws numbers is one only with those at its place in the other graphs."""
        structure = pytree.tree_structure((like.args, like.kwargs))
        key = like.target, repr(structure), repr(operands), like.name if has_effects(like) else ""
        if not is_shared or key not in self._made:
            self._made[key] = self._graph.call_function(like.target, *structure.unflatten(operands))
            self._made[key].meta = like.meta | {ONLY_RANKS: set()}
        self._made[key].meta[ONLY_RANKS].update(ranks)
        return self._made[key]

    def _mark_partial_nodes(self) -> None:
        for node in self._made.values():
            if len(node.meta.get(ONLY_RANKS, self._modules)) == len(self._modules):
                node.meta.pop(ONLY_RANKS, None)
            elif is_custom(node.target) or node.meta.get("unbacked_bindings"):
                raise differing(f"only some of them call {name_of(node.target)} alike")


def is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def has_effects(node: Node) -> bool:
    return is_random(node) or is_custom(node.target) or bool(node.meta.get("unbacked_bindings"))
