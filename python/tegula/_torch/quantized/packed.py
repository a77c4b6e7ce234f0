"""Quantized modules keep their weights in opaque objects. These submodules stand in for them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from tegula._errors import InputError
from tegula._torch.quantized.values import Quantized, code_type


class Weight(torch.nn.Module):
    """A quantized tensor, or one that has been rounded to float16."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.axis: int | None = None
        if not weight.is_quantized:
            self.register_buffer("codes", weight.detach().half())
            return

        code_type(weight.dtype)
        self.register_buffer("codes", weight.int_repr().contiguous())
        if weight.qscheme() == torch.per_tensor_affine:
            self.scale, self.zero_point = weight.q_scale(), weight.q_zero_point()
        else:
            self.axis = weight.q_per_channel_axis()
            self.register_buffer("scale", weight.q_per_channel_scales().float())
            self.register_buffer("zero_point", weight.q_per_channel_zero_points())

    @property
    def is_quantized(self) -> bool:
        return not self.codes.is_floating_point()

    def dequantize(self) -> Tensor:
        if not self.is_quantized:
            return self.codes.float()
        return Quantized(self.codes, self.scale, self.zero_point, self.axis).dequantize()


class Linear(Weight):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight)
        self.register_buffer("bias", None if bias is None else bias.detach())


class Convolution(Linear):
    """One of a single spatial dimension is packed with a first one of size 1."""

    def __init__(self, packed: Any) -> None:
        super().__init__(*packed.unpack())
        self.steps = [packed.stride(), packed.padding(), packed.dilation(), packed.output_padding()]
        self.is_transposed, self.groups = packed.transpose(), packed.groups()


class Table(torch.nn.Module):
    """An embedding's rows. A value is `code * scale + offset`. 4-bit codes stay two to a byte."""

    def __init__(self, packed: Any) -> None:
        super().__init__()
        table = torch.ops.quantized.embedding_bag_unpack(packed)
        scales = table.q_per_channel_scales().float()
        offsets = -table.q_per_channel_zero_points().float() * scales
        self.has_pairs = table.dtype == torch.quint4x2
        factors = torch.stack([scales, offsets], 1)
        self.register_buffer("codes", table.int_repr().view(len(table), -1))
        self.register_buffer("factors", factors.half() if self.has_pairs else factors)


class Cell(torch.nn.Module):
    """One direction of one recurrent layer."""

    def __init__(self, packed: Any) -> None:
        super().__init__()
        _, _, _, flags, products = packed.__getstate__()[0]
        self.input, self.state = map(_linear, products)
        self.reduces_range = any(flags)


def _linear(packed: Any) -> Linear:
    return Linear(*packed.__getstate__()[0][:2])


_STAND_INS: dict[str, Callable[[Any], torch.nn.Module]] = {
    "quantized.LinearPackedParamsBase": _linear,
    "quantized.Conv2dPackedParamsBase": Convolution,
    "quantized.Conv3dPackedParamsBase": Convolution,
    "quantized.EmbeddingPackedParamsBase": Table,
    "rnn.CellParamsBase": Cell,
}


def _stand_in(value: Any) -> torch.nn.Module | None:
    if isinstance(value, Tensor) and value.is_quantized:
        return Weight(value)
    if not isinstance(value, torch.ScriptObject):
        return None
    kind = value._type().qualified_name().removeprefix("__torch__.torch.classes.")
    if kind.startswith("sparse."):
        raise InputError("sparse quantized layers are not supported")
    return _STAND_INS[kind](value) if kind in _STAND_INS else None


def _takes_scales(node: torch.fx.Node) -> bool:
    name = getattr(node.target, "_qualified_op_name", "")
    return node.target is torch.quantize_per_tensor or name.startswith("quantized::")


def _names_of_scales(owner: torch.nn.Module) -> list[str]:
    """The buffers that stand for single scales and zero points, which are needed as numbers."""
    names = []
    if isinstance(owner, torch.fx.GraphModule):
        attributes = [node for node in owner.graph.nodes if node.op == "get_attr"]
        names = [node.target for node in attributes if all(map(_takes_scales, node.users))]
        names = [name for name in names if "_scale_" in name or "_zero_point_" in name]
    elif any(".nn.quantized." in kind.__module__ for kind in type(owner).__mro__):
        names = ["scale", "zero_point"]
    buffers = {name: owner._buffers.get(name) for name in names}
    return [name for name, x in buffers.items() if x is not None and x.numel() == 1]


@contextlib.contextmanager
def unpacked(module: torch.nn.Module) -> Iterator[None]:
    """The module has only plain tensors and numbers in this context, and is as it was after it."""
    with contextlib.ExitStack() as stack:
        for owner in list(module.modules()):
            holders = vars(owner), owner._parameters, owner._buffers
            pairs = ((name, _stand_in(x)) for holder in holders for name, x in holder.items())
            modules = {name: stand_in for name, stand_in in pairs if stand_in is not None}
            numbers = {name: owner._buffers[name].item() for name in _names_of_scales(owner)}
            if not modules and not numbers:
                continue

            for holder in holders:
                stack.enter_context(mock.patch.dict(holder))
                for name in modules | numbers:
                    holder.pop(name, None)
            stack.enter_context(mock.patch.dict(owner._modules, modules))
            vars(owner).update(numbers)
        yield
