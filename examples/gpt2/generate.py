"""Continues a prompt with GPT-2's compiled prefill and decode step."""

import argparse
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import tegula
from examples.gpt2.model import fetch

PROMPT = "Alan Turing theorized that computers would one day become"


def generate(module: tegula.Module, prompt: Sequence[int], count: int) -> Iterator[int]:
    """Yields `count` tokens, each the likeliest after those before it."""
    room = module["decode"].arguments[-1].shape[-2]
    assert isinstance(room, int)
    if not prompt or len(prompt) + count > room:
        raise SystemExit(f"Give a prompt that fits {room} tokens with its continuation.")

    # The cache is donated, so each step updates it in place.
    logits, cache = module["prefill"]([prompt])
    end = len(prompt) + count
    for position in range(len(prompt), end):
        token = logits.argmax(axis=-1).astype(np.int32)
        yield int(token[0])
        if position + 1 < end:
            logits, cache = module["decode"](token, position, cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", type=Path, help="with the functions prefill and decode")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=60, help="how many to generate")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(fetch("tokenizer.json"))).compile()
    stream = tokenizer.decode_stream()
    prompt = tokenizer.encode(options.prompt).ids

    arrivals = []
    module = tegula.load(options.module)
    print(options.prompt, end="", flush=True)
    for token in generate(module, prompt, options.tokens):
        arrivals.append(time.perf_counter())
        print(stream.step(token) or "", end="", flush=True)

    print()
    if len(arrivals) > 1:  # The first token also waits for the prompt to be read.
        print(f"\n{(len(arrivals) - 1) / (arrivals[-1] - arrivals[0]):.1f} tokens a second")


if __name__ == "__main__":
    main()
