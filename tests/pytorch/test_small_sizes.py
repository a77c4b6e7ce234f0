"""Dynamic sizes of 0 and 1, which PyTorch does not trace for. Eager mode is the judge."""

import io
import itertools

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import tegula
from comparing import Lambda, assert_close, check, compile_
from tegula._program import Example
from tegula._torch import export, tracing

ROWS = {0: ("n",)}


def rows(*counts):
    return [(torch.randn(count, 3),) for count in counts]


def by_cond(x):
    def centre(x):
        return x * 2 if x.shape[0] == 1 else x - x.mean(0)

    return torch.cond(x.sum() > -100, centre, torch.cos, (x,))


FUNCTIONS = {
    "branch": lambda x: x if x.shape[0] == 1 else x - x.mean(0),
    "empty": lambda x: x.amax(0) if x.numel() else torch.full((3,), 7.0),
    "ladder": lambda x: x * [4, 5, 6][(1 if x.shape[0] > 0 else 0) + (1 if x.size(0) > 1 else 0)],
    "shapes": lambda x: (x.T if x.shape[0] < 2 else x[1:], x.shape[0]),
    "slices": lambda x: (x[:2], x[1:], x[-2:], x[:-1], x[2:], x[:1], x[:5], x[-4:-1:2], x[1:][1:]),
    "squeeze": lambda x: x.squeeze(0).softmax(0).reshape(-1, 3),
    "decomposed": lambda x: (x.roll(1, 0), x.diff(dim=0)),
    "cond": by_cond,
    "broadcast": lambda x: x + torch.ones(1, 3)[max(0, 1 - x.shape[0]) :],
    "own bounds": lambda x: (x[: x.shape[0] // 4 * 4][: x.shape[0]], x[x.shape[0] - 3 :]),
    "derived": lambda x: -x[1:] if x[1:].T.contiguous().shape[1] == 1 else x[1:],
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            n,
            marks=[pytest.mark.long]
            * (n in ("cond", "decomposed", "derived", "own bounds", "broadcast")),
        )
        for n in FUNCTIONS
    ],
)
def test_every_size_gives_the_models_answer(name):
    check(Lambda(FUNCTIONS[name]), *rows(6, 0, 1, 2, 3), dynamic=ROWS)


@pytest.mark.parametrize(("name", "example"), [("branch", 1), ("empty", 0)])
def test_the_example_may_be_small(name, example):
    check(Lambda(FUNCTIONS[name]), *rows(example, 0, 1, 2, 3, 9), dynamic=ROWS)


def test_a_small_example_stays_on_its_side_of_a_branch():
    check(Lambda(lambda x: x * 2 if x.shape[0] < 4 else x), *rows(1, 0, 2, 3), dynamic=ROWS)


@pytest.mark.parametrize("example", [(4, 4), (4, 1)])
def test_names_broadcast_against_each_other(example):
    sizes = [example, (1, 5), (5, 1), (1, 1), (3, 3), (0, 1), (1, 0), (0, 0)]
    calls = [(torch.randn(n, 3), torch.randn(m, 3)) for n, m in sizes]
    compiled = check(Lambda(torch.sub), *calls, dynamic={0: ("n",), 1: ("m",)})
    for n, m in [(2, 3), (0, 3)]:
        with pytest.raises(tegula.InputError):
            compiled(torch.ones(n, 3), torch.ones(m, 3))


def test_a_branch_on_two_names():
    def function(x):
        n, m = x.shape
        return x + 1 if n == 1 and m == 1 else x + 2 if m == 0 else x

    calls = [(torch.randn(*sizes),) for sizes in itertools.product((3, 1, 0), (4, 1, 0))]
    check(Lambda(function), *calls, dynamic={0: ("n", "m")})


def checked_batch(x):
    if x.shape[0] < 2:
        raise ValueError("too few rows")
    return x


@pytest.mark.parametrize(
    ("function", "size", "message"),
    [
        (lambda x: x.squeeze(), 1, "where n is 1, a result does not have rank 2"),
        (lambda x: x.chunk(2), 1, "where n is 1, its result has another structure"),
        (lambda x: x.double() if x.shape[0] == 0 else x, 0, "where n is 0, .* torch.float32"),
        (lambda x: x[1:].squeeze(0), 2, "squeeze"),
        (lambda x: -x if x.shape[0] > 20 else x, 21, r"traced for n <= 20, as .*sizes.py:\d+"),
        (lambda x: x.double() if x.shape[0] < 4 else x, 3, "where n < 4, .* torch.float32"),
        (lambda x: torch.cat([x[::2], x[1::2]], 1), 1, "the model fails|must agree"),
        (checked_batch, 1, "where n is 1, .* too few rows"),
    ],
)
def test_what_no_signature_or_trace_holds_fails(function, size, message):
    compiled = check(Lambda(function), *rows(6, 4), dynamic=ROWS)
    with pytest.raises(tegula.InputError, match=message):
        compiled(*rows(size)[0])


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(256, 256)
        self.register_buffer("singles", torch.zeros(()))

    def forward(self, x):
        if x.shape[0] == 1:
            self.singles += 1
            return self.layer(x.squeeze(0)).relu()[None] + self.singles
        return self.layer(x - x.mean(0)) * self.singles


def test_paths_share_weights_and_state(tmp_path):
    calls = [(torch.randn(count, 256),) for count in (3, 1, 1, 4, 0, 1)]
    check(Averaging(), *calls, dynamic=ROWS).save(tmp_path / "m.tgm")
    assert (tmp_path / "m.tgm").stat().st_size < 1.5 * 256 * 256 * 4


@pytest.fixture
def traces(monkeypatch):
    found, trace = [], tracing._export
    monkeypatch.setattr(tracing, "_export", lambda *args: found.append(args) or trace(*args))
    return found


def test_a_question_that_changes_nothing_costs_no_trace(traces):
    def attend(x, mask=None):
        is_causal = x.shape[0] > 1 and x.dtype == torch.half
        return F.scaled_dot_product_attention(x, x, x, mask, is_causal=is_causal)

    check(Lambda(attend), *rows(4, 1), dynamic=ROWS)
    check(Lambda(lambda x: attend(x[::4])), *rows(12, 3, 1), dynamic=ROWS)
    assert len(traces) == 2


def test_a_size_that_an_op_rejects_costs_no_trace(traces):
    check(Lambda(lambda x: torch.cat([x[::2], x[1::2]], 1)), *rows(6, 2), dynamic=ROWS)
    assert len(traces) == 1


def test_a_branch_near_the_example_is_traced_both_ways(traces):
    def in_chunks(x):
        if (missing := -x.shape[0] % 4) > 0:
            x = F.pad(x, (0, 0, 0, missing), value=1)
        return x.reshape(-1, 4, 3).prod(1)

    check(Lambda(in_chunks), *rows(6, 1, 3, 4, 40, 41), dynamic=ROWS)
    assert len(traces) <= 3


@pytest.mark.long
def test_branches_on_two_names_are_traced_all_ways():
    def function(x):
        n, m = x.shape
        return (x.squeeze(1).cumsum(-1).reshape(n, m) if n * m > 20 else -x) + (2 if m % 2 else 1)

    calls = [(torch.randn(*sizes),) for sizes in itertools.product((4, 9, 30, 1, 0), (4, 7, 2))]
    check(Lambda(function), *calls, dynamic={0: ("n", "m")})


@pytest.mark.long
def test_a_ratio_of_sizes_is_no_branch():
    def function(x):
        return x * max(x.shape[0] / 50, 1.0)

    check(Lambda(function), *rows(6, 70), dynamic=ROWS)


@pytest.mark.parametrize("example", [(16, 12), pytest.param((4, 12), marks=pytest.mark.long)])
def test_a_feature_map_may_be_one_pixel(example):
    def function(x):
        small = F.max_pool2d(x, 4, ceil_mode=True).permute(0, 2, 3, 1)
        return small.double().clamp(0, 6) * small.norm(dim=(1, 2), keepdim=True)

    calls = [(torch.randn(2, 3, *sizes),) for sizes in [example, (4, 3), (2, 9), (30, 20)]]
    check(Lambda(function), *calls, dynamic={0: (None, None, "h", "w")})


def test_a_branch_on_a_mask_leaves_one_path():
    def attend(x, y):
        mask = torch.full((x.shape[0], x.shape[0]), -2.0)
        return (x @ y.T + (mask.triu(1) if x.shape[0] != 1 else mask)).exp() @ x

    calls = [(x, x + 1) for (x,) in rows(4, 1, 2, 0)]
    program = export(Lambda(attend), Example(calls[0], dynamic={0: ("n",), 1: ("n",)}))
    assert program.model.count("stablehlo.dot_general") == 2
    compiled = tegula.compile(program, threads=1)
    for call in calls:
        assert_close(compiled(*call), attend(*call))


def reloaded(function, *args, **options):
    file = io.BytesIO()
    torch.export.save(torch.export.export(Lambda(function), args, **options), file)
    return torch.export.load(file)


def test_an_exported_program_gives_its_own_answer():
    def function(x):
        return x.squeeze(0).softmax(0).reshape(-1, 3), x[:2] * 2

    compiled = compile_(reloaded(function, *rows(5)[0], dynamic_shapes=(({0: Dim.DYNAMIC},),)))
    for call in rows(1, 0, 4):
        assert_close(compiled(*call), function(*call))


def test_the_guards_in_a_file_are_checked():
    def function(x):
        return x * 2 if x.shape[0] % 3 == 0 else x

    program = reloaded(function, *rows(6)[0], dynamic_shapes=(({0: Dim.AUTO},),))
    if not hasattr(program, "_guards_code"):  # As PyTorch writes them from 2.9 on.
        program._guards_code = ["(L['args'][0].size()[0] % 3) == 0"]
    compiled, x = compile_(program), torch.randn(9, 3)
    assert_close(compiled(x), x * 2)
    for size in (1, 7):
        with pytest.raises(tegula.InputError, match="exported for"):
            compiled(x[:size])


@pytest.mark.long
@torch.no_grad()
def test_torch_compile():
    torch.compiler.reset()

    def function(x):
        return FUNCTIONS["branch"](x).squeeze(), x[:2] + 1

    fast = torch.compile(function, backend="tegula", dynamic=True, options={"threads": 1})
    for call in rows(4, 1, 0):
        torch.testing.assert_close(fast(*call), function(*call))


def test_int_and_len_leave_a_size_dynamic():
    def function(x):
        return x.new_ones(int(len(x) * 1.5)) * float(x.shape[0])

    check(Lambda(function), *rows(6, 1, 31), dynamic=ROWS)
