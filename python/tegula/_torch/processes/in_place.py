"""`torch.distributed`'s functions write to their arguments, and a trace needs functional ops.

PyTorch has such forms for a few of them, and only without `async_op`. All of the functions end in
a method of the process group, so here those methods are the functional op and a copy.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.fx import Interpreter
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from tegula._torch.processes.launch import has_group

_ops = torch.ops._c10d_functional
Tensors = Sequence[torch.Tensor]

_REDUCTIONS = "sum", "avg", "product", "min", "max", "band", "bor", "bxor"


class _Done:
    """The work of an `async_op`. What follows in the graph waits for it by reading its result."""

    def wait(self, *_: Any, **__: Any) -> bool:
        return True

    is_completed = wait


def _reduction(options: Any) -> str:
    found = (
        name for name in _REDUCTIONS if options.reduceOp == getattr(dist.ReduceOp, name.upper())
    )
    return next(found, "premul_sum")


def _fill(target: torch.Tensor, result: torch.Tensor) -> None:
    target.copy_(_ops.wait_tensor(result).reshape(target.shape))


def _fill_each(targets: Tensors, result: torch.Tensor, sizes: Sequence[int]) -> None:
    for target, part in zip(targets, _ops.wait_tensor(result).split(list(sizes)), strict=True):
        target.copy_(part.reshape(target.shape))


def _joined(tensors: Tensors) -> torch.Tensor:
    return torch.cat([each.reshape(-1) for each in tensors])


def _sizes(tensors: Tensors) -> list[int]:
    return [each.numel() for each in tensors]


def _all_reduce(group: Any, tensors: Tensors, options: Any) -> None:
    for tensor in tensors:
        _fill(tensor, _ops.all_reduce(tensor, _reduction(options), group.group_name))


def _reduce(group: Any, tensors: Tensors, options: Any) -> None:
    total = _ops.wait_tensor(_ops.all_reduce(tensors[0], _reduction(options), group.group_name))
    if group.rank() == options.rootRank:
        tensors[0].copy_(total)


def _broadcast(group: Any, tensors: Tensors, options: Any) -> None:
    _fill(tensors[0], _ops.broadcast(tensors[0], options.rootRank, group.group_name))


def _gathered(group: Any, tensor: torch.Tensor) -> torch.Tensor:
    return _ops.all_gather_into_tensor(tensor.reshape(-1), group.size(), group.group_name)


def _all_gather_single(group: Any, output: torch.Tensor, tensor: torch.Tensor, *_: Any) -> None:
    _fill(output, _gathered(group, tensor))


def _gather(group: Any, outputs: Sequence[Tensors], tensors: Tensors, *_: Any) -> None:
    """To all, or to a root, which alone has outputs."""
    gathered = _ops.wait_tensor(_gathered(group, tensors[0]))
    if outputs and outputs[0]:
        _fill_each(outputs[0], gathered, _sizes(outputs[0]))


def _scatter(group: Any, outputs: Tensors, inputs: Sequence[Tensors], options: Any) -> None:
    is_root, count = group.rank() == options.rootRank, outputs[0].numel() * group.size()
    parts = _joined(inputs[0]) if is_root else outputs[0].new_zeros(count)
    parts = _ops.wait_tensor(_ops.broadcast(parts, options.rootRank, group.group_name))
    outputs[0].copy_(parts.view(group.size(), *outputs[0].shape)[group.rank()])


def _reduce_scatter_single(group: Any, output: torch.Tensor, x: torch.Tensor, options: Any) -> None:
    how, name = _reduction(options), group.group_name
    _fill(output, _ops.reduce_scatter_tensor(x.reshape(-1), how, group.size(), name))


def _reduce_scatter(group: Any, outputs: Tensors, inputs: Sequence[Tensors], options: Any) -> None:
    _reduce_scatter_single(group, outputs[0], _joined(inputs[0]), options)


def _all_to_all_single(
    group: Any, output: torch.Tensor, x: torch.Tensor, received: Any, sent: Any, *_: Any
) -> None:
    received = received or [output.shape[0] // group.size()] * group.size()
    sent = sent or [x.shape[0] // group.size()] * group.size()
    _fill(output, _ops.all_to_all_single(x, received, sent, group.group_name))


def _all_to_all(group: Any, outputs: Tensors, inputs: Tensors, *_: Any) -> None:
    counts = _sizes(outputs), _sizes(inputs)
    _fill_each(
        outputs, _ops.all_to_all_single(_joined(inputs), *counts, group.group_name), counts[0]
    )


def _barrier(*_: Any, **__: Any) -> None:
    """A graph has no effects that it could order."""


# By the names of the methods, some of which PyTorch has changed.
_METHODS: dict[str, Callable[..., None]] = {
    "allreduce allreduce_coalesced": _all_reduce,
    "reduce": _reduce,
    "broadcast": _broadcast,
    "allgather gather": _gather,
    "_allgather_base all_gather_single": _all_gather_single,
    "scatter": _scatter,
    "reduce_scatter": _reduce_scatter,
    "_reduce_scatter_base reduce_scatter_single": _reduce_scatter_single,
    "alltoall_base all_to_all_single": _all_to_all_single,
    "alltoall": _all_to_all,
    "barrier": _barrier,
}


def _as_method(function: Callable[..., None]) -> Callable[..., _Done]:
    def method(*args: Any, **kwargs: Any) -> _Done:
        function(*args, **kwargs)
        return _Done()

    return method


def _functional_form(function: Any) -> Any:
    """None unless it is such an op as `all_reduce_`, whose writes PyTorch cannot remove."""
    packet = getattr(function, "overloadpacket", function)
    namespace, _, name = getattr(packet, "_qualified_op_name", "").partition("::")
    writes = namespace == "_c10d_functional" and name.endswith(("_", "_out"))
    return getattr(_ops, name.removesuffix("_out").rstrip("_")) if writes else None


def _without_writing(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    written = kwargs.pop("out", args[0])
    results = _functional_form(function)(*args, **kwargs)
    is_list = isinstance(written, list | tuple)
    for pair in zip(written, results, strict=True) if is_list else [(written, results)]:
        _fill(*pair)
    return written


class _WithoutWritingOps(TorchFunctionMode):
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = (
            functools.partial(_without_writing, function)
            if _functional_form(function)
            else function
        )
        return call(*args, **kwargs or {})


def replayed_as_functional() -> Any:
    """For a graph that has such ops already, while it is traced again."""
    call = Interpreter.call_function

    def replay(interpreter: Any, target: Any, args: Any, kwargs: Any) -> Any:
        if _functional_form(target):
            return _without_writing(target, *args, **kwargs)
        return call(interpreter, target, args, kwargs)

    return mock.patch.object(Interpreter, "call_function", replay)


def _with_real_meshes() -> Any:
    """A model may ask for `mesh["name"]`, which computes with a tensor of ranks."""
    select = DeviceMesh.__getitem__

    def untraced(mesh: Any, names: Any) -> Any:
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            return select(mesh, names)

    return mock.patch.object(DeviceMesh, "__getitem__", untraced)


@contextlib.contextmanager
def as_functional() -> Iterator[None]:
    """For one run of a model."""
    if not has_group():
        yield
        return

    from torch.distributed import _functional_collectives as functional

    with contextlib.ExitStack() as stack:
        for names, function in _METHODS.items():
            for name in names.split():
                method = _as_method(function)
                stack.enter_context(mock.patch.object(dist.ProcessGroup, name, method, create=True))
        stack.enter_context(mock.patch.dict(functional.traceable_collective_remaps, clear=True))
        stack.enter_context(mock.patch.object(functional, "_are_we_tracing", lambda: True))
        stack.enter_context(_with_real_meshes())
        stack.enter_context(_WithoutWritingOps())
        yield
