"""Where PyTorch's tracing and decompositions part from eager mode, which is the judge."""

import gc
import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tegula
from comparing import Lambda, assert_close, check, compile_

NAN, INF = math.nan, math.inf
RAMP = torch.arange(1.0, 25)


def by_export(function, *args):
    return compile_(torch.export.export(Lambda(function), args))


def by_backend(function, *_):
    torch.compiler.reset()
    return torch.compile(function, backend="tegula", options={"threads": 1})


routes = pytest.mark.parametrize(
    "route", [compile_, pytest.param(by_export, marks=pytest.mark.long), by_backend]
)


@routes
def test_writes_through_views(route):
    def function(x, extremes):
        gaps, overlaps, strided, repeated = x * 1, x * 1, x.view(4, 6).T * 1, extremes * 1
        windows = gaps.unfold(0, 3, 5)
        windows.neg_()
        gaps.mul_(2)
        windows[:, torch.tensor([1])] = 7.0
        overlaps.unfold(0, 3, 1)[2].zero_()
        strided[1:2].as_strided((3, 2), (5, 2), 1).neg_()
        repeated.expand(3, 4)[1].fill_(2)
        return gaps, windows * 1, overlaps, strided, repeated

    args = RAMP, torch.tensor([[1e20, INF, 1, NAN]])
    torch.testing.assert_close(
        [torch.as_tensor(x) for x in route(function, *args)(*args)], list(function(*args))
    )


def test_as_strided_reads_the_examples_memory():
    def function(turned, later, sparse):
        return (
            (turned.as_strided((5,), (2,)), (turned * 2)[1:].as_strided((5,), (3,), 1)),
            (later.as_strided((3,), (2,), 6), sparse.as_strided((3,), (4,))),
        )

    args = RAMP[:16].view(4, 4).T, RAMP[4:], RAMP[::2]
    compiled = check(Lambda(function), args)
    with pytest.raises(tegula.InputError, match=r"args\[0\]: .* expected the strides \(1, 4\)"):
        compiled(args[0].contiguous(), *args[1:])
    with pytest.raises(tegula.InputError, match="not its input's"):
        compile_(lambda x: x.as_strided((3,), (1,)), args[2])(args[2])


@routes
def test_nearest_pixels(route):
    def function(small, wide):
        images = small, wide, wide.repeat(1, 4, 1, 1).contiguous(memory_format=torch.channels_last)
        return [F.interpolate(x, scale_factor=factor) for x in images for factor in (1.2, 2.2)]

    args = RAMP[:16].view(1, 1, 4, 4), torch.arange(520.0).view(1, 1, 4, 130)
    for actual, expected in zip(route(function, *args)(*args), function(*args), strict=True):
        assert torch.equal(torch.as_tensor(actual), expected)


def test_nearest_pixels_of_dynamic_sizes():
    def function(x):
        sized = [
            F.interpolate(each, size=(size, 1)[: each.ndim - 2], mode=mode)
            for each in (x, x.double(), x[..., None])
            for mode, size in [("nearest", 82), ("nearest-exact", 41)]
        ]
        return sized, F.interpolate(x, scale_factor=1.2, mode="linear")

    calls = [(torch.arange(float(length))[None, None],) for length in (9, *range(1, 100))]
    check(Lambda(function), *calls, dynamic={0: (None, None, "length")})


def test_grid_sample_at_ties_and_beside_a_nan():
    def function(x, grid):
        paddings = "zeros", "border", "reflection"
        return [F.grid_sample(x, grid, "nearest", p, a) for p in paddings for a in (False, True)]

    x, steps = torch.randn(1, 2, 5, 7), torch.cat([torch.arange(-30, 31) / n for n in (14, 15)])
    x[0, 0, 0, 0] = NAN
    check(Lambda(function), (x, torch.stack([steps, steps.roll(7)], 1)[None, None]))


def test_slices_of_sizes_from_values():
    def function(x):
        hits = x[x > 15]
        return hits[:2], hits[1:], hits[-3:], hits[1:-1:2], hits[:2].mean(), hits.median()

    calls = [(RAMP,), ((RAMP == 3) * 16.0,), (RAMP * 0,)]
    check(Lambda(function), *calls)
    assert by_export(lambda x: x[x > 15][:2], RAMP)(*calls[1]).tolist() == [16]


TABLE = RAMP.view(4, 6)
# Each op, an argument that it accepts, and some that it rejects.
REJECTING = [
    (lambda k: F.one_hot(k, 4), [0, 3], [0, 4], [0, -1]),
    (lambda k: TABLE.index_add(0, k, TABLE[:2]), [3, 3], [0, -1]),
    (lambda k: TABLE.index_copy(0, k, TABLE[:2]), [3, 1], [0, -1]),
    (lambda k: TABLE.index_fill(0, k, 2), [0, -1], [0, -5]),
    (lambda k: F.max_unpool1d(TABLE[:2, :1], k[:, None], 2), [1, 0], [2, 0], [0, -1]),
    (lambda k: F.multilabel_margin_loss(TABLE[0, :2], k), [0, -1], [-1, 2]),
    (lambda k: F.embedding_bag(torch.arange(3), TABLE, k), [0, 1], [1, 2]),
    (lambda k: torch.searchsorted(TABLE[0, :2], TABLE[0], sorter=k), [0, 1], [0, 2]),
    (lambda k: torch.ones(1) * (6 // k[0].item()), [2], [0]),
    (lambda p: F.binary_cross_entropy(p, torch.ones(1)), [0.5], [1.5], [NAN]),
    (lambda x: torch.linalg.cholesky(x.diag()), [1.0, 2], [1.0, -1]),
    (lambda x: torch.linalg.inv(x.diag()), [1.0, 2], [1.0, 0]),
]


@pytest.mark.parametrize(
    ("route", "rows"),
    [
        (compile_, REJECTING),
        pytest.param(by_export, REJECTING[:3], marks=pytest.mark.long),
        (by_backend, REJECTING[:3]),
    ],
)
def test_what_eager_mode_rejects_fails(route, rows):
    def function(*args):
        return [row[0](x) for row, x in zip(rows, args, strict=True)]

    good = [torch.tensor(row[1]) for row in rows]
    compiled = route(function, *good)
    torch.testing.assert_close(list(map(torch.as_tensor, compiled(*good))), function(*good))
    for place, (op, _, *rejected) in enumerate(rows):
        for bad in map(torch.tensor, rejected):
            with pytest.raises((IndexError, RuntimeError, ZeroDivisionError)):
                op(bad)
            with pytest.raises(tegula.InputError):
                compiled(*good[:place], bad, *good[place + 1 :])


@pytest.mark.parametrize(
    "function",
    [lambda x: x**-1, lambda x: x.half().masked_fill(x > 0, -1e9), lambda x: x.clamp(300)],
)
def test_numbers_that_eager_mode_rejects_are_refused(function):
    x = torch.ones(2, dtype=torch.int8)
    with pytest.raises(RuntimeError):
        function(x)
    with pytest.raises(tegula.InputError, match=r"cannot (hold|have)|representable range"):
        compile_(function, x)


@pytest.mark.long
def test_polygamma_and_zeta_at_their_poles():
    def function(x):
        return [x.polygamma(order) for order in range(4)], torch.special.zeta(3.0, x)

    check(Lambda(function), (torch.tensor([INF, -INF, NAN, 0, -0.0, -1, -2, 0.5]),), tolerance=1e-3)


class Remembering(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.calls, self.kept, self.history = step, 0, None, []

    def forward(self, x):
        return self.step(self, x)


def count(model, x):
    model.calls += 1
    return x * model.calls


def warm_up(model, x):
    model.calls += 1
    return x * 2 if model.calls > 10 else x + 1


def carry(model, x):
    model.kept = x + 1 if model.kept is None else x + model.kept
    return model.kept


def collect(model, x):
    model.history.append(x)
    return torch.stack(model.history).sum(0)


@pytest.mark.parametrize("step", [count, warm_up, carry, collect])
def test_state_in_a_plain_attribute_is_refused(step):
    with pytest.raises(tegula.InputError, match="keeps state in its attribute"):
        compile_(Remembering(step), RAMP)


def test_attributes_that_change_no_result_are_allowed():
    def step(model, x):
        model.calls += 1
        model.history.append(x.sum())
        if model.kept is None:
            model.kept = torch.arange(24).cos()
        return x * model.kept

    model = Remembering(step)
    compiled = compile_(model, RAMP)
    assert (model.calls, model.kept, model.history) == (0, None, [])
    for _ in range(2):
        assert_close(compiled(RAMP), model(RAMP))


def test_constants_outlive_the_trace(capfd):
    def function(x):
        y = x * 1
        y[torch.tensor([0, 2])] = 7.0
        return y

    check(Lambda(function), (RAMP,))
    gc.collect()
    assert "Deallocating" not in capfd.readouterr().err
