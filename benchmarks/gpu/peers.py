"""JAX and PyTorch, for the GPU check. Each is imported only when it is asked for."""

import importlib
import statistics
import time
from collections.abc import Callable
from typing import Any

from .workloads import Array, Library, Workload


class Jax(Library):
    def __init__(self) -> None:
        self.jax = importlib.import_module("jax")
        self.xp = self.jax.numpy

    def convolve(self, image: Array, kernel: Array) -> Array:
        numbers = ("NHWC", "HWIO", "NHWC")
        return self.jax.lax.conv_general_dilated(
            image, kernel, (1, 1), "SAME", dimension_numbers=numbers
        )

    def function_of(self, workload: Workload) -> Any:
        def function(weights: dict[str, Array], *inputs: Array) -> Array:
            narrowed = {name: x.astype(inputs[0].dtype) for name, x in weights.items()}
            return workload.function(self, narrowed, *inputs)

        return self.jax.jit(function)

    def prepare(self, workload: Workload) -> Callable[[], object] | None:
        """A call that returns when the GPU is done, or None without a GPU."""
        if self.jax.default_backend() != "gpu":
            return None
        self.jax.config.update(
            "jax_default_matmul_precision", None if workload.is_bf16 else "highest"
        )
        dtype = self.xp.bfloat16 if workload.is_bf16 else self.xp.float32
        weights, inputs = self.jax.tree.map(lambda x: self.xp.asarray(x, dtype), workload.draw())
        function = self.function_of(workload)
        return lambda: function(weights, *inputs.values()).block_until_ready()


class PyTorch(Library):
    """Eager, with its own fused ops, and so with cuBLAS and cuDNN."""

    def __init__(self) -> None:
        self.xp = importlib.import_module("torch")
        self.functional = self.xp.nn.functional

    def softmax(self, x: Array) -> Array:
        return x.softmax(-1)

    def normalize(self, x: Array) -> Array:
        return self.functional.layer_norm(x, x.shape[-1:])

    def gelu(self, x: Array) -> Array:
        return self.functional.gelu(x, approximate="tanh")

    def attend(self, query: Array, keys: Array, values: Array) -> Array:
        return self.functional.scaled_dot_product_attention(query, keys, values)

    def convolve(self, image: Array, kernel: Array) -> Array:
        result = self.functional.conv2d(
            image.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), padding=1
        )
        return result.permute(0, 2, 3, 1)

    def prepare(self, workload: Workload) -> Callable[[], object] | None:
        torch = self.xp
        if not torch.cuda.is_available():
            return None
        torch.backends.cudnn.allow_tf32 = False
        dtype = torch.bfloat16 if workload.is_bf16 else torch.float32
        weights, inputs = (
            {name: torch.from_numpy(x).to("cuda", dtype) for name, x in arrays.items()}
            for arrays in workload.draw()
        )

        def call() -> None:
            workload.function(self, weights, *inputs.values())
            torch.cuda.synchronize()

        return call


PEERS: dict[str, Callable[[], Jax | PyTorch]] = {"jax": Jax, "pytorch": PyTorch}


def time_peer(name: str, workload: Workload, seconds: float) -> float | None:
    """The median milliseconds of a warm call, or None if it is not there or sees no GPU."""
    try:
        call = PEERS[name]().prepare(workload)
    except ImportError:
        return None
    if call is None:
        return None

    samples: list[float] = []
    while len(samples) < 5 or sum(samples[2:]) < seconds:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return 1000 * statistics.median(samples[2:])
