"""Ops that are made of others, with the dynamic sizes and faults that PyTorch's samples lack."""

import math

import pytest
import torch
from torch import linalg
from torch.nn import functional as F

import tegula
from comparing import Lambda, assert_close, check, compile_
from tegula._program import Example
from tegula._torch import export


def statistics(x):
    whole = (x * 2).round()
    return (
        x.quantile(0.3),
        x.nanquantile(torch.tensor([0.0, 0.5, 0.9]), 1, True, interpolation="midpoint"),
        torch.cov(x),
        x.T.corrcoef(),
        (x > 0)._is_all_true(),
        (x > 0)._is_any_true(),
        x.histc(5),
        *torch.histogram(x, 4, weight=x.abs(), density=True),
        whole.mode(0).values,
        F.pdist(x),
    )


def counts(x):
    classes = (x.abs() * 1.5).int()
    return (
        classes.flatten().bincount(x.flatten()),
        *classes.unique(dim=0, return_inverse=True, return_counts=True),
        *torch.unique_consecutive(classes, True, True, 1),
        *classes.float().unique(return_counts=True),
        F.one_hot(classes.long()),
        torch.cond(torch.equal(classes, classes.flip(0)), torch.sin, torch.cos, (x.sum(),)),
        x.narrow(1, classes[0, 0].clamp(max=1) - 2, 1),
        *x.tensor_split(classes[0, :2].long()),
    )


def systems(x):
    square = x.T @ x + torch.eye(x.shape[1])
    factors = linalg.lu_factor(square.flip(0))
    return (
        linalg.pinv(x),
        linalg.lstsq(x, x[:, 0].sin()).solution,
        linalg.inv(square.flip(0)),
        linalg.lu_solve(*factors, x, left=False),
        *linalg.lu(x),
        torch.cholesky_inverse(linalg.cholesky(square)),
        torch.matrix_exp(square - square.T.flip(0)),
    )


def alignments(x):
    frames = x.log_softmax(1)[:, None].expand(-1, 2, -1)
    lengths = torch.full((2,), x.shape[0]) - torch.tensor([0, 1])
    labels = torch.tensor([[1, 1, 2], [2, 9, 9]])
    return F.ctc_loss(frames, labels, lengths, torch.tensor([3, 1]), reduction="none")


@pytest.mark.long
@pytest.mark.parametrize("function", [statistics, counts, systems, alignments])
def test_dynamic_sizes(function):
    calls = [(torch.randn(shape),) for shape in [(6, 4), (9, 3), (30, 5)]]
    check(Lambda(function), *calls, dynamic={0: ("rows", "columns")}, tolerance=1e-3)


def test_fourier_transforms_of_dynamic_lengths():
    def transforms(x):
        spectrum = torch.fft.rfft2(x, norm="ortho")
        return (
            torch.fft.fftn(x, dim=(0, 1)),
            torch.fft.ifft(spectrum, dim=1),
            torch.fft.irfft2(spectrum * (1 + 2j), x.shape[1:]),
        )

    calls = [(torch.randn(3, *sizes),) for sizes in [(5, 6), (16, 9), (2, 1001), (1, 4)]]
    check(Lambda(transforms), *calls, dynamic={0: (None, "rows", "columns")})


def test_products_of_rows_in_groups():
    x, weights = torch.randn(20, 16).bfloat16(), torch.randn(3, 8, 16).bfloat16().mT
    ends = torch.tensor([5, 5, 20], dtype=torch.int32)
    expected = torch.cat([x[:5] @ weights[0], x[5:] @ weights[2]])
    assert_close(compile_(torch._grouped_mm, x, weights, ends)(x, weights, ends), expected)


def test_a_write_reaches_through_a_start_that_is_a_value():
    def clear(x, start):
        x = x.clone()
        x.narrow(0, start, 2).zero_()
        return x

    x = torch.ones(5)
    compiled = check(Lambda(clear), (x, torch.tensor(1)), (x, torch.tensor(-2)))
    with pytest.raises(tegula.Error):
        compiled(x, torch.tensor(4))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.quantile(x[0]), "not between 0 and 1"),
        (lambda x: x.cov(aweights=x), "weight is negative"),
        (lambda x: (1 / (x + 1)).histc(), "not finite"),
        (lambda x: (x + 1).diag().cholesky_inverse(), "singular"),
    ],
)
def test_values_that_pytorch_rejects_fail_the_call(function, words):
    good, bad = torch.tensor([0.5, 1]), torch.tensor([-1.0, 2])
    compiled = check(Lambda(function), (good,))
    with pytest.raises(RuntimeError):
        function(bad)
    with pytest.raises(tegula.Error, match=words):
        compiled(bad)


def test_the_top_of_a_long_row_is_found_without_a_sort():
    def ends(*tensors):
        return [tuple(x.topk(6, 0, largest)) for x in tensors for largest in (True, False)]

    x = torch.randn(500, 2).round()
    x[7], x[3], x[9, 0], x[:, 1] = -math.nan, math.nan, -math.inf, x[:, 1].sign() * 0
    tensors = x, x.bfloat16(), torch.randint(256, (500,), dtype=torch.uint8)
    assert "stablehlo.sort" not in export(Lambda(ends), Example(tensors)).model

    orders = [
        x.sort(dim=0, descending=down, stable=True) for x in tensors for down in (True, False)
    ]
    expected = [(values[:6], places[:6]) for values, places in orders]
    assert_close(compile_(ends, *tensors)(*tensors), expected)
