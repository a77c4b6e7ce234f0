"""Published language models generate transformers' own tokens: `make check-models`."""

import numpy as np
import pytest
import torch
import transformers

import tegula.transformers

QUESTIONS = ["The capital of France is", "Once upon a time, in a town by the sea, there"]


def check(auto_class, name, inputs, **options):
    """Gives the tokens."""
    model = getattr(transformers, auto_class).from_pretrained(name, dtype="float32")
    compiled = getattr(tegula.transformers, auto_class).from_pretrained(name)
    actual = compiled.generate(**inputs, **options)
    assert actual.tolist() == model.generate(**inputs, **options).tolist()
    return actual


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_causal(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    for texts in (QUESTIONS[:1], QUESTIONS):
        inputs = tokenizer(texts, padding=True, return_tensors="pt")
        check("AutoModelForCausalLM", name, inputs, max_new_tokens=24)


def test_quantized_on_vulkan():
    """Activations in bytes move logits by tenths, also between CPUs, so this has no near tie."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        name := "HuggingFaceTB/SmolLM2-135M-Instruct"
    )
    inputs = tokenizer("A, B, C, D, E, F, G,", return_tensors="pt")

    def generated_on(device):
        model = tegula.transformers.AutoModelForCausalLM.from_pretrained(
            name, quantize="int4", max_length=256, device=device
        )
        assert model.module.device.startswith(device)
        options = {"return_dict_in_generate": True, "output_logits": True}
        return model.generate(**inputs, max_new_tokens=14, **options)

    actual, expected = generated_on("vulkan"), generated_on("cpu")
    assert actual.sequences.tolist() == expected.sequences.tolist()
    torch.testing.assert_close(actual.logits, expected.logits, atol=2, rtol=0)


def test_t5():
    tokenizer = transformers.AutoTokenizer.from_pretrained(name := "google-t5/t5-small")
    inputs = tokenizer("translate English to German: The roof is red.", return_tensors="pt")
    for beams in (1, 3):
        tokens = check("AutoModelForSeq2SeqLM", name, inputs, num_beams=beams)
        assert "Dach" in tokenizer.decode(tokens[0])


@pytest.mark.parametrize(("seconds", "options"), [(3, {}), (35, {"return_timestamps": True})])
def test_whisper(seconds, options):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name := "openai/whisper-tiny")
    times = np.arange(seconds * 16000) / 16000
    inputs = extractor(
        np.sin(2000 * times) * np.sin(9 * times),
        sampling_rate=16000,
        truncation=False,
        return_attention_mask=True,
        return_tensors="pt",
    )
    check("AutoModelForSpeechSeq2Seq", name, inputs, max_new_tokens=16, **options)
