"""PyTorch on the libraries' own modules.

Its bf16 is the whole module in bf16. Its int8 is from `torch.ao.quantization`: dynamic for a
transformer, and static and frozen for a convolutional network.
"""

import os
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization.quantize_fx import convert_fx, prepare_fx
from transformers.pytorch_utils import Conv1D

from benchmarks.engines.engine import Engine, Loaded, thread_count
from benchmarks.engines.pytorch import OPTIONS
from benchmarks.export import Export
from benchmarks.published.catalog import MODELS
from benchmarks.published.contenders import Contender
from benchmarks.published.export import read_module
from benchmarks.published.quantize import calibration_batches

QUANTIZED = "quantized.pt"
CHANNELS_LAST, PLAIN = "channels last", "default"


def use_linear_layers(module: Any) -> None:
    """GPT-2 has a class of its own for them, which the quantizer would pass over."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, Conv1D):
            linear = nn.Linear(*layer.weight.shape)
            linear.weight, linear.bias = nn.Parameter(layer.weight.T.contiguous()), layer.bias
            module.set_submodule(name, linear)


def quantize_dynamically(module: Any) -> Any:
    use_linear_layers(module)
    layers = {nn.Linear: quantization.per_channel_dynamic_qconfig}
    return quantization.quantize_dynamic(module, layers, inplace=True)


def quantize_statically(module: Any, inputs: list[Any]) -> Any:
    observed = prepare_fx(module, quantization.get_default_qconfig_mapping(), tuple(inputs))
    for images in calibration_batches(len(inputs[0])):
        observed(torch.from_numpy(images))
    return convert_fx(observed)


def bind(function: Any, inputs: list[Any]) -> Loaded:
    torch.set_num_threads(thread_count())
    return Loaded(lambda: function(*inputs), lambda result: [result.float().numpy()])


def with_channels_last(inputs: list[Any]) -> list[Any]:
    return [x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]


class Eager(Engine):
    def __init__(self, contender: Contender) -> None:
        self.precision = contender.precision

    def version(self) -> str:
        return str(torch.__version__)

    def settings(self, model: str) -> list[str]:
        if not MODELS[model].is_convolutional:
            return [PLAIN]
        return [CHANNELS_LAST] if self.precision == "int8" else [CHANNELS_LAST, PLAIN]

    def compile(self, export: Export, setting: str, folder: Path) -> None:
        if self.precision != "int8":
            return

        module, inputs = read_module(export)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            if MODELS[export.name].is_convolutional:
                module = quantize_statically(module, inputs)
            else:
                module = quantize_dynamically(module)
            torch.jit.freeze(torch.jit.trace(module.eval(), inputs)).save(folder / QUANTIZED)

    def load(self, export: Export, setting: str, folder: Path) -> Loaded:
        torch.inference_mode().__enter__()  # For the rest of this process.
        if self.precision != "int8":
            return bind(*self.read_floats(export, setting))

        inputs = [torch.from_numpy(array) for array in export.arrays("input")]
        if setting == CHANNELS_LAST:
            inputs = with_channels_last(inputs)
        loaded = bind(torch.jit.load(folder / QUANTIZED), inputs)
        loaded.call()  # TorchScript optimizes in its second call, which is then not a timed one.
        return loaded

    def read_floats(self, export: Export, setting: str) -> tuple[Any, list[Any]]:
        module, inputs = read_module(export)
        if self.precision == "bf16":
            module = module.bfloat16()
            inputs = [x.bfloat16() if x.is_floating_point() else x for x in inputs]
        if setting == CHANNELS_LAST:
            return module.to(memory_format=torch.channels_last), with_channels_last(inputs)
        return module, inputs


class Compiled(Eager):
    """What torch.compile makes cannot be saved, so loading compiles again, with a warm cache."""

    def settings(self, model: str) -> list[str]:
        return super().settings(model)[:1]

    def compile(self, export: Export, setting: str, folder: Path) -> None:
        self.load(export, setting, folder).call()

    def load(self, export: Export, setting: str, folder: Path) -> Loaded:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder.resolve())
        torch.set_grad_enabled(False)
        module, inputs = self.read_floats(export, setting)
        return bind(torch.compile(module, options=OPTIONS), inputs)
