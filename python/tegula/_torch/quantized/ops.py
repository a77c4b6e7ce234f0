"""What PyTorch's calls do with quantized tensors, which come and go as `Quantized` here.

Most dequantize, compute in floats, and quantize the result. A parameter has PyTorch's name if
PyTorch's own modules pass it by keyword.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import _pytree as pytree

from tegula._torch.quantized import layers, packed
from tegula._torch.quantized.values import Quantized, quantize, quantize_channels

Call = Callable[..., Any]

# By name: those of `torch.ops.quantized`, and others that quantize or have packed weights.
OPS: dict[str, Call] = {}
# By name: functions and methods that are given a quantized tensor. Each gets the function first.
FUNCTIONS: dict[str, Call] = {}


def _floats(value: Any) -> Any:
    return pytree.tree_map_only(Quantized, Quantized.dequantize, value)


def _then(first: Call, second: Call) -> Call:
    return lambda *args, **kwargs: second(first(*args, **kwargs))


def _requantizing(compute: Call) -> Call:
    """For an op whose last arguments are the scale and the zero point of its result."""

    def call(x: Quantized | Sequence[Quantized], *args: Any, **kwargs: Any) -> Quantized:
        named = {key.removeprefix("output_"): value for key, value in kwargs.items()}
        rest = list(args)
        zero_point = named.pop("zero_point") if "zero_point" in named else rest.pop()
        scale = named.pop("scale") if "scale" in named else rest.pop()
        values = [each.dequantize() if isinstance(each, Quantized) else each for each in rest]
        dtype = (x if isinstance(x, Quantized) else x[0]).dtype
        return quantize(compute(_floats(x), *values, **named), scale, zero_point, dtype)

    return call


def _dynamic(compute: Call) -> Call:
    def call(x: Tensor, weight: packed.Weight, reduce_range: bool = False) -> Any:
        return compute(layers.as_seen_by(weight, x, reduce_range), weight)

    return call


def _convolve_and_add(x: Tensor, addend: Tensor, weight: packed.Convolution) -> Tensor:
    return layers.convolve(x, weight) + addend


def _batch_norm(x: Tensor, weight: Tensor, bias: Tensor, *statistics: Any) -> Tensor:
    means, variances, epsilon = statistics
    return functional.batch_norm(x, means, variances, weight, bias, eps=epsilon)


def _instance_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    return functional.instance_norm(x, weight=weight, bias=bias, eps=epsilon)


# Each also has a form that ends in a ReLU.
_FUSIBLE: dict[str, Call] = {
    "linear": layers.linear,
    "conv1d conv2d conv3d": layers.convolve,
    "conv2d_add": _convolve_and_add,
    "batch_norm batch_norm1d batch_norm2d batch_norm3d": _batch_norm,
    "cat": torch.cat,
}
_REQUANTIZING: dict[str, Call] = {
    "conv_transpose1d conv_transpose2d conv_transpose3d": layers.convolve,
    "linear_tanh": _then(layers.linear, torch.tanh),
    "matmul": torch.matmul,
    "layer_norm": functional.layer_norm,
    "group_norm": functional.group_norm,
    "instance_norm": _instance_norm,
    "softmax": torch.softmax,
    "sigmoid": torch.sigmoid,
    "hardswish": functional.hardswish,
    "leaky_relu": lambda x, slope, _: functional.leaky_relu(x, slope),
}
for _names, _compute in _FUSIBLE.items():
    _REQUANTIZING[_names] = _compute
    _REQUANTIZING[" ".join(f"{name}_relu" for name in _names.split())] = _then(_compute, torch.relu)


def _relu(x: Quantized) -> Quantized:
    return x.with_codes(x.codes.clamp(min=x.zero_point))


def _add_number(x: Quantized, number: float) -> Quantized:
    """The zero point moves. If it would leave the codes' range, the scale grows instead."""
    limits, steps = torch.iinfo(x.codes.dtype), round(number / x.scale)
    wanted = x.zero_point - steps
    if limits.min <= wanted <= limits.max:
        return Quantized(x.codes.clone(), x.scale, wanted)
    span = max(limits.max, wanted) - min(limits.min, wanted)
    scale = x.scale * span / (limits.max - limits.min)
    zero_point = limits.min if wanted < limits.min else limits.max
    return quantize(x.dequantize() + steps * x.scale, scale, zero_point, x.dtype)


def _multiply_by_number(x: Quantized, number: float) -> Quantized:
    if number == 0:
        return Quantized(torch.zeros_like(x.codes), 1.0, 0)
    if number > 0:
        return Quantized(x.codes.clone(), x.scale * number, x.zero_point)
    mirror = torch.iinfo(x.codes.dtype).min + torch.iinfo(x.codes.dtype).max
    return Quantized(~x.codes, x.scale * -number, mirror - x.zero_point)


def _arithmetic(of_tensors: Call, with_number: Call) -> Call:
    def call(left: Any, right: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(left, Quantized):
            return with_number(right, left)
        if not isinstance(right, Quantized):
            return with_number(left, right)
        return _requantizing(of_tensors)(left, right, *args, **kwargs)

    return call


def _linear_leaky_relu(x: Quantized, weight: packed.Linear, *rest: Any) -> Quantized:
    scale, zero_point, slope = rest
    values = functional.leaky_relu(layers.linear(x.dequantize(), weight), slope)
    return quantize(values, scale, zero_point, x.dtype)


def _exponential_unit(function: Call) -> Call:
    def call(x: Quantized, scale: float, zero_point: int, alpha: float = 1.0) -> Quantized:
        return quantize(function(x.dequantize(), alpha), scale, zero_point, x.dtype)

    return call


_add = _arithmetic(torch.add, _add_number)
_multiply = _arithmetic(torch.mul, _multiply_by_number)

_QUANTIZED: dict[str, Call] = {
    **{names: _requantizing(compute) for names, compute in _REQUANTIZING.items()},
    "add add_scalar": _add,
    "add_relu add_scalar_relu": _then(_add, _relu),
    "mul mul_scalar": _multiply,
    "mul_relu mul_scalar_relu": _then(_multiply, _relu),
    "linear_leaky_relu": _linear_leaky_relu,
    "elu": _exponential_unit(functional.elu),
    "celu": _exponential_unit(functional.celu),
    "relu6": lambda x, inplace=False: _in_floats(functional.relu6, x, inplace=inplace),
    "dropout": lambda x, *_: x,
    "linear_dynamic linear_dynamic_fp16": _dynamic(layers.linear),
    "linear_relu_dynamic linear_relu_dynamic_fp16": _dynamic(_then(layers.linear, torch.relu)),
    "embedding_byte embedding_4bit": layers.embed,
    "embedding_bag_byte embedding_bag_4bit": layers.embed_bags,
}
OPS |= {f"quantized::{name}": call for names, call in _QUANTIZED.items() for name in names.split()}
OPS |= {"quantize_per_tensor": quantize, "quantize_per_channel": quantize_channels}
for _cell in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    OPS[f"quantized::quantized_{_cell}_cell_dynamic"] = functools.partial(layers.step, _cell)
for _cell in ("lstm", "gru"):
    OPS[f"aten::quantized_{_cell}"] = functools.partial(layers.recur, _cell)


def _reading(function: Call, x: Quantized, *args: Any, **kwargs: Any) -> Any:
    return function(x.codes, *args, **kwargs)


def _on_codes(function: Call, x: Quantized, *args: Any, **kwargs: Any) -> Any:
    """For a function that only moves or picks elements. Indices that it gives stay as they are."""
    args, kwargs = pytree.tree_map_only(Quantized, lambda each: each.codes, (args, kwargs))

    def quantized(result: Tensor) -> Any:
        return x.with_codes(result) if result.dtype == x.codes.dtype else result

    return pytree.tree_map_only(Tensor, quantized, function(x.codes, *args, **kwargs))


def _averaging(function: Call, x: Quantized, *args: Any, **kwargs: Any) -> Quantized:
    """On whole steps, so that a mean that lies halfway between two does so exactly."""
    steps = Quantized(x.codes, 1.0, x.zero_point, x.axis)
    return x.with_codes(steps.with_values(function(steps.dequantize(), *args, **kwargs)).codes)


def _in_floats(function: Call, x: Any, *args: Any, **kwargs: Any) -> Quantized:
    """The result is quantized as the first operand is."""
    first = x if isinstance(x, Quantized) else x[0]
    values = _floats(x)
    result = function(values, *args, **kwargs)
    quantized = first.with_values(result)
    is_in_place = kwargs.get("inplace") or function.__name__.endswith("_")
    return first.with_codes(first.codes.copy_(quantized.codes)) if is_in_place else quantized


def _rectifying(function: Call, x: Quantized, inplace: bool = False) -> Quantized:
    is_in_place = inplace or function.__name__.endswith("_")
    return x.with_codes(x.codes.clamp_(min=x.zero_point)) if is_in_place else _relu(x)


def _with_range(least: float, most: float) -> Call:
    """For a function whose results are always quantized to that range."""

    def call(function: Call, x: Quantized, *args: Any, **kwargs: Any) -> Quantized:
        limits = torch.iinfo(x.codes.dtype)
        scale = (most - least) / 2**limits.bits
        zero_point = limits.min - round(least / scale)
        return quantize(function(x.dequantize(), *args, **kwargs), scale, zero_point, x.dtype)

    return call


_FUNCTIONS: dict[str, Call] = {
    "shape size dim ndim ndimension numel __len__ stride is_contiguous device layout is_cpu "
    "is_cuda is_nested is_sparse is_meta requires_grad grad_fn _base": _reading,
    "view view_as reshape reshape_as flatten unflatten squeeze unsqueeze permute transpose t T mT "
    "movedim swapaxes contiguous clone detach expand expand_as repeat repeat_interleave flip "
    "__getitem__ narrow select index_select gather chunk split split_with_sizes unbind "
    "channel_shuffle pixel_shuffle pixel_unshuffle max_pool1d max_pool2d max_pool3d "
    "dropout dropout1d dropout2d dropout3d": _on_codes,
    "avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d "
    "mean interpolate": _averaging,
    "relu6 hardtanh hardtanh_ clamp clamp_ clip leaky_relu leaky_relu_ gelu threshold _threshold "
    "pad cat concat stack": _in_floats,
    "relu relu_": _rectifying,
    "sigmoid hardsigmoid": _with_range(0, 1),
    "tanh": _with_range(-1, 1),
    "dequantize": lambda _, x: _floats(x),
    "int_repr": lambda _, x: x.codes.clone(),
    "q_scale q_per_channel_scales": lambda _, x: x.scale,
    "q_zero_point q_per_channel_zero_points": lambda _, x: x.zero_point,
    "dtype": lambda _, x: x.dtype,
    "is_quantized": lambda *_: True,
}
FUNCTIONS |= {name: call for names, call in _FUNCTIONS.items() for name in names.split()}
