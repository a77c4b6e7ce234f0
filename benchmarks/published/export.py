"""Exports a published model into a folder that every engine starts from.

f32.onnx          with static shapes
int8.onnx         from ONNX Runtime's quantizer, if the model is timed narrow too
module.pt         the library's own module, pickled, for PyTorch
input_N.npy       the arguments
expected_0.npy    the result, from PyTorch in f32
model.json        a Description, written last
"""

import json
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.export import Description, Export
from benchmarks.published.catalog import MODELS
from benchmarks.published.networks import build_network
from benchmarks.published.quantize import write_int8

MODULE = "module.pt"
OPSET = 17


def write_onnx(module: Any, inputs: list[Any], path: Path) -> None:
    names = [f"input_{index}" for index in range(len(inputs))]
    with warnings.catch_warnings(action="ignore"):  # That a trace holds only for these shapes.
        torch.onnx.export(
            module,
            tuple(inputs),
            path,
            input_names=names,
            output_names=["output"],
            opset_version=OPSET,
        )


def read_module(export: Export) -> tuple[Any, list[Any]]:
    """Returns PyTorch's module and its inputs."""
    module = torch.load(export.folder / MODULE, weights_only=False)
    return module, [torch.from_numpy(array) for array in export.arrays("input")]


def write_export(export: Export) -> None:
    model, network, folder = MODELS[export.name], build_network(export.name), export.folder
    folder.mkdir(parents=True, exist_ok=True)

    for index, tensor in enumerate(network.inputs):
        np.save(folder / f"input_{index}.npy", tensor.numpy())
    np.save(folder / "expected_0.npy", network.module(*network.inputs).numpy())
    torch.save(network.module, folder / MODULE)

    write_onnx(network.module, network.inputs, folder / "f32.onnx")
    if model.is_narrowed:
        batch = len(network.inputs[0])
        write_int8(folder / "f32.onnx", folder / "int8.onnx", model.is_convolutional, batch)

    description = Description(network.weights, operations=0, donated=[])
    (folder / "model.json").write_text(json.dumps(asdict(description)))
