"""OpenVINO on the ONNX files, set for latency."""

from pathlib import Path
from typing import Any

import openvino  # type: ignore[import-not-found]

from benchmarks.engines.engine import Engine, Loaded, thread_count
from benchmarks.export import Export
from benchmarks.published.contenders import Contender


class OpenVino(Engine):
    def __init__(self, contender: Contender) -> None:
        self.precision = contender.precision

    def version(self) -> str:
        return str(openvino.__version__).partition("-")[0]

    def compile(self, export: Export, setting: str, folder: Path) -> None:
        """Loading compiles."""

    def load(self, export: Export, setting: str, folder: Path) -> Loaded:
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            # Unless it is told otherwise, it computes in bf16 on a CPU that can.
            "INFERENCE_PRECISION_HINT": "bf16" if self.precision == "bf16" else "f32",
            "INFERENCE_NUM_THREADS": thread_count(),
            "ENABLE_HYPER_THREADING": True,  # Or it would leave some of those CPUs idle.
            "ENABLE_CPU_PINNING": False,
        }
        path = export.folder / ("int8.onnx" if self.precision == "int8" else "f32.onnx")
        request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
        for index, array in enumerate(export.arrays("input")):
            request.get_input_tensor(index).data[...] = array

        def call() -> Any:
            return request.infer(share_outputs=True)  # Copies neither inputs nor results.

        return Loaded(call, lambda results: list(results.values()))
