"""Where PyTorch and StableHLO differ, and what changes with the sizes. Eager mode is the judge."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tegula
from comparing import Lambda, check, compile_

NAN, INF = math.nan, math.inf


def test_special_values():
    def function(x):
        y, image = x.T, x[None, None]
        return (
            (x.max(1), x.min(0), x.argmax(), x.cummax(1), x.median(1).values, x.amax()),
            (x.sort(dim=1, stable=True), x.sort(dim=0, stable=True, descending=True)),
            (x.maximum(y), x.fmin(y), x.clamp(-1, 1), x.relu(), x.sign(), x.bool(), x.signbit()),
            (x.softmax(1), x.log_softmax(0), x.logsumexp(1), x.nan_to_num(), x.isinf(), x.round()),
            (x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x**0.5, x**y),
            F.max_pool2d(image, 2, 1, 1, return_indices=True),
            F.adaptive_max_pool2d(image, 3, return_indices=True),
            torch.addmm(x, x.nan_to_num(0, 0, 0), torch.eye(4), beta=0),
            torch.searchsorted(torch.tensor([-1.0, 0, 0, 2]), x, right=True),
        )

    rows = [[1, NAN, 3, NAN], [-INF, -INF, -INF, -INF], [0, -0.0, INF, -2.5], [2, 2, -7, 0.5]]
    check(Lambda(function), (torch.tensor(rows),))


def test_integers():
    def function(x, y):
        small = x.to(torch.uint8)
        return (
            (x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x / y, x // -2, -7 % y),
            (small + 200, small * y, small >> 1, x >> 1, small.sum(), small > 2.5, x.abs() ** 2),
            (x + torch.tensor(1.5, dtype=torch.float64), (x > 0) + (y > 0), (x > 0).cumsum(0)),
            (x.abs().float() * 4 + 4).log2().floor(),
        )

    x, y = torch.tensor([7, -7, 7, -7, 0, 255]), torch.tensor([2, 2, -2, -2, 3, -1])
    compiled = check(Lambda(function), (x, y))
    with pytest.raises(tegula.InputError, match="division by zero"):
        compiled(x, y * 0)


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5, 2)

    def forward(self, x, ids, rows, columns, places):
        return self.words(ids), x[rows], x.gather(1, columns), x.index_put((places,), x[0])


def test_indices_out_of_range_fail_the_call():
    good = [torch.tensor(each) for each in ([0, 4], [-3, 2], [[0], [3]], [-1])]
    compiled = check(Lookup(), (x := torch.randn(3, 4), *good))
    for number, index, message in [
        (0, 5, "words/embedding: index 5 is out of range for a size of 5"),
        (0, -1, "index -1 "),
        (0, -(2**63), "out of range"),
        (1, -4, "index -4 "),
        (1, 3, "index 3 "),
        (2, -1, "gather: index -1 "),
        (3, 2**40, f"index {2**40} "),
    ]:
        indices = [torch.full_like(t, index) if i == number else t for i, t in enumerate(good)]
        with pytest.raises(tegula.InputError, match=message):
            compiled(x, *indices)


def test_attention_with_masks():
    def function(q, k, mask):
        attend = F.scaled_dot_product_attention
        bias = torch.zeros(mask.shape).masked_fill(~mask, -INF)
        return (
            attend(q, k, k, mask, enable_gqa=True),
            attend(q[:, :2], k, k, bias, scale=0.3),
            attend(q[:, 2:], k, k, is_causal=True),
        )

    def call(queries, keys):
        mask = torch.rand(queries, keys) < 0.6
        mask[0] = False  # A query that sees nothing.
        return torch.randn(2, 4, queries, 8), torch.randn(2, 2, keys, 8), mask

    dynamic = {0: (None, None, "q"), 1: (None, None, "k"), 2: ("q", "k")}
    check(Lambda(function), call(5, 7), call(1, 1), call(33, 4), dynamic=dynamic)


def test_dynamic_views():
    def function(x):
        n, y = x.shape[1], x.clone()
        y[:, 1::2] = 0
        y[:, -1] += 1
        return (
            (x[:, 1:], x[:, :-1], x[:, -2:], x[:, ::2], x[:, n // 2 :], x[:, -1], y, x.flip(1)),
            (x.flatten(), x.repeat(2, 2), x.roll(1, 1), x.tril(), x.cumsum(1), x.var(1)),
            (torch.arange(n) / n, x * math.sqrt(2) / n**0.5, F.pad(x, (1, n)), x.unfold(1, 2, 1)),
            (F.pad(x[None], (2, 1), "reflect"), x.topk(2).values, torch.cat([x, x[:, 1:]], 1)),
        )

    calls = [(torch.randn(*shape),) for shape in [(3, 8), (1, 7), (4, 6), (2, 13)]]
    check(Lambda(function), *calls, dynamic={0: ("rows", "columns")})


def test_dynamic_images():
    class Images(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.Conv2d(2, 4, 3, 2, 1, groups=2)
            self.up = nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2)
            self.norm = nn.GroupNorm(2, 4)

        def forward(self, x):
            return (
                self.up(self.norm(self.down(x))),
                F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
                F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
                (F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (3, 5))),
                (F.interpolate(x, scale_factor=2.0), F.interpolate(x, size=(7, 9))),
                F.interpolate(x, scale_factor=1.5, mode="bilinear"),
                F.interpolate(x, size=(5, 20), mode="bicubic", align_corners=True),
            )

    calls = [(torch.randn(*shape),) for shape in [(2, 2, 12, 10), (1, 2, 9, 15), (3, 2, 8, 8)]]
    check(Images(), *calls, dynamic={0: ("n", None, "h", "w")})


def test_sizes_from_values():
    def function(x, counts):
        y, length = x.clone(), counts.max().item()
        y[x < 0] = 0
        torch._check_is_size(length)
        torch._check(length <= 4)
        chosen = x[x[:, 0] > 0]
        return (
            (x.nonzero(), x[x > 0], chosen, chosen.sum(0), y, x.masked_select(x > 9)),
            (x.repeat_interleave(counts, 0), torch.ones(length), x * x[0, 0].item()),
            (
                x.unique(),
                x.long().unique(return_inverse=True, return_counts=True),
                counts.bincount(),
            ),
            torch.scalar_tensor((x.sum() > 0).item(), dtype=torch.bool),
        )

    calls = [(torch.randn(3, 4).round(), torch.tensor(c)) for c in ([1, 0, 2], [0, 0, 0], [4] * 3)]
    compiled = check(Lambda(function), *calls)
    with pytest.raises(tegula.InputError, match="<= 4"):
        compiled(calls[0][0], torch.tensor([5, 0, 0]))


def test_control_flow():
    class Control(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 3)

        def forward(self, x, count):
            y = torch.cond(x.sum() > 0, lambda x: self.layer(x), lambda x: x.cos(), (x,))
            return torch.while_loop(
                lambda i, _: i < count, lambda i, y: (i + 1, y * 2 + x), (count * 0, y)
            )

    calls = [
        (torch.rand(n, 3) * sign, torch.tensor(n - 2)) for n, sign in [(4, 1), (2, -1), (7, 1)]
    ]
    check(Control(), *calls, dynamic={0: ("n",)})


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_recurrent_layers():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True, proj_size=2)
            self.others = nn.ModuleList([nn.GRU(3, 4), nn.RNN(3, 4, bias=False), nn.LSTM(3, 4)])

        def forward(self, x):
            return self.lstm(x), [layer(x) for layer in self.others]

    calls = [(torch.randn(*sizes, 3),) for sizes in [(2, 4), (1, 1), (5, 3)]]
    check(Recurrent(), *calls, dynamic={0: ("first", "second")})


def test_vectors_of_factorizations():
    def function(x):
        left, values, right = torch.linalg.svd(x, full_matrices=False)
        spectrum, vectors = torch.linalg.eigh(x.mH @ x)
        return left * values[:, None] @ right, vectors * spectrum[:, None] @ vectors.mH

    check(Lambda(function), (torch.randn(2, 4, 3, dtype=torch.complex64),))


def test_empty_tensors():
    def function(x, y):
        return x.sum(0), x.mean(0), x.T @ x, torch.cat([x, y]), x.softmax(1), x.prod(), y[x.long()]

    check(Lambda(function), (torch.zeros(0, 3), torch.randn(2, 3)))
    compiled = compile_(lambda x: x.amax(), torch.ones(3), dynamic={0: ("n",)})
    with pytest.raises(tegula.InputError, match="empty"):
        compiled(torch.ones(0))
