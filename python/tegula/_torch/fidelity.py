"""Contexts in which PyTorch's tracing keeps what it would lose of eager mode's behaviour."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._export.utils import _special_op_to_preserve_cia
from torch._subclasses.fake_tensor import FakeTensorConverter
from torch.export.exported_program import _override_composite_implicit_decomp

from tegula._torch import corrections
from tegula._torch.view_writes import exact_view_writes

_AUTOGRAD = torch._C.DispatchKey.Autograd


@contextlib.contextmanager
def _corrected_early(op: Any) -> Iterator[None]:
    """For an op that PyTorch takes apart before it looks at a table of decompositions."""
    op._dispatch_cache.clear()
    try:
        with mock.patch.dict(op.py_kernels, {_AUTOGRAD: corrections.DECOMPOSITIONS[op]}):
            yield
    finally:
        op._dispatch_cache.clear()


def _owning_memos() -> Any:
    """PyTorch finds the stand-in of a constant by a weak reference, and does not take it back from
    C++. It would be freed while in use, once the tensors that we hold on to are let go."""
    find = FakeTensorConverter._get_memo

    def owned(converter: Any, tensor: torch.Tensor) -> Any:
        if (fake := find(converter, tensor)) is not None:
            with torch._C.DisableTorchFunction():
                fake._fix_weakref()
        return fake

    return mock.patch.object(FakeTensorConverter, "_get_memo", owned)


@contextlib.contextmanager
def _kept_as_check(op: Any) -> Iterator[None]:
    """It has no result, so PyTorch would remove it as dead code, or wrap it as an effect."""
    kept = torch.fx.node._side_effectful_functions | {op}
    effects = getattr(torch._library.simple_registry.singleton.find(op.name()), "effect", None)
    with (
        mock.patch.object(torch.fx.node, "_side_effectful_functions", kept),
        mock.patch.object(effects, "_effect", None) if effects else contextlib.nullcontext(),
    ):
        yield


@contextlib.contextmanager
def as_eager() -> Iterator[None]:
    """For every route."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_kept_as_check(torch.ops.aten._linalg_check_errors.default))
        stack.enter_context(_owning_memos())
        stack.enter_context(exact_view_writes())
        for op in corrections.DECOMPOSITIONS:
            if _AUTOGRAD in op.py_kernels:
                stack.enter_context(_corrected_early(op))
        yield


def kept_whole(ops: Iterable[Any]) -> Any:
    """Tracing would take these composite ops apart."""
    return _override_composite_implicit_decomp(dict.fromkeys(ops, _special_op_to_preserve_cia))
