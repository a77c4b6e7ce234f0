"""Models that write to donated arguments, and transformers' caches, which do."""

import numpy as np
import pytest
import torch
import transformers
from transformers.integrations import executorch

import tegula
from comparing import Lambda, assert_close, compile_

SIZES = {
    "vocab_size": 99,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "initializer_range": 0.3,
}
WINDOW, LENGTH = 6, 16


def accumulate(other, total):
    """Its result has the type of both arguments, and is neither."""
    total[1:] += other[1:]
    return total * 2


@pytest.fixture(scope="module")
def accumulating():
    return compile_(accumulate, torch.ones(3, 2), torch.ones(3, 2), donate=1)


def check_write(compiled, model, *arguments):
    copies = [x.clone() for x in arguments]
    assert_close(compiled(*arguments), model(*copies))
    for argument, expected in zip(arguments, copies, strict=True):
        torch.testing.assert_close(argument, expected)


def test_a_write_reaches_the_caller(accumulating, tmp_path):
    accumulating.save(tmp_path / "module.tgm")
    for module in accumulating, tegula.load(tmp_path / "module.tgm"):
        check_write(module, accumulate, torch.randn(3, 2), torch.randn(3, 2))
        check_write(module, accumulate, torch.randn(3, 2), torch.randn(2, 3).T)

    results = accumulating.inspect()["functions"][0]["results"]
    assert [each.get("donor") for each in results] == [None, 1]


def test_out_has_the_structure_of_the_models_result(accumulating):
    total, out = torch.zeros(3, 2), np.empty((3, 2), np.float32)
    assert accumulating(torch.ones(3, 2), total, out=out) is out
    assert total.sum() == 4 and out.sum() == 8


def test_an_argument_that_cannot_be_written_is_refused(accumulating):
    frozen = np.zeros((3, 2), np.float32)
    frozen.flags.writeable = False
    for total in frozen, frozen.tolist():
        with pytest.raises(tegula.InputError, match=r"args\[1\]: the model writes to it"):
            accumulating(torch.ones(3, 2), total)


def test_donating_another_argument_does_not_allow_the_write():
    with pytest.raises(tegula.InputError, match=r"args\[1\], which is not donated"):
        compile_(accumulate, torch.ones(3, 2), torch.ones(3, 2), donate=0)


def test_a_returned_argument_is_one_result():
    def swap(first, second):
        first.mul_(2), second.add_(1)
        return second, first

    first, second = torch.ones(2), torch.zeros(2)
    compiled = compile_(swap, first, second, donate=[0, 1])
    assert len(compiled["main"].results) == 2
    results = compiled(first, second)
    assert [x.ctypes.data for x in results] == [second.data_ptr(), first.data_ptr()]
    assert (first.tolist(), second.tolist()) == ([2, 2], [1, 1])


def test_a_write_at_only_some_sizes():
    def shift(x):
        if x.shape[0] > 1:
            x[1:] = x[:-1].clone()
        return x.sum()

    compiled = compile_(shift, torch.ones(4), dynamic={0: ("n",)}, donate=0)
    for size in 5, 1, 2, 0:
        check_write(compiled, shift, torch.randn(size))


def test_an_exported_program_writes_too():
    program = torch.export.export(Lambda(accumulate), (torch.ones(3, 2), torch.ones(3, 2)))
    check_write(compile_(program, donate=1), accumulate, torch.randn(3, 2), torch.randn(3, 2))


def language_model(name, **settings):
    """With some tokens, and their logits."""
    class_ = getattr(transformers, name)
    model = class_(class_.config_class(**SIZES | settings)).eval()
    ids = torch.randint(3, 99, (1, LENGTH))
    with torch.no_grad():
        return model, ids, model(ids).logits


def static_cache(model):
    cache = transformers.StaticCache(model.config, LENGTH)
    cache.early_initialization(1, 1, 8, torch.float32, torch.device("cpu"))
    return cache


def test_a_static_cache_knows_its_position():
    model, ids, expected = language_model("LlamaForCausalLM")
    keywords = {"past_key_values": static_cache(model)}
    step = compile_(model, ids[:, :2], kwargs=keywords, donate="past_key_values")
    for at in 0, 2, 4:
        assert_close(step(ids[:, at : at + 2], **keywords).logits, expected[:, at : at + 2])


def test_a_static_cache_is_updated_in_place_past_its_window():
    layers = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
    model, ids, expected = language_model("Gemma3ForCausalLM", sliding_window=WINDOW, **layers)
    cache = static_cache(model)

    def call(start, end):
        positions = torch.arange(start, end)
        return {
            "input_ids": ids[:, positions],
            "cache_position": positions,
            "past_key_values": cache,
        }

    dynamic = {"input_ids": (None, "n"), "cache_position": ("n",)}
    step = compile_(model, kwargs=call(0, 3), dynamic=dynamic, donate="past_key_values")
    for start, end in (0, 3), (3, 4), (4, 8), (8, 9), (9, 16):
        result = step(**call(start, end))
        assert_close(result.logits, expected[:, start:end])
        assert cache.layers[0].cumulative_length == end
        for ours, theirs in zip(result.past_key_values.layers, cache.layers, strict=True):
            assert ours.keys.ctypes.data == theirs.keys.data_ptr()


def test_a_growing_cache_passes_its_window():
    model, ids, _ = language_model("MistralForCausalLM", sliding_window=WINDOW)
    mask = torch.ones_like(ids).index_fill(1, torch.tensor([0, 7]), 0)
    with torch.no_grad():
        expected = model(ids, mask).logits
        cache = model(ids[:, :3], mask[:, :3]).past_key_values

    step = compile_(
        model,
        ids[:, 3:4],
        mask[:, :4],
        kwargs={"past_key_values": cache},
        dynamic={"attention_mask": (None, "seen"), "past_key_values": (None, None, "held")},
    )
    for end in range(4, LENGTH + 1):
        result = step(ids[:, end - 1 : end], mask[:, :end], past_key_values=cache)
        assert_close(result.logits, expected[:, end - 1 : end])
        cache = result.past_key_values
    assert cache.layers[0].keys.shape[2] == WINDOW - 1


@pytest.mark.parametrize("is_exported", [True, False])
def test_the_cache_of_transformers_export_helper_is_state(is_exported):
    model, ids, expected = language_model("LlamaForCausalLM")
    model.generation_config = transformers.GenerationConfig(
        use_cache=True,
        cache_implementation="static",
        cache_config={"batch_size": 1, "max_cache_len": LENGTH},
    )
    if is_exported:
        program = executorch.convert_and_export_with_cache(model, strict=False)
        text = str(program)
        step = compile_(program)
        assert str(program) == text
    else:
        example = {"input_ids": ids[:, :1], "cache_position": torch.tensor([0])}
        step = compile_(executorch.TorchExportableModuleWithStaticCache(model), kwargs=example)

    for at in range(4):
        logits = step(input_ids=ids[:, at : at + 1], cache_position=torch.tensor([at]))
        assert_close(logits, expected[:, at : at + 1])
