"""ONNX Runtime: on the shared files, and on ones with its own fused ops.

Those are fused first and quantized afterwards, which gives QAttention and its like.
"""

from pathlib import Path

import onnx
from onnxruntime.transformers.optimizer import optimize_by_fusion

from benchmarks.engines import onnx_runtime
from benchmarks.engines.engine import Loaded
from benchmarks.engines.onnx_runtime import BOTH, FUSED, MODEL, OPTIMIZER, PLAIN
from benchmarks.export import Export
from benchmarks.measure import Cost, measure_cost
from benchmarks.published.catalog import MODELS
from benchmarks.published.contenders import Contender
from benchmarks.published.export import read_module, write_onnx
from benchmarks.published.quantize import quantize_dynamically


def write_fused(export: Export, setting: str, path: Path) -> None:
    transformer = MODELS[export.name].transformer
    assert transformer

    source = export.folder / "f32.onnx"
    if FUSED in setting:
        onnx_runtime.fuse_attention(heads=transformer[1], is_cached=False)
        module, inputs = read_module(export)
        write_onnx(module, inputs, path)
        source = path
    optimize_by_fusion(onnx.load(source), *transformer).save_model_to_file(str(path))


class OnnxRuntime(onnx_runtime.OnnxRuntime):
    def __init__(self, contender: Contender) -> None:
        self.precision = contender.precision

    def settings(self, model: str) -> list[str]:
        transformer = MODELS[model].transformer
        if not transformer:
            return [PLAIN]
        return [PLAIN, OPTIMIZER, BOTH] if transformer[1] else [PLAIN, OPTIMIZER]

    def compile(self, export: Export, setting: str, folder: Path) -> Cost:
        with measure_cost() as cost:
            if setting != PLAIN:
                write_fused(export, setting, folder / MODEL)
                if self.precision == "int8":
                    quantize_dynamically(folder / MODEL, folder / MODEL)
        return cost

    def load(self, export: Export, setting: str, folder: Path) -> Loaded:
        path = export.folder / f"{self.precision}.onnx" if setting == PLAIN else folder / MODEL
        inputs = {f"input_{index}": x for index, x in enumerate(export.arrays("input"))}
        return onnx_runtime.bind_session(onnx_runtime.open_session(path), inputs)
