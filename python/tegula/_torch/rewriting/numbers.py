"""`int`, `float` and `len` must give plain numbers, which would fix a size. These need not."""

import ast
from typing import Any

import torch

from tegula._torch.rewriting.sources import names_in, redirect

PRELUDE = "from tegula._torch.rewriting import numbers as _numbers"


def convert(function: Any, value: Any) -> Any:
    if function is len and isinstance(value, torch.Tensor) and value.ndim:
        return value.shape[0]
    if isinstance(value, torch.SymInt | torch.SymFloat) and function in (int, float):
        return torch.sym_int(value) if function is int else torch.sym_float(value)
    return function(value)


def _compared_names(function: ast.FunctionDef) -> list[str]:
    return names_in(node for node in ast.walk(function) if isinstance(node, ast.Compare))


def rewrite(function: ast.FunctionDef) -> set[int]:
    """Returns the lines of the calls."""
    lines: set[int] = set()
    if {"type", "int"} <= set(_compared_names(function)):  # `type(size) is int` would tell.
        return lines
    for node in list(ast.walk(function)):
        match node:
            case ast.Call(ast.Name("int" | "float" | "len"), [value], []):
                if not isinstance(value, ast.Starred):
                    lines.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
                    redirect(node, "_numbers.convert")
    return lines
