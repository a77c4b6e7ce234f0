"""Checks the compiled GPT-2 against Hugging Face's own PyTorch model: logits, then greedy text."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tegula
from examples.gpt2.generate import PROMPT, generate
from examples.gpt2.model import REPOSITORY

TOLERANCE = 1e-3  # Absolute plus relative.
GREEDY_TOKENS = 30
TEXT = """A Roman roof was laid with two kinds of tile. The tegula was flat, with a raised edge on \
each side, and the imbrex was curved, to cover the joint between two of them. Rain ran down the \
channels that the flat tiles made, and the weight of the clay held everything in place without \
nails. Tile makers often stamped their work with the name of a workshop or of a legion, and so a \
broken piece found in a field can tell an archaeologist who built there, and when. Some tiles also \
carry the footprints of dogs, cats and children who walked across them while they were drying in \
the sun. When the buildings fell, later masons gathered the tiles and set them into the walls of \
churches, where many of them can still be seen today."""


def logits_match(module: Path, model: Any, tokenizer: Any) -> bool:
    ids = np.array([tokenizer.encode(TEXT)], np.int32)
    actual = tegula.load(module)["forward"](ids)
    expected = model(torch.tensor(ids, dtype=torch.long)).logits.numpy()

    error = np.abs(actual - expected)
    used = float((error / (TOLERANCE + TOLERANCE * np.abs(expected))).max())
    print(f"Logits of {ids.size} tokens: largest error {error.max():.1e}, {used:.1%} of the bound")
    return used <= 1


def tokens_match(module: Path, model: Any, tokenizer: Any) -> bool:
    prompt = tokenizer(PROMPT, return_tensors="pt")
    ids = prompt.input_ids[0].tolist()
    actual = list(generate(tegula.load(module), ids, GREEDY_TOKENS))
    expected = model.generate(
        **prompt, max_new_tokens=GREEDY_TOKENS, do_sample=False, pad_token_id=tokenizer.eos_token_id
    )[0, len(ids) :].tolist()

    print(f"Tegula:  {tokenizer.decode(actual)!r}\nPyTorch: {tokenizer.decode(expected)!r}")
    return bool(actual == expected)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", type=Path, help="with the functions of export.py")
    options = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(REPOSITORY)
    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    with torch.inference_mode():
        passed = [
            logits_match(options.module, model, tokenizer),
            tokens_match(options.module, model, tokenizer),
        ]

    print(f"{sum(passed)} passed, {len(passed) - sum(passed)} failed")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
