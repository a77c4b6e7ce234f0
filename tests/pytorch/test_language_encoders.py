"""Models with an encoder generate what transformers' do."""

import pytest
import torch
import transformers

import tegula
from language_models import VOCABULARY, check_generation, prompts, seeded
from tegula.transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSpeechSeq2Seq,
)

TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "decoder_start_token_id": 1}
_BART_SIZES = {"d_model": 32} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 2, "attention_heads": 2, "ffn_dim": 32}.items()
}
CONFIGS = {
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2},
    "bart": _BART_SIZES | {"max_position_embeddings": 40},
    "marian": _BART_SIZES | {"max_position_embeddings": 40},
}


@pytest.mark.parametrize(
    "name", ["t5", *(pytest.param(name, marks=pytest.mark.long) for name in ("bart", "marian"))]
)
def test_text(name, tmp_path):
    config = transformers.AutoConfig.for_model(name, **CONFIGS[name], **TOKENS, eos_token_id=2)
    seeded(config, "AutoModelForSeq2SeqLM").save_pretrained(tmp_path)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path)  # Marian's lacks a table.
    AutoModelForSeq2SeqLM.from_pretrained(tmp_path, max_length=40).save_pretrained(
        tmp_path / "saved"
    )
    compiled = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "saved")

    for lengths in [(1,), (9,), (10,), (30, 4)]:
        check_generation(compiled, model, **prompts(*lengths), repetition_penalty=3.0)
    check_generation(compiled, model, **prompts(7, 12), num_beams=3)
    inputs = prompts(8, 5) | {"labels": prompts(6, 6)["input_ids"]}
    for field in ("logits", "loss"):
        torch.testing.assert_close(
            compiled(**inputs)[field], model(**inputs)[field], atol=1e-4, rtol=0
        )

    with pytest.raises(tegula.InputError, match="41 tokens do not fit"):
        compiled.generate(**prompts(41))
    with pytest.raises(tegula.InputError, match="load it with AutoModelForSeq2SeqLM"):
        AutoModelForCausalLM.from_pretrained(tmp_path / "saved")


@pytest.mark.long
def test_a_t5_whose_head_is_not_its_embedding(tmp_path):
    settings = CONFIGS["t5"] | TOKENS | {"num_layers": 1, "tie_word_embeddings": False}
    model = seeded(transformers.T5Config(**settings), "AutoModelForSeq2SeqLM")
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 6, False)
    model.save_pretrained(tmp_path)
    check_generation(AutoModelForSeq2SeqLM.from_pretrained(tmp_path), model, **prompts(5))


def tiny_whisper(folder):
    """Also saves it."""
    sizes = {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 24}
    tokens = TOKENS | {"bos_token_id": 1, "eos_token_id": 2, "begin_suppress_tokens": [2]}
    model = seeded(
        transformers.WhisperConfig(**_BART_SIZES, **sizes, **tokens), "AutoModelForSpeechSeq2Seq"
    )
    model.save_pretrained(folder)
    return model


def test_speech(tmp_path):
    model = tiny_whisper(tmp_path)
    compiled = AutoModelForSpeechSeq2Seq.from_pretrained(tmp_path)
    assert compiled.max_length == 24

    for batch in (1, 2):
        check_generation(compiled, model, input_features=torch.randn(batch, 8, 20))
    features = torch.randn(2, 8, 20)
    assert compiled.generate(features, num_beams=2).equal(model.generate(features, num_beams=2))
    with pytest.raises(tegula.InputError, match="input_features"):
        compiled.get_encoder()(input_features=torch.randn(1, 8, 19))
