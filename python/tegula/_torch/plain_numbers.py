"""Contexts in which a dynamic size is to the model what a number of Python's would be."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental.sym_node import SymNode

# The packages whose code is not the model's.
MACHINERY = {*sys.stdlib_module_names, "mpmath", "numpy", "sympy", "tegula", "torch"}


def _passing_for(symbolic: type, plain: type) -> Any:
    """`isinstance` also asks an object for its `__class__`. Only the model gets the plain one."""

    def attribute_of(self: Any, name: str) -> Any:
        if name != "__class__":
            return object.__getattribute__(self, name)
        frame = sys._getframe(1)
        if frame.f_back and frame.f_code.co_name == "__instancecheck__":  # As of numbers.Integral.
            frame = frame.f_back
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        return type(self) if package in MACHINERY else plain

    return mock.patch.object(symbolic, "__getattribute__", attribute_of)


def _in_order(name: str, *, regroups_products: bool) -> Any:
    """SymPy would make `n * 0.1 * 3` into `n * 0.30000000000000004`, whose ceiling differs. It does
    not look into a quotient, and so a division by 1 keeps an operand whole."""
    operation = getattr(SymNode, name)

    def whole(node: Any) -> Any:
        is_open = node.pytype is float and (
            node.expr.is_Add or (regroups_products and node.expr.is_Mul)
        )
        return node.float_truediv(node.wrap_float(1.0)) if is_open else node

    return mock.patch.object(
        SymNode, name, lambda left, right: operation(whole(left), whole(right))
    )


@contextlib.contextmanager
def as_plain_numbers() -> Iterator[None]:
    with (
        _passing_for(torch.SymInt, int),
        _passing_for(torch.SymFloat, float),
        _in_order("add", regroups_products=False),
        _in_order("sub", regroups_products=False),
        _in_order("mul", regroups_products=True),
    ):
        yield
