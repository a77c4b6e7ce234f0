"""Writes the jax_* files of this folder: what only JAX 0.12 and later can write, in each format.

The tests also run with an earlier JAX. Made with jax 0.12.2, which has StableHLO 1.27.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

FOLDER = Path(__file__).parent
MATMUL = (((1,), (0,)), ((), ()))


def model(x, scales, zeros, stored, padded_scales, slots):
    compressed = lax.dot_general_ext(
        x,
        stored,
        MATMUL,
        preferred_element_type=jnp.float32,
        lhs_block_scaling=lax.BlockScaling(scales, zeros, block_stride=(4,), block_steps=(2,)),
        rhs_block_scaling=lax.BlockScaling(padded_scales, block_sizes=(3,)),
        rhs_sparsity=lax.StructuredSparsity(slots, n=1, m=4, stride=2),
    )
    return (
        compressed,
        x @ x.T,
        lax.fma(x, x, x),
        lax.exp2(x),
        jnp.log2(x),
        lax.lgamma(x),
        lax.digamma(x),
    )


def reference(x, scales, zeros, stored, padded_scales, slots):
    """XLA cannot run such a product on a CPU. This follows the docs of `dot_general_ext`."""
    blocks = [0, 0, 1, 1, 0, 0, 1, 1, 2, 2, 3, 3, 2, 2, 3, 3]
    left = (x - zeros[:, blocks]) * scales[:, blocks]
    right = np.zeros((16, 5), np.float32)
    for (row, column), slot in np.ndenumerate(slots):
        place = row // 2 * 8 + slot * 2 + row % 2
        right[place, column] = stored[row, column] * padded_scales[row // 3, column]
    gammas = scipy.special.gammaln(x), scipy.special.digamma(x)
    return left @ right, x @ x.T, x * x + x, np.exp2(x), np.log2(x), *gammas


def main():
    rng = np.random.default_rng(0)
    arguments = [
        *(rng.uniform(0.5, 2, shape).astype(np.float32) for shape in [(3, 16), (3, 4), (3, 4)]),
        rng.integers(-100, 100, (4, 5), np.int8),
        rng.uniform(0.01, 0.02, (3, 5)).astype(np.float32),
        rng.integers(0, 4, (4, 5), np.int32),
    ]
    arrays = {f"0.argument.{i}": x for i, x in enumerate(arguments)}
    arrays |= {f"0.result.{i}": x for i, x in enumerate(reference(*arguments))}

    text = jax.jit(model).lower(*arguments).as_text()
    (FOLDER / "jax_text.mlir").write_text(text)
    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        with open(FOLDER / "jax_plain.mlirbc", "wb") as file:
            module.operation.write_bytecode(file)
        artifact = stablehlo.serialize_portable_artifact(
            module, stablehlo.get_current_version(), True
        )
        (FOLDER / "jax_artifact.mlirbc").write_bytes(artifact)
    for name in ("jax_text", "jax_plain", "jax_artifact"):
        np.savez_compressed(FOLDER / f"{name}.npz", **arrays)


if __name__ == "__main__":
    main()
