"""Checkpoints and GGUF files, the cache of modules, precisions, and the chat."""

import io
import json
import os
import signal
import time

import gguf
import numpy as np
import pytest
import tokenizers
import torch
import transformers

import tegula
from comparing import bits_a_weight
from harness import ROOT
from language_models import VOCABULARY, check_generation, prompts, tiny
from tegula import chat
from tegula.transformers import AutoModelForCausalLM
from tegula.transformers._compiling import run_apart
from tegula.transformers._model import CausalModel
from test_compat_surface import describe_function, flags_in

ONE_LAYER = {"num_hidden_layers": 1}


def as_llama_cpp_stores(name, weight, config):
    """The rows of a head that rotate together are neighbours."""
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    if (count := heads.get(name.split(".")[-2])) is None:
        return weight
    return weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def unfused_parameters(model):
    """By the names of transformers 4. Those of 5 hold all experts, and two matrices of each."""
    for name, parameter in model.named_parameters():
        prefix, _, last = name.rpartition(".")
        parts = {"gate_up_proj": ["w1", "w3"], "down_proj": ["w2"]}.get(last)
        if not parts:
            yield name, parameter
            continue
        for number, expert in enumerate(parameter):
            for part, rows in zip(parts, expert.chunk(len(parts)), strict=True):
                yield f"{prefix}.{number}.{part}.weight", rows


def write_gguf(model, path, block_type=gguf.GGMLQuantizationType.F32, extra=None):
    """Of a Llama or a Mixtral, which is left with the weights that the file has."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(
        getattr(config, "rope_theta", None) or config.rope_parameters["rope_theta"]
    )
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if config.model_type == "mixtral":
        writer.add_expert_count(config.num_local_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    tensors = {}
    for name, parameter in unfused_parameters(model):
        kind = block_type if parameter.ndim == 2 else gguf.GGMLQuantizationType.F32
        stored = gguf.quantize(as_llama_cpp_stores(name, parameter.numpy(), config).copy(), kind)
        parameter.copy_(torch.tensor(gguf.dequantize(gguf.quantize(parameter.numpy(), kind), kind)))
        if ".experts." in name:
            parts = name.split(".")
            name = f"layers.{parts[2]}.feed_forward.experts.{parts[-2]}.weight"
        tensors.setdefault((names.get_name(name, [".weight"]), kind), []).append(stored)
    for (name, kind), parts in tensors.items():
        writer.add_tensor(name, np.stack(parts) if parts[1:] else parts[0], raw_dtype=kind)
    for name, tensor in (extra or {}).items():
        writer.add_tensor(name, tensor)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def relative_error(compiled, model):
    """Of the logits of a prompt and of a step after it."""
    ids = prompts(24)["input_ids"]
    first = compiled(ids[:, :-1])
    last = compiled(ids[:, -1:], past_key_values=first.past_key_values)
    expected = model(ids).logits
    return float((torch.cat([first.logits, last.logits], 1) - expected).norm() / expected.norm())


def cache_types(compiled):
    return {str(result.dtype) for result in compiled.module["decode"].results[1:]}


def test_gguf_of_floats_with_experts_and_scaled_frequencies(tmp_path):
    model = tiny("mixtral", tmp_path, **ONE_LAYER)
    divisors = np.array([1, 2, 4, 8], np.float32)
    model.model.rotary_emb.inv_freq /= torch.tensor(divisors)
    write_gguf(model, tmp_path / "m.gguf", extra={"rope_freqs.weight": divisors})
    compiled = AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file="m.gguf")
    check_generation(compiled, model, **prompts(20))
    assert cache_types(compiled) == {"float32"}


def test_quantized_gguf(tmp_path):
    model = tiny("llama", tmp_path, hidden_size=64, head_dim=16, **ONE_LAYER)
    path = write_gguf(model, tmp_path / "m.gguf", gguf.GGMLQuantizationType.Q4_0)
    compiled = AutoModelForCausalLM.from_pretrained(path)
    assert relative_error(compiled, model) < 0.03
    assert cache_types(compiled) == {"float16"}


@pytest.mark.parametrize("is_gguf", [True, pytest.param(False, marks=pytest.mark.long)])
def test_quantized_experts_stay_narrow(tmp_path, is_gguf):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_local_experts": 8}
    model = tiny("mixtral", tmp_path, **sizes, **ONE_LAYER)
    if is_gguf:
        path = write_gguf(model, tmp_path / "m.gguf", gguf.GGMLQuantizationType.Q4_0)
        compiled = AutoModelForCausalLM.from_pretrained(path)
        assert relative_error(compiled, model) < 0.03
    else:
        compiled = AutoModelForCausalLM.from_pretrained(tmp_path, quantize="int4")
    assert bits_a_weight(compiled.module, model.num_parameters()) < 6


def test_damaged_gguf(tmp_path):
    model = tiny("llama", tmp_path, **ONE_LAYER)
    whole = write_gguf(model, tmp_path / "m.gguf").read_bytes()
    layers = whole.index(b"llama.block_count") + len("llama.block_count") + 4
    damaged = [
        *(whole[:size] for size in (0, 3, 10, 30, 200, 900, len(whole) // 2, len(whole) - 40)),
        b"GGML" + whole[4:],
        whole[:4] + b"\x09" + whole[5:],
        whole[:8] + b"\xff" * 8 + whole[16:],
        whole[:24] + b"\xff" * 8 + whole[32:],
        whole[:layers] + b"\xff\xff\xff\x7f" + whole[layers + 4 :],
        whole.replace(b"llama", b"llamb", 1),
        whole.replace(b"token_embd", b"token_embe"),
        whole.replace(b"attn_norm", b"attn_form"),
        whole.replace(b"embedding_length", b"embedding_lengtx"),
        whole.replace(b"layer_norm_rms_epsilon", b"layer_norm_rms_epsilox"),
    ]
    for content in damaged:
        (tmp_path / "bad.gguf").write_bytes(content)
        with pytest.raises(tegula.InputError, match=r"bad\.gguf"):
            AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file="bad.gguf")


def test_shards_of_bfloat16_are_compiled_once(tmp_path, monkeypatch):
    model, folder = tiny("llama", tmp_path, **ONE_LAYER), tmp_path / "shards"
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16()
    model.save_pretrained(folder, max_shard_size="10KB")
    check_generation(AutoModelForCausalLM.from_pretrained(folder), model.float(), **prompts(5))

    def refuse(*_):
        raise LookupError

    monkeypatch.setattr("tegula.transformers.export.export", refuse)
    check_generation(AutoModelForCausalLM.from_pretrained(folder), model, **prompts(6))
    with pytest.raises(LookupError):
        AutoModelForCausalLM.from_pretrained(folder, max_length=100)
    model.save_pretrained(folder, max_shard_size="10KB")
    with pytest.raises(LookupError):
        AutoModelForCausalLM.from_pretrained(folder)


def test_pickled_checkpoint_with_a_cache_of_int8(tmp_path):
    model = tiny("llama", tmp_path, **ONE_LAYER)
    model.config.save_pretrained(tmp_path / "pickled")
    torch.save(model.state_dict(), tmp_path / "pickled/pytorch_model.bin")
    compiled = AutoModelForCausalLM.from_pretrained(tmp_path / "pickled", cache_dtype="int8")
    assert 1e-4 < relative_error(compiled, model) < 0.02
    assert cache_types(compiled) == {"int8", "float32"}


def test_damaged_checkpoint(tmp_path):
    tiny("llama", tmp_path, **ONE_LAYER)
    config = json.loads((tmp_path / "config.json").read_text())
    for change, message in [
        (
            {"intermediate_size": 48},
            r"has the shape \(64, 32\), and the config asks for \(48, 32\)",
        ),
        ({"tie_word_embeddings": False}, "has no float tensor lm_head.weight"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config is not supported"),
        ({"model_type": "vit"}, "cannot build this AutoModelForCausalLM"),
    ]:
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(tegula.InputError, match=message):
            AutoModelForCausalLM.from_pretrained(tmp_path)

    (tmp_path / "config.json").write_text(json.dumps(config))
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(tegula.InputError, match=r"model\.safetensors: damaged"):
        AutoModelForCausalLM.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    "options",
    [{"max_length": 0}, {"cache_dtype": "int4"}, {"quantize": "q4"}, {"dtype": torch.float16}],
)
def test_bad_options(tmp_path, options):
    with pytest.raises(tegula.InputError, match=f"{next(iter(options))}: "):
        AutoModelForCausalLM.from_pretrained(tmp_path, **options)


def test_a_compile_that_is_killed():
    with pytest.raises(tegula.ResourceError, match="killed"):
        run_apart("title", lambda _: os.kill(os.getpid(), signal.SIGKILL))


def test_interrupting_a_compile_ends_its_process(tmp_path):
    def work(_):
        try:
            time.sleep(0.2)
            os.kill(os.getppid(), signal.SIGINT)
            time.sleep(60)
        except KeyboardInterrupt:
            (tmp_path / "ended").touch()

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_apart("title", work)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert (tmp_path / "ended").exists()


def test_chat(tmp_path, monkeypatch, capsys):
    model = tiny("llama", tmp_path, tie_word_embeddings=False, **ONE_LAYER)
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"w{n}": n for n in range(VOCABULARY)})
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    template = "{% for turn in messages %}w3 {{ turn.content }} {% endfor %}w3"
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template)
    tokenizer.save_pretrained(tmp_path)

    def answer(text):
        ids = torch.tensor([tokenizer.encode(text)])
        tokens = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=3)
        return tokenizer.decode(tokens[0, -3:])

    # The third turn has room only without the first.
    first = answer("w3 w7 w8 w3")
    second = answer(f"w3 w7 w8 w3 {first} w3 w9 w3")
    third = answer(f"w3 w9 w3 {second} w3 w10 w3")
    monkeypatch.setattr("sys.stdin", io.StringIO("w7 w8\n\nw9\nw10\n"))
    flags = ["--max-new-tokens=3", "--max-length=16", f"--save={tmp_path / 'saved'}"]
    assert chat.main([str(tmp_path), *flags]) == 0
    assert capsys.readouterr().out.splitlines() == [first, second, third]

    compiled = AutoModelForCausalLM.from_pretrained(tmp_path / "saved")
    pipeline = transformers.pipeline("text-generation", compiled, tokenizer=tokenizer)
    options = {"max_new_tokens": 3, "do_sample": False, "return_full_text": False}
    assert pipeline("w3 w7 w8 w3", **options)[0]["generated_text"].strip() == first

    assert chat.main([str(tmp_path / "saved"), "--prompt", "w5 " * 20]) == 2
    assert "max_length of 16" in capsys.readouterr().err


def test_surface_is_as_recorded():
    """As tests/python/test_compat_surface.py, for the part that needs PyTorch."""
    functions = {
        f"{name}.from_pretrained": getattr(tegula.transformers, name).from_pretrained
        for name in tegula.transformers.__all__
    }
    functions |= {f"model.{n}": getattr(CausalModel, n) for n in ("save_pretrained", "reset_cache")}
    described = [line for pair in functions.items() for line in describe_function(*pair)]
    described += [f"chat {flag}" for flag in flags_in(chat._parser().format_help())]

    lines = (ROOT / "tests/compat/surface.txt").read_text().splitlines()
    recorded = {line for line in lines if line.startswith("transformers ")}
    assert recorded == {f"transformers {line}" for line in described}
