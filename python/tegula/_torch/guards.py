"""The conditions on its arguments' sizes under which PyTorch traced a program."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import sympy
import torch
from torch.fx import Node

from tegula._torch.graph import traced
from tegula._torch.questions import Name, size_named
from tegula._torch.sizes import simplest
from tegula._trees import Array

Arguments = Mapping[Node, Array]


def _sizes(node: Node) -> list[Any]:
    """A scalar counts as its own size."""
    return list(getattr(traced(node), "shape", [traced(node)]))


def names_of_symbols(arguments: Arguments) -> dict[sympy.Symbol, Name]:
    found: dict[sympy.Symbol, Name] = {}
    for node, array in arguments.items():
        for axis, name in array.dimensions.items():
            if isinstance(size := simplest(_sizes(node)[axis]), sympy.Symbol):
                found.setdefault(size, size_named(name))
    return found


def of_arguments(arguments: Arguments, ranges: Mapping[Any, Any]) -> list[Any]:
    """That each named size is what PyTorch has made of it, and lies in its range."""
    found = []
    for node, array in arguments.items():
        for axis, name in array.dimensions.items():
            size = simplest(_sizes(node)[axis])
            found.append(sympy.Eq(size_named(name), size))
            if size in ranges and ranges[size].lower > 2:
                found.append(size >= ranges[size].lower)
            if size in ranges and isinstance(ranges[size].upper, sympy.Integer):
                found.append(size <= ranges[size].upper)
    return found


def of_program(program: Any, arguments: Arguments) -> list[tuple[Any, str]]:
    """What is assumed beyond the ranges, each with the message for a call that breaks it."""
    names: dict[Any, Any] = {}
    environment: Any = None
    for node, array in arguments.items():
        for axis, size in enumerate(_sizes(node)):
            if isinstance(size, torch.SymInt):
                environment = size.node.shape_env
                name = array.dimensions.get(axis, f"{array.name}.shape[{axis}]")
                names.setdefault(size.node.expr, sympy.Symbol(name))

    found: dict[Any, str] = {}
    for guard in environment.guards if environment else ():
        condition, place = environment.replace(guard.expr), guard.sloc.framework_loc
        file = str(getattr(place, "filename", place))
        if condition.free_symbols and not _is_about_layout(condition, file):
            source = f"{file}:{getattr(place, 'lineno', '')}"
            message = f"the model was traced for {condition.xreplace(names)}, as {source} asked"
            found.setdefault(condition, message)
    return list(found.items())


def _is_about_layout(condition: Any, file: str) -> bool:
    """PyTorch itself asks about sizes to choose strides and shortcuts, which keep the values."""
    folder = f"{Path(torch.__file__).parent}/"
    is_inequality = isinstance(condition, sympy.Ne) and file.startswith(folder)
    return is_inequality or file.startswith(f"{folder}_prims")
