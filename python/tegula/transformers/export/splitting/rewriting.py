"""Makes a graph that of one process, with the shapes of its parts and with exchanges.

The ops themselves stay, since their rules take each result's shape from what was traced.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg

from tegula._torch.graph import traced
from tegula.transformers.export.graphs import Graph
from tegula.transformers.export.splitting import exchanges, operands
from tegula.transformers.export.splitting.choosing import Choice, Chooser, Then
from tegula.transformers.export.splitting.cuts import Cut, Window, meeting
from tegula.transformers.export.splitting.exchanges import CUT
from tegula.transformers.export.splitting.operands import argument, operands_of, shape, short_name
from tegula.transformers.export.splitting.plan import Plan

aten = torch.ops.aten

# Each gives the sum of what it gives for the terms of a sum.
_LINEAR = {*operands.RESHAPES.split(), "permute", "transpose", "alias", "clone", "sum"}


def split(graph: Graph, plan: Plan | None) -> None:
    """In place. Its results stay whole."""
    if plan is None or plan.process_count == 1:
        return
    for node in list(graph.module.graph.nodes):
        _take_apart(node)
    _Rewriter(Chooser(graph, plan).choose()).run(graph.module.graph.nodes)


def _after(node: Node, target: Callable[..., Any], arguments: Sequence[Any], value: Any) -> Node:
    last = node
    while last.next.op == "placeholder":
        last = last.next
    with node.graph.inserting_after(last):
        new = node.graph.call_function(target, tuple(arguments))
    new.meta = {key: each for key, each in node.meta.items() if key != CUT} | {"val": value}
    return new


def _take_apart(node: Node) -> None:
    """A bias must be added after a sum, and each piece of a split may be wanted in its own way."""
    name, bias = short_name(node), None
    if name == "linear" and (bias := argument(node, 2)) is not None:
        node.args, node.kwargs = (argument(node, 0), argument(node, 1)), {}
    elif name == "addmm" and argument(node, 3) == argument(node, 4) == 1:
        bias, node.target, node.args, node.kwargs = node.args[0], aten.mm.default, node.args[1:], {}
    if bias is not None:
        biased = _after(node, aten.add.Tensor, [node, bias], traced(node))
        node.replace_all_uses_with(biased, lambda user: user is not biased)

    if name.removeprefix("unsafe_") in ("split", "split_with_sizes"):
        dimension = argument(node, 2)
        counts = [piece.shape[dimension] for piece in traced(node)]
        if all(isinstance(count, int) for count in counts):
            for piece in [user for user in node.users if user.target is operator.getitem]:
                start, count = sum(counts[: piece.args[1]]), counts[piece.args[1]]
                piece.target = aten.slice.Tensor
                piece.args = node.args[0], dimension, start, start + count


def _part_of(value: Any, cut: Cut) -> Any:
    """What would have been traced for one process."""
    if isinstance(value, list | tuple):
        return [_part_of(each, cut) for each in value]
    sizes = list(value.shape)
    if isinstance(cut.held, int):
        sizes[cut.dimension] = cut.held
    else:
        sizes[cut.dimension] //= cut.segments[0].parts
    return value.new_empty(sizes)


class _Rewriter:
    def __init__(self, choices: dict[Node, Choice]) -> None:
        self._choices = choices
        self._operands = {node: operands_of(node) for node in choices}
        self._terms: set[Node] = set()  # The values that are yet to be summed over the processes.
        self._wholes: dict[Node, Node] = {}
        self._parts: dict[tuple[Node, Cut], Node] = {}

    def run(self, nodes: Sequence[Node]) -> None:
        for node in list(nodes):
            if node.op == "output":
                node.args = map_arg(node.args, self._summed)
            elif node in self._choices:
                self._rewrite(node, self._choices[node])

    def _rewrite(self, node: Node, choice: Choice) -> None:
        if node.target is operator.getitem and CUT not in node.args[0].meta:
            return  # Its readers take their parts, since none can be taken of a list.
        if self._keeps_terms(node, choice):
            self._terms.add(node)
        elif choice.demands:
            self._give_operands(node, choice)

        whole = traced(node)
        if choice.cut:
            node.meta |= {"val": _part_of(whole, choice.cut), CUT: choice.cut}
        if choice.then is Then.GATHER:
            self._wholes[node] = _after(node, exchanges.gathered, [node, choice.cut], whole)
        elif choice.then is Then.SUM:
            self._terms.add(node)
            if short_name(node) == "embedding":
                node.target = exchanges.own_rows
                node.args, node.kwargs = (*node.args[:2], choice.demands[0]), {}

    def _keeps_terms(self, node: Node, choice: Choice) -> bool:
        """The later a sum comes the smaller it is, as after the experts of a token are added."""
        given = self._operands[node]
        terms = [each for each in given if each in self._terms]
        if not terms or choice.cut or choice.then is not Then.NOTHING:
            return False
        readers = (user for each in terms for user in each.users if user in self._choices)
        if any(user is not node and self._operands[user] for user in readers):
            return False
        is_as_wide = getattr(traced(node), "dtype", None) == torch.float32
        if not is_as_wide or any(each in self._wholes for each in given):
            return False
        if (name := short_name(node)) == "mul":
            return len(terms) == 1 and shape(terms[0]) == shape(node)
        return name in _LINEAR or (name in ("add", "cat") and 1 < len(terms) == len(given))

    def _give_operands(self, node: Node, choice: Choice) -> None:
        demands, read = iter(choice.demands), self._operands[node]

        def given(operand: Node) -> Node:
            if operand not in read:
                return operand
            demand, value = next(demands), self._summed(operand)
            if CUT in value.meta:
                return value
            cut = meeting([demand], shape(value))
            return self._part(value, cut) if cut else value

        node.args, node.kwargs = map_arg((node.args, node.kwargs), given)
        if isinstance(window := choice.demands[0], Window) and (cut := node.args[0].meta.get(CUT)):
            start = cut.held_before(window.start)
            node.args = node.args[0], cut.dimension, start, start + window.cut.held
            node.kwargs = {}

    def _summed(self, node: Node) -> Node:
        """Or gathered, if it is to be."""
        if node in self._terms and node not in self._wholes:
            self._wholes[node] = _after(node, exchanges.summed, [node], traced(node))
        return self._wholes.get(node, node)

    def _part(self, node: Node, cut: Cut) -> Node:
        if (node, cut) not in self._parts:
            value = _part_of(traced(node), cut)
            part = self._parts[node, cut] = _after(node, exchanges.own_part, [node, cut], value)
            part.meta[CUT] = cut
        return self._parts[node, cut]
