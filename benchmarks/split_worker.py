"""One process of benchmarks/split_model.py: `FOLDER PROMPT ANSWER ROUNDS`.

It imports no more than a user's script would. Rank 0 prints tokens a second, and leaves the module,
the prompt and its logits in the folder.
"""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tegula.transformers import AutoModelForCausalLM


class Clock:
    """A streamer, which gets the prompt and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: Any) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def main(folder: Path, prompt: int, answer: int, rounds: int) -> None:
    model = AutoModelForCausalLM.from_pretrained(
        folder, tp_plan="auto", max_length=prompt + answer, threads=1
    )
    ids = torch.tensor(np.random.default_rng(1).integers(3, model.config.vocab_size, (1, prompt)))

    prefill, decoding = [], []
    for _ in range(rounds):
        model.reset_cache()
        clock, lengths = Clock(), {"min_new_tokens": answer, "max_new_tokens": answer}
        logits = model.generate(
            ids, streamer=clock, return_dict_in_generate=True, output_logits=True, **lengths
        ).logits[0]
        start, first, *_, last = clock.times
        prefill.append(prompt / (first - start))
        decoding.append((answer - 1) / (last - first))

    if model.module.rank == 0:
        model.module.save(folder / f"{model.tp_size}.tgm")
        np.save(folder / "ids.npy", ids.numpy())
        np.save(folder / f"python{model.tp_size}.npy", logits[:, None].numpy())
        rates = {"prefill": statistics.median(prefill), "decoding": statistics.median(decoding)}
        print(json.dumps(rates))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
