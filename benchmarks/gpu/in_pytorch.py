"""The workloads in PyTorch, with its own fused ops, and so with cuBLAS, cuDNN and SDPA."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from .library import EPSILON, Array, Library
from .workload import Workload


class PyTorch(Library):
    xp = torch

    def __init__(self, device: str) -> None:
        self.device = device

    def count(self, end: int) -> Array:
        return torch.arange(end, device=self.device)

    def linear(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        return functional.linear(x, weight, bias)

    def softmax(self, x: Array) -> Array:
        return x.softmax(-1)

    def layer_norm(self, x: Array, weight: Array, bias: Array) -> Array:
        return functional.layer_norm(x, x.shape[-1:], weight, bias, EPSILON)

    def gelu(self, x: Array, is_exact: bool) -> Array:
        return functional.gelu(x, approximate="none" if is_exact else "tanh")

    def attend(
        self,
        query: Array,
        keys: Array,
        values: Array,
        mask: Array | None = None,
        is_causal: bool = False,
    ) -> Array:
        mixed = functional.scaled_dot_product_attention(
            query.transpose(1, 2),
            keys.transpose(1, 2),
            values.transpose(1, 2),
            attn_mask=mask,
            is_causal=is_causal,
            enable_gqa=query.shape[2] != keys.shape[2],
        )
        return mixed.transpose(1, 2)

    def write(self, cache: Array, position: Array, entry: Array) -> Array:
        return cache.index_copy_(1, position.reshape(1).long(), entry)

    def row(self, table: Array, index: Array) -> Array:
        """An index of rank 0 would be read by the host."""
        return table[index.reshape(1)][0]

    def convolve(self, image: Array, kernel: Array) -> Array:
        result = functional.conv2d(image.permute(0, 3, 1, 2), kernel.permute(0, 3, 1, 2), padding=1)
        return result.permute(0, 2, 3, 1)

    def top_k(self, x: Array, count: int) -> tuple[Array, Array]:
        values, indices = x.topk(count)
        return values, indices

    def add_rows(self, count: int, rows: Array, updates: Array) -> Array:
        return updates.new_zeros((count, updates.shape[1])).index_add_(0, rows, updates)


def tensor_of(x: NDArray[Any], device: str) -> Array:
    if x.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16).to(device, copy=True)
    return torch.from_numpy(x).to(device, copy=True)


def set_up_process() -> None:
    torch.set_grad_enabled(False)
    # Tegula's f32 is not TF32.
    torch.backends.cudnn.allow_tf32 = False


class PyTorchContestant:
    def __init__(self, workload: Workload, platform: str, is_compiled: bool) -> None:
        self.backend = torch.get_device_module(platform)
        model = torch.cuda.get_device_name() if platform == "cuda" else platform
        self.version = f"PyTorch {torch.__version__} on {model}"

        self.weights = {name: tensor_of(x, platform) for name, x in workload.draw_weights()}
        self.inputs = [tensor_of(x, platform) for x in workload.draw_inputs(0) * workload.copies]
        self.made: list[Array] = []
        library = PyTorch(platform)

        def function(weights: dict[str, Array], *inputs: Array) -> list[Array]:
            return workload.apply(library, weights, *inputs)

        self.function = function
        if is_compiled:
            # This mode replays a CUDA graph, and would first copy each tensor that might move.
            for tensor in (*self.weights.values(), *self.inputs):
                torch._dynamo.mark_static_address(tensor)
            self.function = torch.compile(
                function, mode="reduce-overhead", fullgraph=True, dynamic=False
            )

    def call(self) -> None:
        self.made = []
        self.made = self.function(self.weights, *self.inputs)
        self.backend.synchronize()

    def results(self) -> list[NDArray[Any]]:
        return [(x.float() if x.is_floating_point() else x).cpu().numpy() for x in self.made]

    def close(self) -> None:
        self.weights, self.inputs, self.made = {}, [], []
        torch.cuda.empty_cache()
