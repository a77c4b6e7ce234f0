"""Writes one function of the module from a graph. Its arguments are flat, and have plain names."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from tegula._errors import InputError
from tegula._program import Program
from tegula._torch.builder import Tensor
from tegula._torch.function import Function
from tegula._torch.graph import Walker, needed_nodes, traced
from tegula._torch.rules.table import shape_of
from tegula._torch.sharding import Sharding
from tegula._torch.sizes import simplest
from tegula._torch.spelling import UnsupportedError
from tegula.transformers.export.graphs import Graph
from tegula.transformers.export.skeleton import Skeleton
from tegula.transformers.export.splitting.exchanges import sharding_at
from tegula.transformers.export.splitting.plan import Plan


class Writer:
    def __init__(self, skeleton: Skeleton, graph: Graph, name: str, plan: Plan | None) -> None:
        """With a plan, the graph has been split by it."""
        self._skeleton, self._graph, self._name = skeleton, graph, name
        self._is_split = plan is not None
        self.function = Function(plan.process_count if plan else 1)
        self.builder = self.function.builder
        # What each placeholder is. One that is left out may be asked only for its sizes.
        self.values: dict[Node, Any] = {
            node: simplest(traced(node)) if isinstance(traced(node), torch.SymInt) else None
            for node in graph.module.graph.find_nodes(op="placeholder")
        }

    def sharding_at(self, node: Node) -> Sharding | None:
        return sharding_at(node, self.builder.process_count)

    def declare(self, name: str, node: Node, dtype: torch.dtype | None = None) -> None:
        """An argument for a placeholder, perhaps in a narrower type. It defines its new sizes."""
        example, sizes = traced(node), self.builder.sizes
        dtype, sharding = dtype or example.dtype, self.sharding_at(node)
        tensor = self.function.argument(name, shape_of(example), dtype, sharding)
        for axis, size in enumerate(tensor.shape):
            if not isinstance(size, int):
                message = f"{name}: expected {{0}} in dimension {axis}, got {{1}}"
                sizes.define(size, sizes.of(tensor, axis), message)
        sizes.notice(tensor)
        self.values[node] = tensor.to(example.dtype)

    def declare_inputs(self, names: Sequence[str]) -> None:
        for name in names:
            if name in self._graph.inputs:
                self.declare(name, self._graph.inputs[name])

    def run(self, results: Sequence[Node]) -> list[Tensor]:
        module = self._graph.module
        needed = needed_nodes(module, results)
        for node, parameter in self._graph.parameters.items():
            if node in needed:
                sharding = self.sharding_at(node)
                self.values[node] = self._skeleton.weight(self.function, parameter, sharding)
        # A module with external parameters has its other constants in its text.
        for node in () if self._is_split else module.graph.find_nodes(op="get_attr"):
            if node in needed and isinstance(data := getattr(module, node.target), torch.Tensor):
                name = f"constants.{self._name}.{node.target}"
                self.values[node] = self.function.weight(name, data)

        walker = Walker(self.builder)
        try:
            values = walker.run(module, self.values, results)
        except UnsupportedError as error:
            raise InputError(str(error)) from None
        walker.report()
        return values

    def finish(
        self, results: Sequence[Tensor], shardings: Sequence[Sharding | None] = ()
    ) -> Program:
        by_place = {place: each for place, each in enumerate(shardings) if each}
        return Program(self.function.text(results, {}, by_place), None, self.function.weights)
