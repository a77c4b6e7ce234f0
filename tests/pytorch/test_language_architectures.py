"""Architectures of transformers generate their own tokens, past their windows and rings too."""

import pytest
import torch

import tegula
from language_models import ARCHITECTURES, check_generation, prompts, tiny
from tegula.transformers import AutoModelForCausalLM

# One with rings, one with experts, one with its own masks, and one with no attention interface.
_ALWAYS = {"gemma3_text", "qwen3_moe", "gpt2", "bloom"}


@pytest.mark.parametrize(
    "name",
    [
        name if name in _ALWAYS else pytest.param(name, marks=pytest.mark.long)
        for name in ARCHITECTURES
    ],
)
def test_architecture(name, tmp_path):
    model = tiny(name, tmp_path)
    compiled = AutoModelForCausalLM.from_pretrained(tmp_path, max_length=48, chunk_length=8)

    # The lengths rise, since transformers keeps the frequencies of the longest text so far.
    check_generation(compiled, model, **prompts(1))
    check_generation(compiled, model, **prompts(19), max_new_tokens=16)
    ids = prompts(36)["input_ids"]
    torch.testing.assert_close(compiled(ids).logits, model(ids).logits, atol=2e-4, rtol=1e-3)
    check_generation(compiled, model, **prompts(37, 2, 11))


def test_experts_in_plain_compile(tmp_path):
    model = tiny("mixtral", tmp_path, num_hidden_layers=1)
    ids = prompts(23)["input_ids"]
    module = tegula.compile(model, ids, kwargs={"use_cache": False})
    torch.testing.assert_close(torch.from_numpy(module(ids).logits), model(ids).logits)
    assert "forward" not in vars(model.model.layers[0].block_sparse_moe)


def test_a_model_with_other_state_is_refused(tmp_path):
    tiny("mamba", tmp_path)
    with pytest.raises(tegula.InputError, match="MambaForCausalLM keeps another state"):
        AutoModelForCausalLM.from_pretrained(tmp_path)
