"""Architectures of transformers generate their own tokens, past their windows and rings too."""

import re

import pytest
import torch

import tegula
from language_models import ARCHITECTURES, check_generation, prompts, tiny
from tegula._program import Example
from tegula._torch import export as export_model
from tegula.transformers import AutoModelForCausalLM
from tegula.transformers._checkpoint import Pretrained, finder
from tegula.transformers.export import export

# One with rings, one with experts, one with its own masks, and one with no attention interface.
_ALWAYS = {"gemma3_text", "qwen3_moe", "gpt2", "bloom"}

# The matrices of the two experts that a token has chosen, out of four.
GATHERED = re.compile(r"\(tensor<4x(\d+)x(\d+)xf32>, tensor<2xi64>\) -> \(tensor<2x\1x\2xf32>\)")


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


@pytest.mark.long
def test_passing_the_original_length_reads_the_text_again(tmp_path):
    model = tiny("phi3 longrope", tmp_path)
    compiled = AutoModelForCausalLM.from_pretrained(tmp_path, max_length=48)
    expected = model.generate(**prompts(12), max_new_tokens=12, use_cache=False)
    assert compiled.generate(**prompts(12), max_new_tokens=12).equal(expected)


def test_experts_in_plain_compile(tmp_path):
    model = tiny("mixtral", tmp_path, num_hidden_layers=1)
    ids = prompts(60)["input_ids"]
    module = tegula.compile(model, ids, kwargs={"use_cache": False})
    torch.testing.assert_close(torch.from_numpy(module(ids).logits), model(ids).logits)
    assert not any("forward" in vars(each) for each in model.modules())
    assert len(GATHERED.findall(export_model(model, Example([ids[:, :1]])).model)) >= 2


def test_attention_is_named_and_experts_are_gathered(tmp_path):
    tiny("mixtral", tmp_path, num_hidden_layers=1)
    checkpoint = Pretrained(tmp_path, finder(tmp_path, {}), tmp_path / "config.json", False)
    decode = export(checkpoint, "AutoModelForCausalLM", {}, print).programs["decode"].model
    [attention] = [line for line in decode.splitlines() if "tegula.attention" in line]
    assert "tensor<1x4x1x8xf32>, tensor<1x2x?x8xf32>, tensor<1x2x?x8xf32>" in attention
    matrices = [int(rows) * int(columns) for rows, columns in GATHERED.findall(decode)]
    assert sum(matrices) == 3 * 64 * 32


def test_a_branch_on_values_is_refused(tmp_path, monkeypatch):
    block = tiny("llama", tmp_path).model.layers[0].mlp
    monkeypatch.setattr(type(block), "forward", lambda _, x: x if x.sum() > 0 else -x)
    message = (
        r"branches on the values .*\n  in model.layers.0.mlp (?s:.*)test_language_architectures"
    )
    with pytest.raises(tegula.InputError, match=message):
        AutoModelForCausalLM.from_pretrained(tmp_path)


def test_a_model_with_other_state_is_refused(tmp_path):
    tiny("mamba", tmp_path)
    with pytest.raises(tegula.InputError, match="MambaForCausalLM keeps another state"):
        AutoModelForCausalLM.from_pretrained(tmp_path)
