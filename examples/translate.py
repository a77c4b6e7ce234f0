"""Translates English with T5 from PyTorch: a function for the first word, and one for the rest."""

import argparse
from typing import Any

import numpy as np
import torch
from transformers import AutoTokenizer, T5ForConditionalGeneration

import tegula

REPOSITORY = "google-t5/t5-small"
MOST_TOKENS = 128


def compile_translator(model: Any) -> tegula.Module:
    """Both functions call the same model, so the module has its weights once."""
    source, target = torch.zeros(1, 7, dtype=torch.long), torch.zeros(1, 3, dtype=torch.long)
    with torch.no_grad():
        past = model(input_ids=source, decoder_input_ids=target)

    first = {"input_ids": source, "decoder_input_ids": target[:, :1]}
    later = {
        "decoder_input_ids": target[:, :1],
        "encoder_outputs": (past.encoder_last_hidden_state,),
        "past_key_values": past.past_key_values,
    }
    return tegula.compile(
        {"first": (model, (), first), "later": (model, (), later)},
        dynamic={
            "input_ids": (None, "source"),
            "encoder_outputs": (None, "source"),
            "past_key_values.cross_attention_cache": (None, None, "source"),
            "past_key_values.self_attention_cache": (None, None, "target"),
        },
    )


def translate(translator: tegula.Module, source: Any, start: int, end: int) -> list[int]:
    """Takes the likeliest token each time."""
    tokens = [start]
    result = translator["first"](input_ids=source, decoder_input_ids=[tokens])
    encoded = result.encoder_last_hidden_state
    while True:
        tokens.append(int(np.argmax(result.logits)))
        if tokens[-1] == end or len(tokens) == MOST_TOKENS:
            return tokens
        result = translator["later"](
            decoder_input_ids=[tokens[-1:]],
            encoder_outputs=(encoded,),
            past_key_values=result.past_key_values,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="The roof of the old house is made of tiles.")
    parser.add_argument("--to", choices=["German", "French", "Romanian"], default="German")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
    model = T5ForConditionalGeneration.from_pretrained(REPOSITORY)
    translator = compile_translator(model)

    prompt = tokenizer(f"translate English to {options.to}: {options.text}", return_tensors="np")
    start, end = model.config.decoder_start_token_id, model.config.eos_token_id
    tokens = translate(translator, prompt.input_ids, start, end)
    print(tokenizer.decode(tokens, skip_special_tokens=True))


if __name__ == "__main__":
    main()
