"""A model that cannot be traced is refused in a few lines, which are in the user's names."""

import collections
import functools
import inspect
import re
import traceback

import pytest
import torch
import transformers
from torch import nn

import tegula
from comparing import Lambda, assert_close, compile_

DYNAMIC = {0: ("rows", "columns")}


@torch.library.custom_op("tests::shapeless", mutates_args=())
def shapeless(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


@functools.cache
def table(size):
    return torch.arange(size)


def branches(x):
    return x if x.sum() > 0 else -x


def counts(x):
    return [x] * len(x[x > 0])


def loops(x):
    return [x[row] for row in range(x.shape[0])]


def mismatches(x):
    return x.sum(1, keepdim=True) @ torch.ones(5, 2)


def leaves(x):
    return torch.from_numpy(x.numpy())


def remembers(x):
    return table(x.shape[0])


def calls_out(x):
    return shapeless(x)


def nests(x):
    return torch.cond(x.sum() > 0, lambda x: (x + 1, x + 2), lambda x: x + 1, (x,))


def rants(x):
    raise KeyError("no " * 100_000)


# Each function, and what the first line is to say of it.
REASONS = {
    branches: "it branches on the values of a tensor",
    counts: "a size that comes from values, as a fixed number",
    loops: "it can be traced only where rows is 4",
    mismatches: r"\[rows, 1\] X \[5, 2\]",
    leaves: "it reads a tensor's memory outside of PyTorch",
    remembers: "it uses a dynamic size as a key",
    calls_out: "a custom op whose shapes PyTorch does not know",
    nests: "in the body of a torch.cond or a loop: Unmatched output",
    rants: "KeyError: 'no no",
}


def refusal(model, *args, **options):
    with pytest.raises(tegula.InputError) as raised:
        compile_(model, *args, **options)
    return raised.value


@pytest.mark.parametrize("function", REASONS)
def test_the_reason_and_the_line(function, capfd):
    model = nn.Sequential(collections.OrderedDict(first=nn.ReLU(), second=Lambda(function)))
    error = refusal(model, torch.ones(4, 3), dynamic=DYNAMIC)
    (_, code), number = inspect.getsourcelines(function)

    message = str(error)
    assert re.search(REASONS[function], message.splitlines()[0])
    assert "\n  in second (Lambda)\n" in message
    assert f"\n  at {__file__}:{number + 1}\n    {code.strip()}\n" in message
    assert 'torch.compile(model, backend="tegula")' in message
    assert len(message) < 1000

    assert isinstance(error.original, Exception)
    assert len("".join(traceback.format_exception(error))) < 6000
    assert capfd.readouterr() == ("", "")


def test_a_size_that_a_layer_of_pytorch_fixes():
    error = refusal(nn.Sequential(nn.ReLU(), nn.Linear(3, 2)), torch.ones(4, 3), dynamic=DYNAMIC)
    assert "only where columns is 3\n  in 1 (Linear)\nLeave columns out of `dynamic`" in str(error)


@pytest.mark.long
def test_the_route_that_is_named_runs_the_model():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LongformerConfig(
        attention_window=8, vocab_size=99, num_hidden_layers=1, **sizes
    )
    model, ids = transformers.LongformerModel(config).eval(), torch.randint(3, 99, (2, 32))
    assert "    if is_global_attn:\n" in str(refusal(model, ids))
    with torch.no_grad():
        assert_close(torch.compile(model, backend="tegula")(ids)[0].numpy(), model(ids)[0])
