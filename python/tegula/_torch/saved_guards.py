"""The guards in an ExportedProgram's file, which from PyTorch 2.9 on holds them as Python text."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import sympy
from torch.fx import Node
from torch.utils._sympy import functions

from tegula._errors import InputError
from tegula._torch.graph import traced
from tegula._torch.sizes import simplest
from tegula._trees import Array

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


def _sizes_by_spelling(arguments: Mapping[Node, Array]) -> dict[str, Any]:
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


def of_program(program: Any, arguments: Mapping[Node, Array]) -> list[tuple[Any, str]]:
    """Each condition, with the message for a call that breaks it."""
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
