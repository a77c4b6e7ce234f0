"""Language models on GPUs: CUDA under the emulated driver, and Vulkan on any device there is."""

import ctypes
import gc
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import tegula
from language_models import check_generation, prompts, seeded, tiny
from tegula.transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSpeechSeq2Seq,
)
from tegula.transformers._compiling import run_apart
from test_language_encoders import CONFIGS, TOKENS, tiny_whisper

EMULATOR = Path(__file__).resolve().parents[2] / "build/cuda-emulator/libcuda.so.1"

# SmolLM2's architecture, just so wide that its matrices are quantized in groups.
REDUCED = {
    "hidden_size": 96,
    "intermediate_size": 128,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "vocab_size": 1024,
}
# What a logit may move by where some activations round to another byte. Logits are of about 1.
ROUNDING = 0.06


def with_drivers(work, **settings):
    """In a fork, so that no driver stays in this process. `settings` are the emulator's."""

    def in_fork(_):
        os.environ.update({f"TEGULA_EMULATOR_{k.upper()}": str(v) for k, v in settings.items()})
        ctypes.CDLL(EMULATOR)
        work()
        gc.collect()

    run_apart("", in_fork)


@pytest.fixture(scope="module")
def reduced(tmp_path_factory):
    """Its folder, and the model for a CPU, which rounds alike on every host."""
    folder = tmp_path_factory.mktemp("reduced")
    tiny("llama", folder, **REDUCED)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEGULA_CACHE_DIR", str(folder / "cache"))
        options = {"quantize": "int4", "max_length": 48, "target": "x86-64-v2"}
        return folder, AutoModelForCausalLM.from_pretrained(folder, **options)


def generated(model, inputs, count=8):
    options = {"return_dict_in_generate": True, "output_logits": True}
    return model.generate(**inputs, max_new_tokens=count, **options)


def without_ties(model, length):
    """A prompt after which each token leads by more than rounding can change."""
    for _ in range(1000):
        ids = torch.randint(3, REDUCED["vocab_size"], (1, length))
        best = torch.cat(generated(model, {"input_ids": ids}).logits).topk(2).values
        if (best[:, 0] - best[:, 1]).min() > 2 * ROUNDING:
            return ids
    raise AssertionError("each prompt leads to a tie")


@pytest.mark.parametrize("device", ["cuda", "vulkan:0"])
def test_a_quantized_model_generates_the_tokens_of_a_cpu(reduced, tmp_path, device):
    folder, on_cpu = reduced
    long, short = without_ties(on_cpu, 11), without_ties(on_cpu, 4)
    batch = torch.cat([long, torch.nn.functional.pad(short, (7, 0))])
    cases = [{"input_ids": ids, "attention_mask": (ids != 0).long()} for ids in (long, batch)]
    expected = [generated(on_cpu, inputs) for inputs in cases]

    def work():
        options = {"quantize": "int4", "max_length": 48, "device": device}
        AutoModelForCausalLM.from_pretrained(folder, **options).save_pretrained(tmp_path)
        model = AutoModelForCausalLM.from_pretrained(tmp_path, **options)
        assert model.module.device == device.partition(":")[0] + ":0"
        for inputs, wanted in zip(cases, expected, strict=True):
            actual = generated(model, inputs)
            assert actual.sequences.tolist() == wanted.sequences.tolist()
            torch.testing.assert_close(actual.logits, wanted.logits, atol=ROUNDING, rtol=0)

        schedules = " ".join(model.module.inspect()["variants"][0]["schedules"])
        assert re.search(r"softmax walk=teams \S+ queries=3 .*?key_parts=64x", schedules)

        assert "decode_batch" in model.module.functions
        assert "decode_batch" not in on_cpu.module.functions

        weights = [each.module.inspect()["functions"][0] for each in (model, on_cpu)]
        assert weights[0]["weight_and_state_bytes"] <= 1.05 * weights[1]["weight_and_state_bytes"]

        stray = np.array([[5, 1024]]), np.array([[0, 1]]), np.ones((1, 2), bool), np.array([1])
        with pytest.raises(tegula.InputError, match="index 1024 is out of range"):
            model.module["prefill"](*stray, *model(**prompts(2)).past_key_values.history._arrays)

        cache = model(**prompts(3)).past_key_values
        arrays = list(cache.history._arrays)
        model(torch.ones(1, 1, dtype=torch.int64), past_key_values=cache)
        assert all(isinstance(array, tegula.DeviceArray) for array in arrays)
        assert all(new is old for new, old in zip(cache.history._arrays, arrays, strict=True))

    with_drivers(work)
    if device == "cuda":
        check_one_graph_serves_all_positions(tmp_path)


def check_one_graph_serves_all_positions(saved):
    def counts_for(lengths, tokens):
        def work():
            model = AutoModelForCausalLM.from_pretrained(saved, device="cuda")
            generated(model, prompts(*lengths), tokens)

        with_drivers(work, report=saved / "report.json")
        return json.loads((saved / "report.json").read_text())

    for lengths in [(3,), (3, 2)]:
        few, many = counts_for(lengths, 6), counts_for(lengths, 36)
        more = {name: many[name] - few[name] for name in few if name != "kernels"}
        assert (more["graph_instantiations"], more["launches"]) == (0, 0)
        assert more["graph_launches"] == 30
        # Attention is a kernel for the parts of the keys, and one that merges them.
        stepping = [name for name, n in many["kernels"].items() if n != few["kernels"].get(name)]
        assert sum(name.startswith("attention") for name in stepping) == 2
        # Only the logits come back, and for a batch the verdict on its tokens.
        verdicts = 8 if len(lengths) > 1 else 0
        assert more["bytes_to_host"] == 30 * (len(lengths) * 4 * REDUCED["vocab_size"] + verdicts)
        assert more["bytes_to_device"] < 30 * 200


def test_beams_and_copies_of_a_cache_with_a_ring(tmp_path):
    model = tiny("gemma3_text", tmp_path)

    def work():
        options = {"max_length": 24, "chunk_length": 4, "device": "cuda"}
        compiled = AutoModelForCausalLM.from_pretrained(tmp_path, **options)
        check_generation(compiled, model, **prompts(9, 4), num_beams=2)

        inputs = prompts(5, 5)
        cache = compiled(inputs["input_ids"][:, :4]).past_key_values
        cache.batch_select_indices(torch.tensor([1]))
        logits = compiled(inputs["input_ids"][1:, 4:], past_key_values=cache).logits
        torch.testing.assert_close(logits, model(**inputs).logits[1:, 4:], atol=2e-4, rtol=1e-3)

    with_drivers(work)


@pytest.mark.long
@pytest.mark.parametrize("device", ["cuda", "vulkan"])
def test_models_with_an_encoder(tmp_path, device):
    config = transformers.AutoConfig.for_model("t5", **CONFIGS["t5"], **TOKENS, eos_token_id=2)
    t5, whisper = seeded(config, "AutoModelForSeq2SeqLM"), tiny_whisper(tmp_path / "whisper")
    t5.save_pretrained(tmp_path / "t5")

    def work():
        compiled = AutoModelForSeq2SeqLM.from_pretrained(
            tmp_path / "t5", max_length=24, device=device
        )
        check_generation(compiled, t5, **prompts(9))
        check_generation(compiled, t5, **prompts(7, 12), num_beams=3)
        compiled = AutoModelForSpeechSeq2Seq.from_pretrained(tmp_path / "whisper", device=device)
        check_generation(compiled, whisper, input_features=torch.randn(2, 8, 20))

    with_drivers(work)


def test_a_wrong_device_is_refused_before_any_work(tmp_path):
    with pytest.raises(tegula.InputError, match="device: expected cpu, cuda or vulkan"):
        AutoModelForCausalLM.from_pretrained(tmp_path, device="gpu")
