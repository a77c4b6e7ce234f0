"""Which ops PyTorch is to rewrite in terms of others: all that it can, and that have no rule."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

from tegula._torch import corrections, derived, fused_layers
from tegula._torch.rules.table import find_rule


def _is_functional(op: Any) -> bool:
    return isinstance(op, torch._ops.OpOverload) and not op._schema.is_mutable


def _is_composite(op: Any) -> bool:
    return bool(op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd))


@functools.cache
def for_primitives() -> dict[Any, Callable[..., Any]]:
    """Those of the ops that have kernels of their own. The tracer takes the others apart anyway."""
    known = {
        op: function
        for op, function in decomposition_table.items()
        if _is_functional(op) and op.namespace == "aten" and not _is_composite(op)
    }
    known |= torch._decomp._core_aten_decompositions_post_autograd() | fused_layers.DECOMPOSITIONS
    known |= corrections.DECOMPOSITIONS | derived.DECOMPOSITIONS
    return {op: function for op, function in known.items() if find_rule(op) is None}


@functools.cache
def composites_with_rules() -> list[Any]:
    from torch._export.utils import _collect_all_valid_cia_ops

    return list(filter(find_rule, _collect_all_valid_cia_ops()))


def inexact_composites() -> list[Any]:
    """Those of them whose parts would pick other pixels, or check less, than the op does."""
    return [
        op for op in composites_with_rules() if "upsample" in op.name() or "one_hot" in op.name()
    ]


def for_export() -> dict[Any, Callable[..., Any]]:
    """An exported program also keeps composite ops, such as `linear`, unless they are listed."""
    known = for_primitives() | torch.export.default_decompositions().materialize()
    known |= corrections.DECOMPOSITIONS | derived.DECOMPOSITIONS
    return {op: function for op, function in known.items() if find_rule(op) is None}
