"""Ranks sentences by how close they are in meaning to a question, with an ONNX model."""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer

import tegula

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUESTION = "What did the Romans cover their roofs with?"
SENTENCES = [
    "The central bank raised interest rates again.",
    "A tegula is a flat clay tile that kept the rain out of ancient houses.",
    "The new motorway runs from Lyon to Turin.",
    "Add the eggs one at a time, and beat well.",
]


def embed(model: tegula.Module, sentences: Sequence[str]) -> NDArray[Any]:
    """A unit vector for each sentence: the mean of its tokens' vectors."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.padding = Padding()  # To the longest.
    encodings = tokenizer.compile().encode_batch(sentences)

    mask = np.array([each.attention_mask for each in encodings])
    tokens = model(
        input_ids=[each.ids for each in encodings],
        attention_mask=mask,
        token_type_ids=[each.type_ids for each in encodings],
    )
    sums = (tokens * mask[..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    options = parser.parse_args()

    # The file leaves the batch and the length open, and so does the module.
    model = tegula.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    vectors = embed(model, [options.question, *options.sentences])

    print(options.question)
    closeness = vectors[1:] @ vectors[0]
    for index in np.argsort(-closeness):
        print(f"{closeness[index]:6.2f}  {options.sentences[index]}")


if __name__ == "__main__":
    main()
