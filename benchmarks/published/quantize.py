"""Writes int8 files with ONNX Runtime's quantizers: u8 activations, and s8 weights per channel."""

import tempfile
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnxruntime import quantization

from benchmarks.published import samples

CALIBRATION_IMAGES = 8
# The default without Conv: ConvInteger is slower in ONNX Runtime than the convolution of f32.
DYNAMIC_OPS = ["MatMul", "Gather", "Transpose", "Attention", "EmbedLayerNormalization"]


def calibration_batches(batch: int) -> list[NDArray[Any]]:
    """Other images than those that are timed."""
    count = max(1, CALIBRATION_IMAGES // batch)
    return [samples.images(batch, seed) for seed in range(1, 1 + count)]


class CalibrationReader:
    def __init__(self, batch: int) -> None:
        self._batches = iter(calibration_batches(batch))

    def get_next(self) -> dict[str, NDArray[Any]] | None:
        images = next(self._batches, None)
        return None if images is None else {"input_0": images}


def quantize_dynamically(source: Path, destination: Path) -> None:
    quantization.quantize_dynamic(
        source,
        destination,
        op_types_to_quantize=DYNAMIC_OPS,
        per_channel=True,
        weight_type=quantization.QuantType.QInt8,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},  # For what fused ops return.
    )


def quantize_statically(source: Path, destination: Path, batch: int) -> None:
    quantization.quantize_static(
        source,
        destination,
        CalibrationReader(batch),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )


def write_int8(source: Path, destination: Path, is_static: bool, batch: int) -> None:
    with tempfile.TemporaryDirectory(dir=destination.parent) as folder:
        prepared = Path(folder) / "prepared.onnx"
        # Every shape is static, so ONNX's own inference finds them all.
        quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
        if is_static:
            quantize_statically(prepared, destination, batch)
        else:
            quantize_dynamically(prepared, destination)
