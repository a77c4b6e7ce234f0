"""Compiles a module and compares its results with eager PyTorch's."""

import numpy as np
import torch

import tegula
from tegula._arrays import as_tensor
from tegula._torch import trees


class Lambda(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def compile_(model, *args, **options):
    is_function = not isinstance(model, torch.nn.Module | torch.export.ExportedProgram | dict)
    return tegula.compile(Lambda(model) if is_function else model, *args, threads=1, **options)


def assert_close(actual, expected, tolerance=1e-4):
    """Also of structure, shapes and element types."""
    assert type(actual) is type(expected) or isinstance(actual, np.ndarray)
    leaves = [trees.leaves_of(trees.outline(value)) for value in (actual, expected)]
    for ours, theirs in zip(*leaves, strict=True):
        if isinstance(theirs, torch.Tensor):
            bound = max(tolerance, {torch.bfloat16: 3e-2, torch.half: 4e-3}.get(theirs.dtype, 0))
            bound *= theirs.is_floating_point() or theirs.is_complex()
            torch.testing.assert_close(
                as_tensor(ours), theirs, rtol=bound, atol=bound, equal_nan=True
            )
        else:
            assert ours == theirs


def check(model, *calls, tolerance=1e-4, **options):
    """Each call is a tuple of arguments or a dict of keywords. The first is the example."""
    calls = [((), call) if isinstance(call, dict) else (call, {}) for call in calls]
    compiled = compile_(model, *calls[0][0], kwargs=calls[0][1], **options)
    for args, kwargs in calls:
        actual = compiled(*args, **kwargs)
        with torch.no_grad():
            assert_close(actual, model(*args, **kwargs), tolerance)
    return compiled


def bits_a_weight(compiled, count=2**20):
    """Of all that a module holds for a model with that many weights."""
    return 8 * compiled.inspect()["functions"][0]["weight_and_state_bytes"] / count
