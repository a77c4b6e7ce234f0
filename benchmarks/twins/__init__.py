"""The suite's models in PyTorch, with the same weights, for PyTorch and ONNX Runtime to run.

A twin returns the leading results of its JAX function, and is checked against those.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from benchmarks.export import Export
from benchmarks.models import MODELS
from benchmarks.twins import published, seeded


@dataclass(frozen=True)
class Twin:
    module: Any
    inputs: list[Any]


def build_twin(
    export: Export,
    *,
    for_onnx: bool = False,
    channels_last: bool = False,
    written_out_attention: bool = False,
) -> Twin:
    """`written_out_attention` asks for matmuls and a softmax in place of PyTorch's fused op."""
    inputs = [torch.from_numpy(array) for array in export.arrays("input")]
    inputs = [x.long() if x.dtype == torch.int32 else x for x in inputs]

    if export.name in published.TWINS:
        attention = "eager" if written_out_attention else "sdpa"
        module = published.TWINS[export.name](export.describe().source, attention)
    else:
        weights = MODELS[export.name]().weights
        tensors = {name: torch.tensor(np.asarray(x)) for name, x in weights.items()}
        module = seeded.TWINS[export.name](tensors)
    module.eval().requires_grad_(False)

    if isinstance(module, published.Gpt2Decode):
        inputs = module.split_inputs(inputs[0], inputs[1], inputs[2], grows=for_onnx)
    if channels_last:
        module.to(memory_format=torch.channels_last)
    return Twin(module, inputs)
