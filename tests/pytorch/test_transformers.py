"""Hugging Face's models, unedited, at a tiny size and with random weights."""

import pytest
import torch
import transformers

from comparing import assert_close, check, compile_

SIZES = {
    "vocab_size": 99,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
}
DECODER = SIZES | {"num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
BOTH = {"vocab_size": 99, "d_model": 32, "pad_token_id": 0} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 4, "ffn_dim": 48}.items()
}
VISION = SIZES | {"image_size": 32, "patch_size": 8}


def text(batch, length):
    mask = torch.arange(length) < torch.arange(length, length - batch, -1).clamp(min=1)[:, None]
    return {"input_ids": torch.randint(3, 99, (batch, length)), "attention_mask": mask.long()}


def answer(batch, length):
    return {"decoder_input_ids": torch.randint(3, 99, (batch, max(length - 2, 1)))}


def image(batch, _):
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


def sound(batch, length):
    return {"input_values": torch.randn(batch, 40 * length + 200)}


def spectrum(batch, _):
    return {"input_features": torch.randn(batch, 8, 20)}


DYNAMIC = {
    "input_ids": ("batch", "length"),
    "attention_mask": ("batch", "length"),
    "decoder_input_ids": ("batch", "answer"),
    "pixel_values": ("batch",),
    "input_values": ("batch", "samples"),
    "input_features": ("batch",),
}

# The class, its configuration and its arguments.
MODELS = {
    "AlbertModel": (SIZES | {"embedding_size": 16}, text),
    "BartForConditionalGeneration": (BOTH, text, answer),
    "BeitModel": (VISION | {"use_relative_position_bias": True}, image),
    "BertForMaskedLM": (SIZES, text),
    "BloomForCausalLM": ({"vocab_size": 99, "hidden_size": 32, "n_layer": 1, "n_head": 4}, text),
    "CLIPModel": ({"text_config": SIZES, "vision_config": VISION}, text, image),
    "ConvNextModel": ({"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2}, image),
    "DebertaV2Model": (SIZES | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}, text),
    "Dinov2Model": (VISION | {"image_size": 48}, image),
    "DistilBertModel": ({"vocab_size": 99, "dim": 32, "n_layers": 1, "n_heads": 4}, text),
    "FalconForCausalLM": (SIZES, text),
    "GPT2LMHeadModel": ({"vocab_size": 99, "n_embd": 32, "n_layer": 1, "n_head": 4}, text),
    "GPTNeoXForCausalLM": (SIZES, text),
    "Gemma2ForCausalLM": (DECODER | {"sliding_window": 64, "num_hidden_layers": 2}, text),
    "LlamaForCausalLM": (DECODER, text),
    "MPNetModel": (SIZES, text),
    "MistralForCausalLM": (DECODER, text),
    "MobileNetV2Model": ({"depth_multiplier": 0.25, "image_size": 32}, image),
    "ModernBertModel": (SIZES | {"pad_token_id": 0, "reference_compile": False}, text),
    "OPTForCausalLM": (SIZES | {"ffn_dim": 48, "word_embed_proj_dim": 32}, text),
    "PhiForCausalLM": (SIZES, text),
    "Qwen3ForCausalLM": (DECODER, text),
    "ResNetForImageClassification": ({"hidden_sizes": [8, 16], "depths": [1, 1]}, image),
    "RobertaModel": (SIZES, text),
    "SegformerForSemanticSegmentation": ({"depths": [1] * 4, "sr_ratios": [2, 1, 1, 1]}, image),
    "SwinModel": (
        {"image_size": 32, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4},
        image,
    ),
    "T5ForConditionalGeneration": (
        {"vocab_size": 99, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4},
        text,
        answer,
    ),
    "ViTForImageClassification": (VISION, image),
    "Wav2Vec2ForCTC": (
        SIZES
        | {"conv_dim": [8, 8], "conv_stride": [5, 2], "conv_kernel": [10, 3]}
        | {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2},
        sound,
    ),
    "WhisperForConditionalGeneration": (
        BOTH | {"num_mel_bins": 8, "max_source_positions": 10},
        spectrum,
        answer,
    ),
}
SAMPLE = ["BertForMaskedLM", "LlamaForCausalLM", "ResNetForImageClassification"]


def build(name):
    class_ = getattr(transformers, name)
    model = class_(class_.config_class(**MODELS[name][0])).eval()
    with torch.no_grad():  # The initial biases are zeros, which would hide their loss.
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", MODELS if metafunc.config.getoption("all") else SAMPLE)


def test_model_with_dynamic_sizes(name):
    calls = [
        {key: x for make in MODELS[name][1:] for key, x in make(*sizes).items()}
        for sizes in [(2, 7), (1, 1), (1, 12), (3, 3), (2, 2)]
    ]
    dynamic = {key: DYNAMIC[key] for key in calls[0]}
    check(build(name), *calls, dynamic=dynamic, tolerance=1e-3)


def test_a_cache_goes_from_one_call_to_the_next():
    model, ids = build("GPT2LMHeadModel"), torch.randint(0, 99, (1, 8))
    with torch.no_grad():
        expected = model(ids).logits
        cache = model(ids[:, :3]).past_key_values

    step = compile_(
        model,
        ids[:, 3:4],
        kwargs={"past_key_values": cache},
        dynamic={"past_key_values": (None, None, "past")},
    )
    assert cache.get_seq_length() == 3
    for position in range(3, 8):
        result = step(ids[:, position : position + 1], past_key_values=cache)
        assert_close(result.logits, expected[:, position : position + 1])
        cache = result.past_key_values
    assert isinstance(cache, transformers.DynamicCache)
    with pytest.raises(ValueError, match="past_key_values"):
        step(ids[:, :1], past_key_values=None)
