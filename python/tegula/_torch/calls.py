"""The example call: its arguments as a list of tensors, and a model's run on such a list."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tegula._arrays import as_tensor
from tegula._errors import InputError
from tegula._program import Dimension, Example
from tegula._torch import caches, trees
from tegula._torch.processes import dtensors
from tegula._torch.questions import Name, Sizes, size_named
from tegula._trees import Array, Constant, Parameter, Tree


@dataclass(frozen=True)
class Argument:
    name: str
    example: torch.Tensor
    dimensions: dict[int, Dimension]
    passage: dtensors.Passage | None = None  # If the model takes it as a DTensor.

    @property
    def names(self) -> dict[int, Name]:
        return {axis: size_named(dimension.name) for axis, dimension in self.dimensions.items()}

    @property
    def shape(self) -> list[Any]:
        return [self.names.get(axis, size) for axis, size in enumerate(self.example.shape)]

    def stand_in(self, sizes: Sizes, *, keeps_layout: bool) -> torch.Tensor:
        """A tensor whose elements are never read."""
        example, shape = self.example, [sizes.get(size, size) for size in self.shape]
        if example.layout != torch.strided:
            raise InputError(f"{self.name}: sparse tensors are not supported")
        if example.is_quantized:
            raise InputError(
                f"{self.name}: an argument cannot be a quantized tensor; let the model quantize "
                "it, as a QuantStub does"
            )
        if not keeps_layout:
            return example.new_empty(shape)
        if self.dimensions:
            order = example.dim_order()
            return torch.empty_permuted(shape, order, dtype=example.dtype, device=example.device)
        storage = example.new_empty(example.untyped_storage().nbytes() // example.itemsize)
        return storage.as_strided(shape, example.stride(), example.storage_offset()).detach()


@dataclass(frozen=True)
class Call:
    parameters: Sequence[Parameter]
    arguments: Sequence[Argument]
    is_for_all: bool = False  # Whether its trace is to be merged with those of the other ranks.

    def example_sizes(self) -> dict[Name, int]:
        first: dict[Name, tuple[str, int]] = {}
        for argument in self.arguments:
            for axis, name in argument.names.items():
                size = argument.example.shape[axis]
                holder, expected = first.setdefault(name, (argument.name, size))
                if size != expected:
                    raise InputError(
                        f"dynamic: '{name}' is {expected} in the example of {holder}, but "
                        f"{size} in that of {argument.name}"
                    )
        return {name: size for name, (_, size) in first.items()}

    def run(self, module: torch.nn.Module, tensors: Sequence[Any]) -> tuple[Tree, list[Any]]:
        """The structure of the result, and its arrays."""
        pairs = zip(self.arguments, tensors, strict=True)
        tensors = [each.passage.enter(x) if each.passage else x for each, x in pairs]
        values = {each.name: trees.rebuild(each.tree, tensors) for each in self.parameters}
        before = {name: _arrays_in(value) for name, value in values.items()}
        args = [values[each.name] for each in self.parameters if each.is_positional]
        kwargs = {str(p.name): values[p.name] for p in self.parameters if not p.is_positional}
        results: list[Any] = []

        def describe(leaf: Any, _: str) -> Tree:
            if isinstance(leaf, np.ndarray) or not trees.is_array(leaf):
                return Constant(leaf)
            layout, array = dtensors.as_result(leaf, wholes, is_for_all=self.is_for_all)
            results.append(array)
            return Array(len(results) - 1, wrapping=layout)

        cached = caches.traceable([each.tree for each in self.parameters])
        with cached, dtensors.noting_shards() as wholes:
            returned = module(*args, **kwargs)
        result = trees.with_leaves(trees.outline(returned), "out", describe)
        for name, value in values.items():
            if not _arrays_in(value) <= before[name] | _arrays_in(returned):
                raise InputError(
                    f"the model stores tensors in its argument {name}, where a compiled call "
                    "cannot put them; return them instead"
                )
        return result, results


def _arrays_in(value: Any) -> set[int]:
    leaves = trees.leaves_of(trees.outline(value))
    return {id(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)}


def _shard_argument(path: str, tensor: Any, dimensions: Any, is_for_all: bool) -> Argument:
    layout = dtensors.Layout.of(tensor)
    if any(tensor.shape[axis] % layout.parts[axis] for axis in dimensions):
        raise InputError(f"dynamic: a dynamic size of the DTensor {path} must be cut evenly")
    shape = tuple(None if axis in dimensions else size for axis, size in enumerate(layout.shape))
    passage = dtensors.passage_of(dataclasses.replace(layout, shape=shape), is_for_all=is_for_all)
    # A name is for the whole size, which a shard does not have.
    named = {
        axis: Dimension(f"{each.name}_over_{count}", each.largest and each.largest // count)
        if (count := passage.outside.parts[axis]) > 1
        else each
        for axis, each in dimensions.items()
    }
    return Argument(path, passage.stand_in(tensor), named, passage)


def call_of(module: torch.nn.Module, example: Example, *, is_for_all: bool = False) -> Call:
    arguments: list[Argument] = []

    def parameter(name: str, value: Any, position: int | None) -> Parameter:
        def describe(leaf: Any, path: str) -> Tree:
            if isinstance(leaf, caches.Count):
                arguments.append(Argument(path, leaf.example, {}))
                return Array(len(arguments) - 1, path)
            if not trees.is_array(leaf):
                return Constant(leaf)
            tensor = as_tensor(np.array(leaf) if isinstance(leaf, np.ndarray) else leaf)
            dimensions = example.dimensions(position, path, tensor.ndim)
            if dtensors.is_dtensor(tensor):
                argument = _shard_argument(path, tensor, dimensions, is_for_all)
            else:
                argument = Argument(path, dtensors.waited(tensor), dimensions)
            arguments.append(argument)
            names = {axis: dimension.name for axis, dimension in argument.dimensions.items()}
            layout = argument.passage.outside if argument.passage else None
            return Array(len(arguments) - 1, path, names, wrapping=layout)

        tree = trees.with_leaves(caches.with_counts(trees.outline(value)), name, describe)
        return Parameter(name, tree, position is not None)

    positional = zip(example.positional_names(module.forward), example.args, strict=True)
    parameters = [parameter(*pair, position) for position, pair in enumerate(positional)]
    parameters += [parameter(*pair, None) for pair in example.kwargs.items()]
    return Call(parameters, arguments, is_for_all)
