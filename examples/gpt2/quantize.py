"""Quantizes GPT-2's weights, checks the cost in perplexity, and exports the decode step.

    python -m examples.gpt2.quantize int8 decode.mlir    # a scale for each output channel
    python -m examples.gpt2.quantize int4 decode.mlir    # a scale for each 32 weights

This is plain JAX: a matmul takes convert(integers) * broadcast(scales) in place of its weights. It
is the compiler that keeps the integers narrow in memory. Activations stay in f32.
"""

import argparse
import json
import math
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from tokenizers import Tokenizer

from examples.gpt2.export import export_decode
from examples.gpt2.model import Gpt2, fetch

EMBEDDING = "wte.weight"
PLACES = "wpe.weight"
WINDOW = 128
# Ordinary prose, of words that are one token each.
CALIBRATION_TEXT = """The river had risen in the night and by morning the lower fields were under \
water so we could not cross until Tuesday when a report from the city said that prices at the \
market would fall again because scientists have found a new way to grow food in winter"""


@dataclass(frozen=True)
class Format:
    dtype: Any
    group_size: int | None  # How many of an output's weights share a scale. None is all.
    perplexity_bound: float  # As a multiple of f32's.


FORMATS = {"int8": Format(jnp.int8, None, 1.05), "int4": Format(jnp.int4, 32, 1.25)}


@dataclass(frozen=True)
class QuantizedMatrix:
    integers: Array  # [output, group, weight]
    scales: Array  # [output, group, 1]

    @staticmethod
    def round(matrix: NDArray[Any], format: Format) -> "QuantizedMatrix":
        """Rounds a matrix of [output, input] to the nearest integers."""
        groups = matrix.reshape(len(matrix), -1, format.group_size or matrix.shape[1])
        limits = jnp.iinfo(format.dtype)

        # There is one more negative integer than positive, and the largest weight gets that one.
        largest = np.take_along_axis(groups, np.abs(groups).argmax(-1, keepdims=True), -1)
        scales = np.where(largest == 0, 1, largest / limits.min)
        integers = np.rint(groups / scales).clip(limits.min, limits.max).astype(np.int8)
        return QuantizedMatrix(jnp.asarray(integers.astype(format.dtype)), jnp.asarray(scales))

    def widen(self) -> Array:
        return (self.integers.astype(jnp.float32) * self.scales).reshape(len(self.scales), -1)

    def rows(self, indices: Array) -> Array:
        picked = self.integers[indices].astype(jnp.float32) * self.scales[indices]
        return picked.reshape(*indices.shape, -1)


@dataclass(frozen=True)
class QuantizedGpt2(Gpt2):
    matrices: dict[str, QuantizedMatrix]
    logit_correction: Array

    def embed(self, ids: Array, positions: Array) -> Array:
        places = jnp.asarray(self.weights[PLACES])
        return self.matrices[EMBEDDING].rows(ids) + places[positions]

    def logits(self, x: Array) -> Array:
        embedding = self.matrices[EMBEDDING].widen()
        return self.normalize("ln_f", x) @ embedding.T + self.logit_correction

    def linear(self, name: str, x: Array) -> Array:
        return x @ self.matrices[f"{name}.weight"].widen().T + self.weights[f"{name}.bias"]


class Headless(Gpt2):
    """Stops just short of the logits."""

    def logits(self, x: Array) -> Array:
        return self.normalize("ln_f", x)


def typical_last_state(model: Gpt2) -> Array:
    vocabulary = json.loads(fetch("vocab.json").read_bytes())
    ids = jnp.array([[vocabulary[f"Ġ{word}"] for word in CALIBRATION_TEXT.split()]])  # Ġ: a space.
    states = Headless(**vars(model)).forward(ids)
    return states[0, 1:].mean(axis=0)  # The first position is unlike any other.


def quantize_model(model: Gpt2, format: Format) -> QuantizedGpt2:
    matrices = {
        name: QuantizedMatrix.round(np.ascontiguousarray(weight.T), format)
        for name, weight in model.weights.items()
        if name.startswith("h.") and weight.ndim == 2
    }

    # What all tokens share would only use up range. Added to every position's embedding instead, it
    # gives the layers the same input, and moves all of a position's logits alike.
    shared = model.weights[EMBEDDING].mean(axis=0)
    embedding = model.weights[EMBEDDING] - shared
    matrices[EMBEDDING] = QuantizedMatrix.round(embedding, format)
    moved = replace(model, weights=model.weights | {PLACES: model.weights[PLACES] + shared})

    # A few features of the last state are huge for every token, and so magnify the embedding's
    # rounding errors that int4 would be useless. They hardly vary, so a bias can undo that.
    correction = (embedding - matrices[EMBEDDING].widen()) @ typical_last_state(model)
    return QuantizedGpt2(**vars(moved), matrices=matrices, logit_correction=correction)


def cut_windows(text: str, count: int) -> NDArray[np.int32]:
    """Returns `count` runs of tokens, spread evenly over the text."""
    tokenizer = Tokenizer.from_file(str(fetch("tokenizer.json"))).compile()
    ids = tokenizer.encode(" ".join(text.split())).ids
    if len(ids) < count * WINDOW:
        raise SystemExit(f"The text has {len(ids)} tokens, and {count * WINDOW} are needed.")
    starts = np.linspace(0, len(ids) - WINDOW, count, dtype=int)
    return np.array([ids[start : start + WINDOW] for start in starts], np.int32)


def perplexity(model: Gpt2, windows: NDArray[np.int32]) -> float:
    log_probabilities = jax.nn.log_softmax(model.forward(jnp.asarray(windows[:, :-1])))
    return math.exp(-jnp.take_along_axis(log_probabilities, windows[:, 1:, None], -1).mean())


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("format", choices=FORMATS)
    parser.add_argument("output", type=Path, nargs="?", help="without it, only check")
    parser.add_argument("--length", type=int, default=128, help="tokens in the cache")
    parser.add_argument("--text", type=Path, help="to check on; by default Python's own manual")
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens, to check on")
    options = parser.parse_args()
    if options.windows < 1 or options.length < 1:
        parser.error("--windows and --length must be positive")

    text = options.text.read_text() if options.text else " ".join(topics.values())
    windows = cut_windows(text, options.windows)
    model, format = Gpt2.load(), FORMATS[options.format]
    quantized = quantize_model(model, format)

    before, after = perplexity(model, windows), perplexity(quantized, windows)
    print(f"Perplexity on {windows.size} tokens: {before:.2f} in f32, {after:.2f} quantized")
    print(f"That is {after / before - 1:+.1%}, and the bound is {format.perplexity_bound - 1:+.0%}")
    if not after <= before * format.perplexity_bound:
        return 1

    if options.output:
        options.output.parent.mkdir(parents=True, exist_ok=True)
        options.output.write_text(export_decode(quantized, options.length))
    return 0


if __name__ == "__main__":
    sys.exit(main())
