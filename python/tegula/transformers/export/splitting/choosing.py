"""Chooses the cut of each value, from the last to the first.

A rowwise product wants a part of its input. A value is computed in parts if all its readers want
the same and its op allows that, and it then wants parts of its own operands. That goes on until it
reaches a product's weights, or a value that has to be whole.
"""

import enum
import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.fx import Node

from tegula._torch.graph import needed_nodes, results_of
from tegula.transformers.export.graphs import Graph
from tegula.transformers.export.splitting import operands
from tegula.transformers.export.splitting.cuts import Cut, Demand, meeting
from tegula.transformers.export.splitting.operands import operands_of, shape, short_name
from tegula.transformers.export.splitting.plan import Plan, Style

# With no rule for it, a product that has so many inputs for each output is not worth an exchange of
# its own. A guess that leaves the routers of experts whole.
_THINNEST = 8

# For each product: the dimensions of its second operand that are the outputs and the inputs.
_PRODUCTS = {
    "linear": (-2, -1),
    "expert_linear": (-2, -1),
    **dict.fromkeys(["mm", "bmm", "matmul"], (-1, -2)),
}
_VIEWS = {"t", "transpose", "permute", "alias", "detach", "_to_copy", "select"}


class Then(enum.Enum):
    """What makes an op's result that which its readers get."""

    NOTHING = enum.auto()
    GATHER = enum.auto()
    SUM = enum.auto()


@dataclass(frozen=True)
class Choice:
    cut: Cut | None  # Of what the op itself computes.
    demands: Sequence[Demand]
    then: Then = Then.NOTHING


@dataclass(frozen=True)
class _Weighted:
    """A product with a weight, or a look-up in one."""

    node: Node
    parameter: torch.Tensor
    position: int  # Of the weight among the operands.
    outputs: int  # Dimensions of that operand.
    inputs: int

    @property
    def is_table(self) -> bool:
        return self.position == 0

    @property
    def weights(self) -> Node:
        return operands_of(self.node)[self.position]

    @property
    def last(self) -> int:
        return len(shape(self.node)) - 1

    def demands(self, of_weights: Cut, of_input: Cut | None = None) -> list[Demand]:
        demands: list[Demand] = [of_input, *[None] * (len(operands_of(self.node)) - 1)]
        demands[self.position] = of_weights
        return demands


class Chooser:
    def __init__(self, graph: Graph, plan: Plan) -> None:
        self._graph, self._plan = graph, plan
        self._results = results_of(graph.module)
        needed = needed_nodes(graph.module, self._results)
        self._nodes = [node for node in graph.module.graph.nodes if node in needed]
        self._places = {node: place for place, node in enumerate(self._nodes)}
        self._readings: dict[Node, int] = defaultdict(int)
        for node in [*self._results, *(x for each in self._nodes for x in operands_of(each))]:
            self._readings[node] += 1

    def choose(self) -> dict[Node, Choice]:
        """For each node that is needed, in the graph's order."""
        demands: dict[Node, list[Demand]] = defaultdict(list, {x: [None] for x in self._results})
        choices = {}
        for node in reversed(self._nodes):
            wanted = meeting(demands[node], shape(node)) if demands[node] else None
            choice = choices[node] = self._choice_for(node, wanted)
            for operand, demand in zip(operands_of(node), choice.demands, strict=True):
                demands[operand].append(demand)
        return dict(reversed(choices.items()))

    def _choice_for(self, node: Node, wanted: Cut | None) -> Choice:
        if node in self._graph.parameters:
            is_met = wanted and self._plan.can_read(self._graph.parameters[node], wanted)
            return Choice(wanted if is_met else None, [])
        if weighted := self._weighted(node):
            for choice in self._ways_to_share(weighted, wanted):
                if self._can_cut(weighted.weights, choice.demands[weighted.position]):
                    return choice
        elif wanted and (demands := operands.demands_of(node, wanted)) is not None:
            return Choice(wanted, demands)
        return Choice(None, operands.demands_of_whole(node))

    def _weighted(self, node: Node) -> _Weighted | None:
        name = short_name(node)
        if name != "embedding" and name not in _PRODUCTS:
            return None
        position, dimensions = (0, (1, 0)) if name == "embedding" else (1, _PRODUCTS[name])
        source = weights = operands_of(node)[position]
        while short_name(source) in _VIEWS:
            source = operands_of(source)[0]
        if source not in self._graph.parameters or (rank := len(shape(weights))) < 2:
            return None
        outputs, inputs = (dimension % rank for dimension in dimensions)
        return _Weighted(node, self._graph.parameters[source], position, outputs, inputs)

    def _can_cut(self, weights: Node, cut: Demand) -> bool:
        while isinstance(cut, Cut) and weights not in self._graph.parameters:
            [cut] = operands.demands_of(weights, cut) or [None]
            [weights] = operands_of(weights)
        return isinstance(cut, Cut) and self._plan.can_cut(self._graph.parameters[weights], cut)

    def _ways_to_share(self, weighted: _Weighted, wanted: Cut | None) -> Iterator[Choice]:
        """The best first."""
        style = self._plan.style_of(weighted.parameter, is_table=weighted.is_table)
        if style is Style.WHOLE:
            return
        if wanted and wanted.dimension == weighted.last and style is not Style.ROWWISE:
            yield Choice(wanted, weighted.demands(wanted.along(weighted.outputs)))

        sizes, count = shape(weighted.weights), self._plan.process_count
        rows = Cut.evenly(weighted.inputs, sizes[weighted.inputs], count)
        if rows and weighted.is_table and style is Style.ROWWISE:
            yield Choice(None, weighted.demands(rows), Then.SUM)
        elif rows and rows.plain_parts and not weighted.is_table:
            x = operands_of(weighted.node)[0]
            of_input = rows.along(len(shape(x)) - 1)
            if style is Style.ROWWISE or (
                style is Style.DERIVED and self._is_in_parts(x, of_input)
            ):
                yield Choice(None, weighted.demands(rows, of_input), Then.SUM)

        is_thin = weighted.is_table or sizes[weighted.outputs] * _THINNEST <= sizes[weighted.inputs]
        columns = Cut.evenly(weighted.outputs, sizes[weighted.outputs], count)
        if columns and not (is_thin and style is Style.DERIVED):
            yield Choice(columns.along(weighted.last), weighted.demands(columns), Then.GATHER)

    def _is_in_parts(self, value: Node, cut: Cut) -> bool:
        """Whether wanting this part of it would lead to a part of an earlier product's outputs."""
        demands: dict[Node, list[Demand]] = {value: [cut]}
        waiting = [-self._places[value]]
        while waiting:
            node = self._nodes[-heapq.heappop(waiting)]
            wanted = meeting(demands[node], shape(node))
            if len(demands[node]) < self._readings[node]:
                continue
            if weighted := self._weighted(node):
                if wanted and wanted.dimension == weighted.last and not weighted.is_table:
                    return True
                continue
            passed = self._choice_for(node, wanted).demands
            for operand, demand in zip(operands_of(node), passed, strict=True):
                if operand not in demands:
                    heapq.heappush(waiting, -self._places[operand])
                demands.setdefault(operand, []).append(demand)
        return False
