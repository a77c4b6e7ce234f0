"""A quantized tensor, taken apart."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # It defines the ops.
from torch import Tensor

from tegula._errors import InputError

_decomposed = torch.ops.quantized_decomposed

CODE_TYPES = {torch.quint8: torch.uint8, torch.qint8: torch.int8, torch.qint32: torch.int32}


def _limits(dtype: torch.dtype) -> tuple[int, int, torch.dtype]:
    """The last arguments of PyTorch's ops."""
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max, dtype


@dataclass(frozen=True, eq=False)
class Quantized:
    codes: Tensor
    # Both are numbers, or both are tensors.
    scale: Any
    zero_point: Any
    axis: int | None = None  # That of the channels, if each has a scale of its own.

    @property
    def dtype(self) -> torch.dtype:
        return next(ours for ours, plain in CODE_TYPES.items() if plain == self.codes.dtype)

    def dequantize(self) -> Tensor:
        operands, limits = (self.codes, self.scale, self.zero_point), _limits(self.codes.dtype)
        if self.axis is not None:
            return _decomposed.dequantize_per_channel(*operands, self.axis, *limits)
        return _overload(_decomposed.dequantize_per_tensor, self.scale)(*operands, *limits)

    def with_codes(self, codes: Tensor) -> "Quantized":
        self._require_one_scale()
        return dataclasses.replace(self, codes=codes)

    def with_values(self, values: Tensor) -> "Quantized":
        """Other values, quantized as these are."""
        self._require_one_scale()
        return quantize(values, self.scale, self.zero_point, self.dtype)

    def _require_one_scale(self) -> None:
        if self.axis is not None:
            raise InputError("a tensor that is quantized per channel can only be dequantized")


def _overload(op: Any, scale: Any) -> Any:
    return op.tensor if isinstance(scale, Tensor) else op.default


def code_type(dtype: torch.dtype) -> torch.dtype:
    if dtype not in CODE_TYPES:
        raise InputError(f"tensors of the quantized type {dtype} are not supported")
    return CODE_TYPES[dtype]


def quantize(x: Tensor, scale: Any, zero_point: Any, dtype: torch.dtype) -> Quantized:
    op = _overload(_decomposed.quantize_per_tensor, scale)
    return Quantized(op(x, scale, zero_point, *_limits(code_type(dtype))), scale, zero_point)


def quantize_channels(
    x: Tensor, scales: Tensor, zero_points: Tensor, axis: int, dtype: torch.dtype
) -> Quantized:
    limits = _limits(code_type(dtype))
    codes = _decomposed.quantize_per_channel(x, scales, zero_points, axis, *limits)
    return Quantized(codes, scales, zero_points, axis)
