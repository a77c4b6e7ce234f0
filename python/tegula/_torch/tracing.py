"""Runs `torch.export` on a module, behind a wrapper that takes and returns only tensors."""

import contextlib
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import torch

from tegula._errors import Error, InputError
from tegula._program import Dimension, Example
from tegula._torch import trees
from tegula._torch.decompositions import composites_with_rules
from tegula._torch.recurrent_layers import KeepRecurrentLayers
from tegula._trees import Array, Constant, Interface, Parameter, Tree

# The wrapper's name for the module, which so starts the path of each weight and submodule.
ROOT = "model"


def as_tensor(array: Any) -> torch.Tensor:
    """It shares the array's memory. NumPy has bfloat16 and float8 only through ml_dtypes."""
    if isinstance(array, torch.Tensor):
        return array
    if array.dtype.type.__module__ == "numpy":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


@dataclass(frozen=True)
class _Argument:
    name: str
    example: torch.Tensor
    dimensions: dict[int, Dimension]

    def stand_in(self) -> torch.Tensor:
        """Only its type is read. PyTorch would take a size of 0 or 1 for a fixed one."""
        sizes = enumerate(self.example.shape)
        shape = [max(size, 2) if axis in self.dimensions else size for axis, size in sizes]
        if self.example.layout != torch.strided:
            raise InputError(f"{self.name}: sparse tensors are not supported")
        return torch.empty(shape, dtype=self.example.dtype, device=self.example.device)


class _Flattened(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, call: "_Call") -> None:
        super().__init__()
        self.add_module(ROOT, module)
        self.call = call.run  # PyTorch restores attributes after tracing, but not what they change.

    def forward(self, *tensors: torch.Tensor) -> tuple[Any, ...]:
        return self.call(getattr(self, ROOT), tensors)


class _Call:
    """The example's structure, and after `run` the result's."""

    def __init__(self, module: torch.nn.Module, example: Example) -> None:
        self.arguments: list[_Argument] = []
        self.parameters: list[Parameter] = []
        self.result: Tree = Constant(None)
        self._example = example

        names = example.positional_names(module.forward)
        for position, (name, value) in enumerate(zip(names, example.args, strict=True)):
            self._add_parameter(name, value, position)
        for name, value in example.kwargs.items():
            self._add_parameter(name, value, None)

    def _add_parameter(self, name: str, value: Any, position: int | None) -> None:
        def describe(leaf: Any, path: str) -> Tree:
            if not trees.is_array(leaf):
                return Constant(leaf)
            tensor = as_tensor(np.array(leaf, order="C") if isinstance(leaf, np.ndarray) else leaf)
            dimensions = self._example.dimensions(position, path, tensor.ndim)
            self.arguments.append(_Argument(path, tensor, dimensions))
            names = {axis: dimension.name for axis, dimension in dimensions.items()}
            return Array(len(self.arguments) - 1, path, names)

        tree = trees.with_leaves(trees.outline(value), name, describe)
        self.parameters.append(Parameter(name, tree, position is not None))

    def check_names(self) -> None:
        first: dict[str, tuple[str, int]] = {}
        for argument in self.arguments:
            for axis, dimension in argument.dimensions.items():
                size = argument.example.shape[axis]
                name, expected = first.setdefault(dimension.name, (argument.name, size))
                if size != expected:
                    raise InputError(
                        f"dynamic: '{dimension.name}' is {expected} in the example of {name}, but "
                        f"{size} in that of {argument.name}"
                    )

    def _constrain(self, tensors: Sequence[torch.Tensor]) -> None:
        sizes: dict[str, Any] = {}
        for argument, tensor in zip(self.arguments, tensors, strict=True):
            for axis, dimension in argument.dimensions.items():
                size = tensor.shape[axis]
                torch._check(size == sizes.setdefault(dimension.name, size))
                if dimension.largest is not None:
                    torch._check(size <= dimension.largest)

    def run(self, module: torch.nn.Module, tensors: Sequence[torch.Tensor]) -> tuple[Any, ...]:
        self._constrain(tensors)
        values = {each.name: trees.rebuild(each.tree, tensors) for each in self.parameters}
        before = {name: _arrays_in(value) for name, value in values.items()}
        args = [values[each.name] for each in self.parameters if each.is_positional]
        kwargs = {str(p.name): values[p.name] for p in self.parameters if not p.is_positional}
        with KeepRecurrentLayers():
            result = trees.outline(module(*args, **kwargs))

        results: list[Any] = []

        def describe(leaf: Any, _: str) -> Tree:
            if not isinstance(leaf, np.ndarray) and trees.is_array(leaf):
                results.append(leaf)
                return Array(len(results) - 1)
            return Constant(leaf)

        self.result = trees.with_leaves(result, "out", describe)
        for name, value in values.items():
            if not _arrays_in(value) <= before[name] | set(map(id, results)):
                raise InputError(
                    f"the model stores tensors in its argument {name}, where a compiled call "
                    "cannot put them; return them instead"
                )
        return tuple(results)


def _arrays_in(value: Any) -> set[int]:
    leaves = trees.leaves_of(trees.outline(value))
    return {id(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)}


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Inference, without the fused transformer ops that only eager PyTorch has."""
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    # The size of a pool's result is a floor division, spelled with a branch on the remainder that
    # would tie the program to the example's remainder.
    plain_division = mock.patch("torch._meta_registrations.div_rtn", operator.floordiv, create=True)
    try:
        with torch.inference_mode(False), torch.no_grad(), plain_division:
            yield
    except Error:
        raise
    except Exception as error:
        raise InputError(f"PyTorch cannot export the model: {error}") from error
    finally:
        torch.backends.mha.set_fastpath_enabled(had_fast_path)


def _export(module: torch.nn.Module, tensors: tuple[torch.Tensor, ...], dynamic: Any) -> Any:
    if torch.__version__ >= (2, 9):
        return torch.export.export(module, tensors, dynamic_shapes=dynamic, strict=False)

    # The public function of 2.8 cannot trace `vmap`, with which transformers makes its masks. This
    # one traces below `vmap`, and so also below the composite ops, unless it is told to keep them.
    from torch._export.utils import _special_op_to_preserve_cia
    from torch.export import _trace, exported_program

    kept = dict.fromkeys(composites_with_rules(), _special_op_to_preserve_cia)
    with exported_program._override_composite_implicit_decomp(kept):
        return _trace._export(module, tensors, dynamic_shapes=dynamic, strict=False)


def trace(module: torch.nn.Module, example: Example) -> tuple[Any, Interface]:
    """An ExportedProgram of the interface's arrays, in order."""
    call = _Call(module, example)
    call.check_names()
    dynamic = tuple(
        dict.fromkeys(argument.dimensions, torch.export.Dim.DYNAMIC) for argument in call.arguments
    )
    with tracing():
        tensors = tuple(argument.stand_in() for argument in call.arguments)
        program = _export(_Flattened(module, call), tensors, (dynamic,) if any(dynamic) else None)
    return program, Interface(call.parameters, call.result)
