"""Continues a prompt with GPT-2's compiled prefill and decode step, through Tegula's C API."""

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
    room = session.argument_shapes("decode")[-1][-2]
    if not prompt or len(prompt) + count > room:
        raise SystemExit(f"Give a prompt that fits {room} tokens with its continuation.")

    # The cache stays in the session's memory, where each step updates it in place.
    logits, cache = session.call(np.array([prompt], np.int32), function="prefill")
    end = len(prompt) + count
    for position in range(len(prompt), end):
        token = logits.argmax(axis=-1).astype(np.int32)
        yield int(token[0])
        if position + 1 < end:
            place = np.array(position, np.int32)
            logits, cache = session.call(token, place, cache, function="decode")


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
