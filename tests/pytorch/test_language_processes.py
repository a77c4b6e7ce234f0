"""Language models that are split among processes. split_language_models.py has what those run."""

import re
import sys
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers

import processes
import tegula
from language_models import ARCHITECTURES, VOCABULARY, tiny
from tegula.transformers import AutoModelForCausalLM
from tegula.transformers._checkpoint import Pretrained, finder
from tegula.transformers.export import export

ONE_LAYER = {"num_hidden_layers": 1}
SHOWING_PROGRESS = {"HF_HUB_DISABLE_PROGRESS_BARS": "0"}


def run_cases(count, folder, cases):
    script = Path(__file__).with_name("split_language_models.py")
    process = processes.run_python(count, script, folder, *cases, env=SHOWING_PROGRESS, timeout=900)
    assert process.stdout.splitlines() == [f"passed {case}" for case in cases]
    return process


def test_two_processes_compile_once(tmp_path):
    process = run_cases(2, tmp_path, ["llama", "gpt2"])
    assert set(re.findall(r"Compiling (\w+): tracing", process.stderr)) == {"llama", "gpt2"}
    assert len(re.findall(r"Compiling \w+ \[", process.stderr)) == 2


@pytest.mark.long
@pytest.mark.parametrize(
    ("count", "cases"),
    [
        (2, ["odd_heads", "perverse_plan", "t5", "whisper", "damaged_cache"]),
        (2, ["pickles_of_bfloat16", "quantized", "quantized_experts", "blocks"]),
        (2, [f"all {name}" for name in ARCHITECTURES]),
        (3, ["odd_heads", "all gpt2", "all qwen3_moe"]),
        (4, ["llama", "gpt2", "halves", "t5", "all gemma2", "all deepseek_v3"]),
    ],
)
def test_cases(tmp_path, count, cases):
    run_cases(count, tmp_path, cases)


def decoding_step(folder, plan="auto", count=2):
    checkpoint = Pretrained(folder, finder(folder, {}), folder / "config.json", False)
    options = {"tp_plan": plan, "tp_size": count}
    return export(checkpoint, "AutoModelForCausalLM", options, print).programs["decode"].model


@pytest.mark.parametrize(
    "name",
    ["opt", *(pytest.param(n, marks=pytest.mark.long) for n in ("phi3", "gpt2", "qwen3_moe"))],
)
def test_a_layer_has_two_sums_and_half_of_the_heads(name, tmp_path):
    """The embedding has another sum, and the logits are gathered."""
    tiny(name, tmp_path, word_embed_proj_dim=32, **ONE_LAYER)
    text = decoding_step(tmp_path)
    assert text.count("stablehlo.all_reduce") == 3
    [gather] = [line for line in text.splitlines() if "stablehlo.all_gather" in line]
    assert f"(tensor<1x1x{VOCABULARY // 2}xf32>) ->" in gather
    [attention] = [line for line in text.splitlines() if "tegula.attention" in line]
    assert "(tensor<1x2x1x8xf32>, " in attention


@pytest.mark.long
def test_an_empty_plan_cuts_nothing(tmp_path):
    tiny("llama", tmp_path, **ONE_LAYER)
    assert not re.search(r"all_reduce|all_gather|mhlo\.sharding", decoding_step(tmp_path, {}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tp_plan": "colwise"}, 'tp_plan: expected "auto" or a dict'),
        ({"tp_plan": {"lm_head": 1}}, 'tp_plan: expected "auto" or a dict'),
        ({"tp_size": 0}, "tp_size: expected a whole number"),
        ({"tp_plan": {"lm_head": "sideways"}}, "lm_head has the unknown style 'sideways'"),
        ({"tp_plan": {"layers.*.mlp.in": "colwise"}}, r"mlp\.in matches no layer"),
        ({"distributed_config": {"pp_size": 2}}, "pp_size is not supported"),
        ({"distributed_config": {}, "tp_size": 2}, "not both"),
    ],
)
def test_bad_options(tmp_path, options, message):
    tiny("llama", tmp_path, **ONE_LAYER)
    with pytest.raises(tegula.InputError, match=message):
        AutoModelForCausalLM.from_pretrained(tmp_path, **options)


def test_a_size_that_is_not_the_launchers(tmp_path, monkeypatch):
    monkeypatch.setenv("PMI_RANK", "0")
    monkeypatch.setenv("PMI_SIZE", "3")
    with pytest.raises(tegula.InputError, match="tp_size is 2, but the number of processes is 3"):
        AutoModelForCausalLM.from_pretrained(tmp_path, tp_size=2)


@pytest.mark.long
def test_one_process_saves_what_two_chat_with(tmp_path):
    model = tiny("llama", tmp_path, tie_word_embeddings=False, **ONE_LAYER)
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"w{n}": n for n in range(VOCABULARY)})
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    template = "{% for turn in messages %}w3 {{ turn.content }} {% endfor %}w3"
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template)
    tokenizer.save_pretrained(tmp_path)
    AutoModelForCausalLM.from_pretrained(tmp_path, tp_size=2).save_pretrained(tmp_path / "saved")

    def answer(text):
        ids = torch.tensor([tokenizer.encode(text)])
        tokens = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=3)
        return tokenizer.decode(tokens[0, -3:])

    first = answer("w3 w7 w8 w3")
    second = answer(f"w3 w7 w8 w3 {first} w3 w9 w3")
    (tmp_path / "turns").write_text("w7 w8\n\nw9\n")
    chat = [sys.executable, "-m", "tegula.chat", "--max-new-tokens=3", "--threads=1"]
    for source in ([tmp_path / "saved"], [tmp_path, "--tp-plan=auto"]):
        launch = [*processes.MPIEXEC, "-n", 2, *chat, *source]
        process = processes.finish(["sh", "-c", '"$@" < turns', "sh", *launch], cwd=tmp_path)
        assert process.stdout.splitlines() == [first, second]
        assert process.stderr.count("tokens a second") == 2
