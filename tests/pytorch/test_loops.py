"""Python loops over a dynamic size. Eager mode is the judge."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch._higher_order_ops.associative_scan import associative_scan

import tegula
from comparing import Lambda, check, compile_
from tegula._program import Example
from tegula._torch import export

LENGTH = {0: ("batch", "length")}


def sequences(*lengths):
    return [(torch.randn(2 + length % 3, length, 3),) for length in lengths]


class Recurrence(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(3, 3)

    def forward(self, x):
        state, outputs = x.new_zeros(x.shape[0], 3), []
        for i in range(x.shape[1]):
            gate = self.cell(state).tanh()
            state = gate * state + x[:, i]
            outputs.append(state * i)
        return torch.stack(outputs, dim=1), state


def test_a_recurrence_is_one_loop():
    model, calls = Recurrence(), sequences(6, 1, 2, 13)
    code = Recurrence.forward.__code__
    program = export(model, Example(calls[0], dynamic=LENGTH))
    assert program.model.count("stablehlo.while") == program.model.count("stablehlo.tanh") == 1
    assert Recurrence.forward.__code__ is code
    check(model, *calls, dynamic=LENGTH)


def writing(x):
    out, total = torch.zeros_like(x), torch.ones_like(x[:, 0])
    for i in reversed(range(1, x.shape[1])):
        total += x[:, i - 1] + out[..., i - 1, :] * out.sum().cos()
        out[:, i] = total.tanh()
    return out, total


def from_a_number(x):
    total, previous = 0, None
    for i in range(x.shape[1]):
        previous = x[:, i] if previous is None or i == 0 else previous / 2 + x[:, i]
        last = previous.sin()
        total += last
    return total, last


def over_rows(x):
    pair, parts = (x[:, 0], x[:, 0].cos()), [x[:, 0]]
    for i, (left, right) in enumerate(zip(x.unbind(1), x.flip(1).transpose(0, 1), strict=True), 3):
        pair = pair[1] * left.tanh(), pair[0] + right / i
        parts.append(pair[0])
        parts.append(-pair[1])
    return torch.cat(parts, -1)


def branching(x):
    state = x[:, 0] * 1
    for i in range(x.shape[1]):
        state = torch.cond(state.sum() > 0, lambda y: y.cos() - 1, lambda y: y.sin(), (state,))
        state = state + x[:, i] * torch.tensor(np.arange(3, dtype=np.float32))
    return state


def nested(x):
    rows = []
    for row in range(len(x)):
        best = torch.zeros(3)
        for i in range(0, x.shape[1], 2):
            best = torch.maximum(best * 0.9, x[row, i])
        rows.append(best)
    return torch.stack(rows)


@pytest.mark.parametrize(
    "function",
    [
        writing,
        *(
            pytest.param(f, marks=pytest.mark.long)
            for f in (from_a_number, over_rows, branching, nested)
        ),
    ],
)
def test_loops_give_eager_results(function):
    check(Lambda(function), *sequences(6, 1, 2, 13), dynamic=LENGTH)


@pytest.mark.long
def test_each_turn_draws_its_own_numbers():
    def draw(x):
        rows = []
        for _ in range(x.shape[1]):
            rows.append(torch.rand(4))
        return torch.stack(rows)

    (x,) = sequences(9)[0]
    assert len({tuple(row) for row in compile_(draw, x[:, :5], dynamic=LENGTH)(x)}) == 9


def counting(x):
    total, count = x[:, 0], 0
    for i in range(x.shape[1]):
        total, count = total + x[:, i], count + 1
    return total / count


def measuring_its_list(x):
    rows = []
    for i in range(x.shape[1]):
        rows.append(x[:, i])
    return torch.stack(rows) / len(rows)


def writing_unseen(x):
    state, rows = x[:, 0] * 2, []
    for _ in range(x.shape[1]):
        torch.relu_(torch.Tensor.sub_(state, 0.1))
        rows.append(state * 2)
    return torch.stack(rows)


def keeping_a_view(x):
    state, rows = x[:, 0] * 2, []
    for i in range(x.shape[1]):
        state += x[:, i]
        rows.append(state)
    return torch.stack(rows)


def writing_afterwards(x):
    state, rows = x[:, 0], []
    for i in range(x.shape[1]):
        state = state + x[:, i]
        rows.append(state)
    state.zero_()
    return torch.stack(rows)


def growing(x):
    state = x[:, :1]
    for _ in range(x.shape[1]):
        state = torch.cat([state, x[:, :1]], 1)
    return state


def drawing_in_python(x):
    total = x[:, 0]
    for i in range(x.shape[1]):
        total = total + x[:, i] * random.random()
    return total


def counting_in_an_array(x):
    count, total = np.zeros(1), x[:, 0]
    for i in range(x.shape[1]):
        np.add(count, 1, out=count)
        total = total + x[:, i] * float(count[0])
    return total


def make_cell():
    state = 0.0

    def step(row):
        nonlocal state
        state = state / 2 + row
        return state

    return step


def remembering_in_a_closure(x):
    step, rows = make_cell(), []
    for i in range(x.shape[1]):
        rows.append(step(x[:, i]))
    return torch.stack(rows)


CALLS = {"count": 0}


def doubled_every_ninth_time(row):
    CALLS["count"] += 1
    return row * (2 if CALLS["count"] % 9 == 0 else 1)


def counting_in_a_global(x):
    CALLS["count"], total = 0, x[:, 0]
    for i in range(x.shape[1]):
        total = total + doubled_every_ninth_time(x[:, i])
    return total


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (drawing_in_python, "it changes `random`"),
        (counting_in_an_array, "a second turn computes something else"),
        (remembering_in_a_closure, "it changes `state`"),
        (counting_in_a_global, r"it changes `CALLS\['count'\]`"),
        (counting, "`count` is not a tensor"),
        pytest.param(measuring_its_list, r"it changes `rows\[", marks=pytest.mark.long),
        pytest.param(writing_unseen, "other than by that tensor's name", marks=pytest.mark.long),
        pytest.param(keeping_a_view, "it keeps a view", marks=pytest.mark.long),
        pytest.param(writing_afterwards, "written to after it", marks=pytest.mark.long),
        pytest.param(growing, "`state` is not a tensor of one shape", marks=pytest.mark.long),
    ],
)
def test_a_turn_that_cannot_stand_for_all_is_refused(function, reason):
    with pytest.raises(tegula.InputError, match=f"is unrolled, because .*{reason}"):
        compile_(function, *sequences(4)[0], dynamic={0: (None, "length")})


@pytest.mark.long
@pytest.mark.skipif(torch.__version__ < (2, 9), reason="it takes only CUDA tensors")
def test_associative_scan():
    def function(x):
        def combine(left, right):
            return left[0] * right[0], right[0] * left[1] + right[1]

        return associative_scan(combine, (x.tanh(), x * 2), dim=1, reverse=True)

    check(Lambda(function), *sequences(6, 1, 13), dynamic=LENGTH)
