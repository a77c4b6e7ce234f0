"""The engines to time. To add one, list a subclass of Engine."""

from importlib import import_module

from benchmarks.engines.engine import Engine

ENGINES = {
    "tegula": "tegula.Tegula",
    "iree": "iree.Iree",
    "xla": "xla.Xla",
    "onnxruntime": "onnx_runtime.OnnxRuntime",
    "torch-eager": "pytorch.Eager",
    "torch-compile": "pytorch.Compiled",
}


def find_engine(name: str) -> Engine:
    """Imports an engine only when it is wanted, so that the others need not be installed."""
    module, class_name = ENGINES[name].split(".")
    engine: Engine = getattr(import_module(f"{__name__}.{module}"), class_name)()
    return engine
