"""`generate` and calls of a compiled language model behave as transformers' own."""

import copy
import subprocess
from pathlib import Path

import pytest
import torch
import transformers

import tegula
from harness import ROOT, TEGULA
from language_models import VOCABULARY, check_generation, prompts, tiny
from tegula.transformers import AutoModelForCausalLM
from tegula.transformers._history import History

MAX_LENGTH, CHUNK_LENGTH = 48, 8


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One layer has a ring, and the other all of the context."""
    folder = tmp_path_factory.mktemp("model")
    model = tiny("qwen2", folder / "checkpoint")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEGULA_CACHE_DIR", str(folder / "cache"))
        AutoModelForCausalLM.from_pretrained(
            folder / "checkpoint", max_length=MAX_LENGTH, chunk_length=CHUNK_LENGTH
        ).save_pretrained(folder / "saved")
    return model, folder / "saved"


@pytest.fixture
def model(shared):
    return shared[0]


@pytest.fixture
def compiled(shared):
    return AutoModelForCausalLM.from_pretrained(shared[1])


@pytest.fixture
def calls(monkeypatch):
    """The span of the tokens that each call of the module reads."""
    spans, call = [], History._call

    def noted(history, start, stop, kept):
        spans.append((start, stop))
        return call(history, start, stop, kept)

    monkeypatch.setattr(History, "_call", noted)
    return spans


class EndsWithEven(transformers.StoppingCriteria):
    def __call__(self, input_ids, scores, **_):
        return (input_ids[:, -2:] % 2 == 0).all(1)


OPTIONS = {
    "greedy": {},
    "sampling": {"do_sample": True, "temperature": 0.8, "top_k": 20, "top_p": 0.9},
    "several samples": {"do_sample": True, "num_return_sequences": 2},
    "penalties": {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2},
    "ends": {"eos_token_id": list(range(10, 25)), "min_new_tokens": 2},
    "criterion": {"stopping_criteria": transformers.StoppingCriteriaList([EndsWithEven()])},
    "beams": {"num_beams": 3, "num_return_sequences": 2, "max_new_tokens": 12},
    "beam sampling": {"num_beams": 2, "do_sample": True},
    "no cache": {"use_cache": False},
    "no cache for beams": {"use_cache": False, "num_beams": 2},
}


@pytest.mark.parametrize("lengths", [(13,), (13, 4, 9)])
@pytest.mark.parametrize("name", OPTIONS)
def test_options(compiled, model, name, lengths):
    check_generation(compiled, model, **prompts(*lengths), **OPTIONS[name])


def test_scores_are_those_after_the_processors(compiled, model):
    options = {"repetition_penalty": 2.0, "output_scores": True, "return_dict_in_generate": True}
    actual, expected = (m.generate(**prompts(5), **options).scores for m in (compiled, model))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_guesses_from_the_prompt_are_taken_back(compiled, model):
    ids, options = prompts(4)["input_ids"].repeat(1, 5), {"max_new_tokens": 20, "eos_token_id": 2}
    expected = model.generate(ids, **options)
    assert compiled.generate(ids, **options, prompt_lookup_num_tokens=3).equal(expected)


def test_an_assistant_may_be_compiled_too(compiled, model, shared):
    ids, options = prompts(5)["input_ids"], {"max_new_tokens": 12, "eos_token_id": 2}
    expected = model.generate(ids, **options)
    assistant = AutoModelForCausalLM.from_pretrained(shared[1])
    for main, helper in (compiled, model), (model, compiled), (compiled, assistant):
        assert main.generate(ids, **options, assistant_model=helper).equal(expected)


def test_streamer(compiled, model):
    class Streamer(list):
        def put(self, value):
            self.append(value.tolist())

        def end(self):
            self.append("end")

    actual, expected = Streamer(), Streamer()
    compiled.generate(**prompts(3, 5), max_new_tokens=4, streamer=actual)
    model.generate(**prompts(3, 5), max_new_tokens=4, streamer=expected)
    assert actual == expected


def test_next_turn_reads_only_what_is_new(compiled, model, calls):
    first = compiled.generate(**prompts(10), max_new_tokens=8)
    assert calls[:3] == [(0, 8), (8, 10), (10, 11)]

    calls.clear()
    second = torch.cat([first, prompts(4)["input_ids"]], dim=1)
    check_generation(compiled, model, input_ids=second, max_new_tokens=1)
    assert calls == [(17, 22)]


@pytest.mark.parametrize(("common", "start"), [(29, 29), (19, 19), (18, 0), (3, 0)])
def test_a_prefix_is_reused_while_the_ring_has_its_window(compiled, model, calls, common, start):
    ids = prompts(30)["input_ids"]
    compiled.generate(ids, max_new_tokens=1)
    calls.clear()
    ids[0, common] = 3 + (ids[0, common] == 3)
    check_generation(compiled, model, input_ids=ids)
    assert calls[0][0] == start


def test_other_padding_is_another_prefix(compiled, model):
    inputs = prompts(7)
    compiled.generate(**inputs, max_new_tokens=1)
    inputs["attention_mask"][0, :2] = 0
    check_generation(compiled, model, **inputs)


def test_padding_on_the_right(compiled, model):
    check_generation(compiled, model, **{name: x.flip(1) for name, x in prompts(9, 7).items()})


def test_a_returned_cache_is_the_callers(compiled, model):
    ids = prompts(20)["input_ids"]
    expected = model(ids).logits[:, 12:]
    cache = compiled(ids[:, :12]).past_key_values
    compiled.generate(**prompts(15))

    for each in (copy.deepcopy(cache), cache):
        actual = compiled(ids[:, 12:], past_key_values=each).logits
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    cache.crop(-3)
    assert compiled.generate(ids, past_key_values=cache).equal(model.generate(ids))


def test_call_with_padding_and_labels(compiled, model):
    inputs = {name: x.flip(1) for name, x in prompts(21, 9).items()}
    is_token = inputs["attention_mask"].bool()
    labels = inputs["input_ids"].masked_fill(~is_token, -100)
    actual, expected = compiled(**inputs, labels=labels), model(**inputs, labels=labels)
    torch.testing.assert_close(
        actual.logits[is_token], expected.logits[is_token], atol=1e-4, rtol=0
    )
    torch.testing.assert_close(actual.loss, expected.loss)


def test_all_of_max_length_is_usable(compiled, model):
    check_generation(compiled, model, **prompts(40), max_new_tokens=MAX_LENGTH - 40)
    assert compiled.generate(**prompts(40)).shape == (1, MAX_LENGTH)
    assert compiled(**prompts(MAX_LENGTH)).logits.shape == (1, MAX_LENGTH, VOCABULARY)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (prompts(MAX_LENGTH), "a prompt of 48 tokens .* max_length of 48"),
        (prompts(40) | {"max_new_tokens": 9}, "an answer of 9 do not fit .* max_length of 48"),
        (prompts(4) | {"max_length": 49}, "max_length of 48"),
        ({"input_ids": torch.tensor([[1, VOCABULARY]])}, "96 is not in the vocabulary"),
        (prompts(4) | {"attention_mask": torch.ones(1, 3)}, r"expected the shape \(1, 4\)"),
        (prompts(4) | {"output_attentions": True}, "output_attentions is not supported"),
    ],
)
def test_bad_input(compiled, model, inputs, message):
    with pytest.raises(tegula.InputError, match=message):
        compiled.generate(**inputs)
    check_generation(compiled, model, **prompts(4))


def test_bad_calls(compiled):
    with pytest.raises(tegula.InputError, match="49 tokens do not fit"):
        compiled(**prompts(MAX_LENGTH + 1))
    with pytest.raises(tegula.InputError, match="inputs_embeds is not supported"):
        compiled(inputs_embeds=torch.ones(1, 2, 32))
    with pytest.raises(tegula.InputError, match="what this model has returned"):
        compiled(**prompts(2), past_key_values=transformers.DynamicCache())


def test_the_cache_is_updated_where_it_lies(compiled):
    cache = compiled(**prompts(3, 2)).past_key_values
    arrays = list(cache.history._arrays)
    assert [array.shape[2] for array in arrays] == [MAX_LENGTH, MAX_LENGTH, 16, 16]
    compiled(torch.ones(2, 2, dtype=torch.int64), past_key_values=cache)
    assert all(array[:, :, 4].any() and not array[:, :, 5:].any() for array in arrays)


def test_a_saved_model_keeps_its_options(shared):
    assert AutoModelForCausalLM.from_pretrained(shared[1], max_length=48).max_length == 48
    with pytest.raises(tegula.InputError, match="was compiled with quantize=None"):
        AutoModelForCausalLM.from_pretrained(shared[1], quantize="int8")


def test_c_example(shared, model, tmp_path):
    library = Path(TEGULA).parents[1] / "lib"
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/runtime/api"]
    linking = [f"-L{library}", "-ltegula", f"-Wl,-rpath,{library}", "-o", tmp_path / "generate"]
    subprocess.run(["cc", *flags, ROOT / "examples/c/generate.c", *linking], check=True)

    ids = prompts(19)["input_ids"]
    command = [tmp_path / "generate", shared[1] / "model.tgm", "20", *map(str, ids[0].tolist())]
    printed = subprocess.check_output(command, text=True)
    assert (
        list(map(int, printed.split())) == model.generate(ids, max_new_tokens=20)[0, 19:].tolist()
    )
