"""Continues a prompt with GPT-2's compiled decode step, through Tegula's C API."""

import argparse
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from examples.c_api import Session
from examples.gpt2.model import fetch

PROMPT = "Alan Turing theorized that computers would one day become"


def generate(session: Session, prompt: Sequence[int], count: int) -> Iterator[int]:
    """Yields `count` tokens, each the likeliest after those before it."""
    cache = np.zeros(session.argument_shapes[-1], np.float32)
    if not prompt or len(prompt) + count > cache.shape[-2]:
        raise SystemExit(f"Give a prompt that fits {cache.shape[-2]} tokens with its continuation.")

    tokens = list(prompt)
    for position in range(len(prompt) + count - 1):
        token = np.array([tokens[position]], np.int32)
        logits, cache = session.call(token, np.array(position, np.int32), cache)
        if position + 1 >= len(prompt):
            tokens.append(int(logits.argmax()))
            yield tokens[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", type=Path, help="the compiled `decode` export")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=60, help="how many to generate")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(fetch("tokenizer.json"))).compile()
    stream = tokenizer.decode_stream()
    prompt = tokenizer.encode(options.prompt).ids

    arrivals = []
    with Session(options.module) as session:
        print(options.prompt, end="", flush=True)
        for token in generate(session, prompt, options.tokens):
            arrivals.append(time.perf_counter())
            print(stream.step(token) or "", end="", flush=True)

    print()
    if len(arrivals) > 1:  # The first token also waits for the prompt to be read.
        print(f"\n{(len(arrivals) - 1) / (arrivals[-1] - arrivals[0]):.1f} tokens a second")


if __name__ == "__main__":
    main()
