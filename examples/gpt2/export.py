"""Exports GPT-2 from JAX as StableHLO text, with its weights as constants.

python -m examples.gpt2.export forward forward.mlir    # 128 tokens in, all their logits out
python -m examples.gpt2.export decode decode.mlir      # one token in, with a cache of 128
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp

from examples.gpt2.model import Gpt2


def export_forward(model: Gpt2, length: int) -> str:
    ids = jax.ShapeDtypeStruct((1, length), jnp.int32)
    return jax.jit(model.forward).lower(ids).as_text()


def export_decode(model: Gpt2, length: int) -> str:
    token = jax.ShapeDtypeStruct((1,), jnp.int32)
    position = jax.ShapeDtypeStruct((), jnp.int32)
    cache = jax.ShapeDtypeStruct(model.cache_shape(1, length), jnp.float32)
    # Donating the cache lets each step update it in place.
    return jax.jit(model.decode, donate_argnames="cache").lower(token, position, cache).as_text()


EXPORTERS = {"forward": export_forward, "decode": export_decode}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("function", choices=EXPORTERS)
    parser.add_argument("output", type=Path)
    parser.add_argument("--length", type=int, default=128, help="tokens in the input or the cache")
    options = parser.parse_args()

    text = EXPORTERS[options.function](Gpt2.load(), options.length)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(text)


if __name__ == "__main__":
    main()
