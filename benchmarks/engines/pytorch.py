"""PyTorch on the models' twins: one op at a time, and through torch.compile."""

import os
from pathlib import Path
from typing import Any

import torch

from benchmarks.engines.engine import Engine, Loaded, thread_count
from benchmarks.export import Export
from benchmarks.measure import Cost, measure_cost
from benchmarks.models import CONVOLUTIONAL
from benchmarks.twins import build_twin

OPTIONS = {
    "freezing": True,  # Treats weights as constants, to fold batch norm and pack them.
    "cpp.dynamic_threads": True,  # One compilation serves every number of threads.
    "compile_threads": 1,  # Leaves no pool of compilers running beside the timings.
}


def as_arrays(results: Any) -> list[Any]:
    return [tensor.numpy() for tensor in ([results] if torch.is_tensor(results) else results)]


def bind(function: Any, inputs: list[Any]) -> Loaded:
    torch.set_num_threads(thread_count())
    return Loaded(lambda: function(*inputs), as_arrays)


class Eager(Engine):
    def version(self) -> str:
        return str(torch.__version__)

    def settings(self, model: str) -> list[str]:
        return ["channels last", "default"] if model in CONVOLUTIONAL else ["default"]

    def compile(self, export: Export, setting: str, folder: Path) -> Cost | None:
        return None

    def load(self, export: Export, setting: str, folder: Path) -> Loaded:
        torch.inference_mode().__enter__()  # For the rest of this process.
        twin = build_twin(export, channels_last=setting == "channels last")
        return bind(twin.module, twin.inputs)


class Compiled(Engine):
    """What torch.compile makes cannot be saved, so loading compiles again, with a warm cache."""

    def version(self) -> str:
        return str(torch.__version__)

    def compile(self, export: Export, setting: str, folder: Path) -> Cost:
        loaded = self.load(export, setting, folder)
        with measure_cost() as cost:
            loaded.call()
        return cost

    def load(self, export: Export, setting: str, folder: Path) -> Loaded:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(export.folder.parent.resolve() / "inductor")
        torch.set_grad_enabled(False)
        twin = build_twin(export, channels_last=export.name in CONVOLUTIONAL)
        return bind(torch.compile(twin.module, options=OPTIONS), twin.inputs)
