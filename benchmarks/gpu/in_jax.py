"""The workloads in JAX: what Tegula is given to compile, and XLA as a peer."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from .library import Array, Library
from .workload import DTYPES, Workload


class Jax(Library):
    xp = jnp

    def softmax(self, x: Array) -> Array:
        return jax.nn.softmax(x.astype(jnp.float32)).astype(x.dtype)

    def layer_norm(self, x: Array, weight: Array, bias: Array) -> Array:
        return super().layer_norm(x.astype(jnp.float32), weight, bias).astype(x.dtype)

    def gelu(self, x: Array, is_exact: bool) -> Array:
        return jax.nn.gelu(x.astype(jnp.float32), approximate=not is_exact).astype(x.dtype)

    def attend(
        self,
        query: Array,
        keys: Array,
        values: Array,
        mask: Array | None = None,
        is_causal: bool = False,
    ) -> Array:
        return jax.nn.dot_product_attention(query, keys, values, mask=mask, is_causal=is_causal)

    def write(self, cache: Array, position: Array, entry: Array) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(cache, entry, position, axis=1)

    def convolve(self, image: Array, kernel: Array) -> Array:
        numbers = ("NHWC", "OHWI", "NHWC")
        return jax.lax.conv_general_dilated(
            image, kernel, (1, 1), "SAME", dimension_numbers=numbers
        )

    def top_k(self, x: Array, count: int) -> tuple[Array, Array]:
        values, indices = jax.lax.top_k(x, count)
        return values, indices

    def add_rows(self, count: int, rows: Array, updates: Array) -> Array:
        return jnp.zeros((count, updates.shape[1]), updates.dtype).at[rows].add(updates)


def donated_positions(workload: Workload) -> list[int]:
    return [list(workload.inputs).index(name) for name in workload.donated]


def jitted(workload: Workload) -> Any:
    def function(weights: dict[str, Array], *inputs: Array) -> list[Array]:
        return workload.apply(Jax(), weights, *inputs)

    return jax.jit(function, donate_argnums=[1 + x for x in donated_positions(workload)])


def export(workload: Workload) -> bytes:
    dtype = DTYPES[workload.element]
    weights = {name: jax.ShapeDtypeStruct(x.shape, dtype) for name, x in workload.weights.items()}
    inputs = [
        jax.ShapeDtypeStruct(x.shape, DTYPES[workload.element_of(name)])
        for name, x in workload.inputs.items()
    ]
    exported = jax.export.export(jitted(workload), platforms=["cuda"])(
        weights, *inputs * workload.copies
    )
    return bytes(exported.mlir_module_serialized)


class XlaContestant:
    def __init__(self, workload: Workload, platform: str) -> None:
        device = jax.devices(platform)[0]
        self.version = f"JAX {jax.__version__} on {device.device_kind}"
        # Tegula's f32 is not TF32.
        precision = "highest" if workload.element == "f32" else None
        jax.config.update("jax_default_matmul_precision", precision)

        self.function, self.donated = jitted(workload), donated_positions(workload)
        self.weights = jax.device_put(dict(workload.draw_weights()), device)
        inputs = workload.draw_inputs(0) * workload.copies
        self.inputs = [jax.device_put(x, device) for x in inputs]
        self.made: list[Array] = []

    def call(self) -> None:
        self.made = jax.block_until_ready(self.function(self.weights, *self.inputs))
        for position, result in zip(reversed(self.donated), reversed(self.made), strict=False):
            self.inputs[position] = result

    def results(self) -> list[NDArray[Any]]:
        return [np.asarray(x) for x in self.made]

    def close(self) -> None:
        self.weights, self.inputs, self.made = {}, [], []
