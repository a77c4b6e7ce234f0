"""The conditions on its arguments' sizes under which PyTorch traced a program."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.utils._sympy import functions

from tegula._errors import InputError
from tegula._torch.graph import traced
from tegula._torch.questions import Name, size_named
from tegula._torch.sizes import simplest
from tegula._trees import Array

Arguments = Mapping[Node, Array]

# By the name of the node of Python's syntax, or of the function.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Pow": operator.pow,
    "USub": operator.neg,
    "Div": functions.FloatTrueDiv,
    "FloorDiv": functions.FloorDiv,
    "Mod": functions.PythonMod,
    "BitAnd": functions.BitwiseFn_bitwise_and,
    "BitOr": functions.BitwiseFn_bitwise_or,
    "Eq": sympy.Eq,
    "NotEq": sympy.Ne,
    "Lt": sympy.Lt,
    "LtE": sympy.Le,
    "Gt": sympy.Gt,
    "GtE": sympy.Ge,
    "And": sympy.And,
    "Or": sympy.Or,
    "Not": sympy.Not,
    "abs": sympy.Abs,
    "max": functions.Max,
    "min": functions.Min,
    "round": functions.RoundToInt,
    "float": functions.ToFloat,
    "torch.sym_float": functions.ToFloat,
    "math.ceil": functions.CeilToInt,
    "math.floor": functions.FloorToInt,
    "math.trunc": functions.TruncToInt,
    "math.sqrt": functions.OpaqueUnaryFn_sqrt,
    "torch._sym_sqrt": functions.OpaqueUnaryFn_sqrt,
}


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


def _expression(syntax: ast.expr, sizes: Mapping[str, Any]) -> Any:
    """Raises a KeyError for what it does not know."""
    match syntax:
        case ast.Constant(int() | float() as number):
            return sympy.sympify(number)
        case ast.UnaryOp(op, operand):
            name, operands = type(op).__name__, [operand]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            name, operands = type(op).__name__, [left, right]
        case ast.BoolOp(op, operands):
            name = type(op).__name__
        case ast.Call(function, operands, []) if operands:
            name = ast.unparse(function)
        case _:
            return sympy.sympify(sizes[ast.unparse(syntax)])
    return _OPERATIONS[name](*(_expression(operand, sizes) for operand in operands))


def _sizes_by_spelling(arguments: Arguments) -> dict[str, Any]:
    sizes = {}
    for node, array in arguments.items():
        # The parts of `*args` are "args_0" and so on in a signature, and "L['args'][0]" in a guard.
        source, example = re.sub(r"^\w+", r"L['\g<0>']", array.name), traced(node)
        for spelling in (re.sub(r"^L\['(\w+)_(\d+)'\]", r"L['\1'][\2]", source), source):
            if not hasattr(example, "shape"):
                sizes[spelling] = simplest(example)
                continue
            for axis, (size, stride) in enumerate(
                zip(example.shape, example.stride(), strict=True)
            ):
                sizes[f"{spelling}.size()[{axis}]"] = simplest(size)
                sizes[f"{spelling}.stride()[{axis}]"] = simplest(stride)
            sizes[f"{spelling}.storage_offset()"] = simplest(example.storage_offset())
    return sizes


def of_saved_program(program: Any, arguments: Arguments) -> list[tuple[Any, str]]:
    """From PyTorch 2.9 on, a file holds the guards as Python text. Each comes with its message."""
    found, sizes = [], _sizes_by_spelling(arguments)
    for text in getattr(program, "_guards_code", ()):
        try:
            condition = _expression(ast.parse(text, mode="eval").body, sizes)
        except (KeyError, SyntaxError, TypeError):
            raise InputError(f"the program has a guard that cannot be checked: {text}") from None
        found.append(
            (condition, "the program was exported for " + re.sub(r"L\['(\w+)'\]", r"\1", text))
        )
    return found
