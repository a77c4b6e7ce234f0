"""Tegula on the ONNX files. Its bf16 is the f32 file with `--allow-bf16`."""

from pathlib import Path

from benchmarks.engines import tegula
from benchmarks.engines.engine import run_compiler
from benchmarks.export import Export
from benchmarks.measure import BIN, Cost, measure_cost
from benchmarks.published.contenders import Contender

# The file and the flags of each precision.
SOURCES = {
    "f32": ("f32.onnx", []),
    "int8": ("int8.onnx", []),
    "bf16": ("f32.onnx", ["--allow-bf16"]),
}


class Tegula(tegula.Tegula):
    def __init__(self, contender: Contender) -> None:
        self.target = contender.target
        self.file, self.flags = SOURCES[contender.precision]

    def compile(self, export: Export, setting: str, folder: Path) -> Cost:
        flags = [*self.flags, f"--target={self.target}", "-o", str(folder / tegula.MODULE)]
        with measure_cost() as cost:
            run_compiler(BIN / "tegula", "compile", export.folder / self.file, *flags)
        return cost


class Quantizing(Tegula):
    """Quantizes the f32 file itself."""

    def __init__(self, contender: Contender) -> None:
        super().__init__(contender)
        self.file, self.flags = "f32.onnx", ["--quantize", "int8"]
