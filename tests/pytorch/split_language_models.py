"""What each process runs for test_language_processes.py: `FOLDER CASE...`.

Rank 0 writes each model's checkpoint. All then load it, and compare it with transformers' model.
"""

import contextlib
import io
import sys
from pathlib import Path

import gguf
import pytest
import torch
import transformers
from mpi4py import MPI

import tegula
from comparing import bits_a_weight
from language_models import VOCABULARY, check_generation, prompts, seeded, tiny
from tegula._cache import cache_folder
from tegula.transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSpeechSeq2Seq,
)
from test_language_encoders import CONFIGS, TOKENS
from test_language_loading import ONE_LAYER, relative_error, write_gguf

WORLD = MPI.COMM_WORLD
RANK, COUNT = WORLD.rank, WORLD.size
WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, **ONE_LAYER}


def own(folder):
    """Where this process may write a checkpoint. Only rank 0's is loaded."""
    return folder if RANK == 0 else folder.with_name(f"{folder.name}-{RANK}")


def split(source, auto_class=AutoModelForCausalLM, **options):
    WORLD.barrier()
    options = {"tp_plan": "auto", "max_length": 48, "chunk_length": 8, "threads": 1} | options
    return auto_class.from_pretrained(source, **options)


def check(compiled, model):
    check_generation(compiled, model, **prompts(1))
    check_generation(compiled, model, **prompts(19), max_new_tokens=12)
    ids = torch.arange(model.config.vocab_size)[None, -36:].flip(1)
    torch.testing.assert_close(compiled(ids).logits, model(ids).logits, atol=2e-4, rtol=1e-3)
    check_generation(compiled, model, **prompts(37, 2, 11))


def cached_heads(compiled):
    return compiled.module["decode"].arguments[-1].shape[1]


def bits_held(compiled, model):
    """For each weight of this process's share."""
    return bits_a_weight(compiled.module, model.num_parameters() / COUNT)


def architecture(folder, name):
    model = tiny(name, own(folder))
    check(split(folder), model)


def llama(folder):
    model = tiny("llama", own(folder), attention_bias=True, mlp_bias=True)
    compiled = split(folder)
    assert (compiled.tp_size, compiled.module.rank, cached_heads(compiled)) == (COUNT, RANK, 1)
    check(compiled, model)
    check_generation(compiled, model, **prompts(7, 12), num_beams=3)
    sampling(compiled, model)
    deciding(compiled, model)

    compiled.save_pretrained(folder / "saved")
    WORLD.barrier()
    if RANK == 0:
        (folder / "model.safetensors").unlink()
    WORLD.barrier()
    check_generation(AutoModelForCausalLM.from_pretrained(folder / "saved"), model, **prompts(5))


def sampling(compiled, model):
    """All get what one process would with rank 0's seed, and keep their own."""
    for beams in (1, 2):
        options = prompts(5, 3) | {"do_sample": True, "max_new_tokens": 12, "num_beams": beams}
        torch.manual_seed(0)
        expected = model.generate(**options)
        state = torch.manual_seed(RANK).get_state()
        assert compiled.generate(**options).equal(expected)
        assert torch.get_rng_state().equal(state) == (RANK > 0)


def deciding(compiled, model):
    def stops(ids, *_, **__):
        return torch.tensor([ids.shape[1] >= 6 + RANK])

    assert compiled.generate(**prompts(4), stopping_criteria=[stops]).shape == (1, 6)

    class Digits:
        def decode(self, tokens, **_):
            return "".join(f"{token} " for token in tokens)

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        streamer = transformers.TextStreamer(Digits())
        [tokens] = compiled.generate(**prompts(4), max_new_tokens=3, streamer=streamer).tolist()
    assert printed.getvalue().split() == (list(map(str, tokens)) if RANK == 0 else [])

    if RANK == 1:
        compiled.reset_cache()
    check_generation(compiled, model, **prompts(4))
    with pytest.raises(tegula.InputError, match="rank 1 has other inputs than rank 0"):
        compiled(torch.tensor([[3, 4 + RANK]]))


def gpt2(folder):
    """It has no plan, packs its heads' matrices into one, and has a token over."""
    model = tiny("gpt2", own(folder), vocab_size=VOCABULARY + 1, **ONE_LAYER)
    compiled = split(folder)
    assert cached_heads(compiled) == 4 // COUNT
    check(compiled, model)


def odd_heads(folder):
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3, "intermediate_size": 63}
    model = tiny("llama", own(folder), **heads, hidden_size=72, **ONE_LAYER)
    compiled = split(folder)
    assert cached_heads(compiled) == (1 if COUNT == 3 else 3)
    check(compiled, model)


def perverse_plan(folder):
    plan = {
        "model.layers.*.self_attn.q_proj": "rowwise",
        "layers.*.self_attn.k_proj": "replicate",
        "layers.1.self_attn.o_proj": "colwise",
        "layers.*.mlp.up_proj": "rowwise_rep",
        "layers.0.mlp.down_proj": "colwise",
        "embed_tokens": "embedding_colwise",
        "lm_head": "rowwise",
    }
    model = tiny("llama", own(folder), attention_bias=True, mlp_bias=True)
    check(split(folder, tp_plan=plan), model)


def pickles_of_bfloat16(folder):
    model = tiny("phi3", own(folder), **WIDE)
    (own(folder) / "model.safetensors").unlink()
    for parameter in model.parameters():
        parameter.copy_(parameter.bfloat16())
    weights = {name: each.bfloat16() for name, each in model.state_dict().items()}
    torch.save(weights, own(folder) / "pytorch_model.bin")
    compiled = split(folder)
    check(compiled, model)
    assert bits_held(compiled, model) < 24


def quantized(folder):
    """Phi-3's packed matrices are cut when they are loaded, and the others when they are read."""
    model = tiny("phi3", own(folder), **WIDE, vocab_size=4097, tie_word_embeddings=True)
    for quantize, bits, error in (("int8", 9, 0.05), ("int4", 7, 0.3)):
        compiled = split(folder, quantize=quantize, cache_dtype="int8")
        assert 1e-4 < relative_error(compiled, model) < error
        assert bits / 2 < bits_held(compiled, model) < bits


def quantized_experts(folder):
    model = tiny("mixtral", own(folder), **WIDE)
    compiled = split(folder, quantize="int8", allow_bf16=True)
    assert 1e-4 < relative_error(compiled, model) < 0.2
    assert 7 < bits_held(compiled, model) < 10


def whisper(folder):
    sizes = {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 24}
    tokens = TOKENS | {"bos_token_id": 1, "eos_token_id": 2, "begin_suppress_tokens": None}
    settings = CONFIGS["bart"] | sizes | tokens
    model = seeded(transformers.WhisperConfig(**settings), "AutoModelForSpeechSeq2Seq")
    model.save_pretrained(own(folder))
    compiled = split(folder, AutoModelForSpeechSeq2Seq)
    assert cached_heads(compiled) == 1
    inputs = {"input_features": torch.randn(2, 8, 20), "labels": prompts(6, 6)["input_ids"]}
    torch.testing.assert_close(compiled(**inputs).logits, model(**inputs).logits, atol=2e-4, rtol=0)


def blocks(folder):
    for name in ("llama", "mixtral"):
        model = tiny(name, own(folder), **WIDE)
        write_gguf(model, own(folder) / f"{name}.gguf", gguf.GGMLQuantizationType.Q4_0)
        compiled = split(folder / f"{name}.gguf")
        assert relative_error(compiled, model) < 0.03
        assert 4 < bits_held(compiled, model) < 7


def t5(folder):
    settings = CONFIGS["t5"] | TOKENS | {"num_heads": 4, "eos_token_id": 2}
    model = seeded(transformers.T5Config(**settings), "AutoModelForSeq2SeqLM")
    model.save_pretrained(own(folder))
    compiled = split(folder, AutoModelForSeq2SeqLM)
    assert cached_heads(compiled) == 4 // COUNT
    check_generation(compiled, model, **prompts(30, 4), repetition_penalty=3.0)
    check_generation(compiled, model, **prompts(7, 12), num_beams=3)


def halves(folder):
    """Two copies of the model, which read different prompts."""
    model, half = tiny("opt", own(folder), **ONE_LAYER), WORLD.Split(RANK % 2)
    compiled = split(folder, communicator=half)
    assert compiled.tp_size == half.size
    check_generation(compiled, model, **prompts(5 + RANK % 2))


def damaged_cache(folder):
    model = tiny("llama", own(folder), **ONE_LAYER)
    split(folder)
    entry = max(cache_folder().glob("*.tgm"), key=lambda path: path.stat().st_mtime_ns)
    for content, communicator in ((b"junk", None), (entry.read_bytes()[:-99], WORLD)):
        WORLD.barrier()
        if RANK == 0:
            entry.unlink()
            entry.write_bytes(content)
        check_generation(split(folder, communicator=communicator), model, **prompts(3))


if __name__ == "__main__":
    torch.set_num_threads(1)
    for case in sys.argv[2:]:
        place = Path(sys.argv[1], case.replace(" ", "-"))
        if case.startswith("all "):
            architecture(place, case.removeprefix("all "))
        else:
            globals()[case](place)
        if RANK == 0:
            print(f"passed {case}", flush=True)
