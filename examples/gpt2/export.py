"""Exports GPT-2 from JAX, with its weights as arguments that are named as in its checkpoint.

    python -m examples.gpt2.export build/gpt2

The folder gets a link to the checkpoint, and three programs that take a prompt of any length:

    prefill(ids) -> logits of the next token, cache
    decode(token, position, cache) -> logits of the next token, cache
    forward(ids) -> logits after each token
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from examples.gpt2.model import Gpt2, fetch


def decode_arguments(model: Gpt2, length: int) -> list[ShapeDtypeStruct]:
    """The token, its position and the cache."""
    cache = ShapeDtypeStruct(model.cache_shape(1, length), jnp.float32)
    return [ShapeDtypeStruct((1,), jnp.int32), ShapeDtypeStruct((), jnp.int32), cache]


def export_decode(model: Gpt2, length: int) -> str:
    """The decode step alone, as text with its weights as constants."""
    jitted = jax.jit(model.decode, donate_argnames="cache")
    return jitted.lower(*decode_arguments(model, length)).as_text()


def export_functions(model: Gpt2, length: int) -> dict[str, bytes]:
    def prefill(weights: Any, ids: Array) -> tuple[Array, Array]:
        return replace(model, weights=weights).prefill(ids, length)

    def decode(weights: Any, token: Array, position: Array, cache: Array) -> tuple[Array, Array]:
        return replace(model, weights=weights).decode(token, position, cache)

    def forward(weights: Any, ids: Array) -> Array:
        return replace(model, weights=weights).forward(ids)

    def export(function: Callable[..., Any], *arguments: Any, donated: str | None = None) -> bytes:
        jitted = jax.jit(function, donate_argnames=donated)
        return bytes(jax.export.export(jitted)(model.weights, *arguments).mlir_module_serialized)

    shape = jax.export.symbolic_shape("1, tokens", constraints=[f"tokens <= {length}"])
    ids = ShapeDtypeStruct(shape, jnp.int32)
    return {
        "prefill": export(prefill, ids),
        # Donating the cache lets each step update it in place.
        "decode": export(decode, *decode_arguments(model, length), donated="cache"),
        "forward": export(forward, ids),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--length", type=int, default=1024, help="tokens that the cache holds")
    options = parser.parse_args()

    model = Gpt2.load()
    if not 1 <= options.length <= len(model.weights["wpe.weight"]):
        parser.error(f"--length must be from 1 to {len(model.weights['wpe.weight'])}")

    options.folder.mkdir(parents=True, exist_ok=True)
    for name, program in export_functions(model, options.length).items():
        (options.folder / f"{name}.mlirbc").write_bytes(program)
    checkpoint = options.folder / "weights.safetensors"
    checkpoint.unlink(missing_ok=True)
    checkpoint.symlink_to(fetch("model.safetensors"))


if __name__ == "__main__":
    main()
