"""Programs grown from a seed, called with dynamic sizes of 0, 1 and more.

The judge is eager PyTorch in float64. Every step keeps a matrix a matrix, so one signature holds
all results, and each call that eager mode accepts must be answered.
"""

import itertools
import random

import torch
from torch.nn import functional as F  # noqa: F401 (The programs use it.)

from comparing import compile_

QUICK_SEEDS, ALL_SEEDS, STEPS = 2, 100, 4

# Of the matrix `x`. {d} is one of its dimensions, and {e} the other.
STEPS_ON_ONE = [
    "x.tanh() * 2",
    "x.T",
    "x.softmax({d})",
    "x.cumsum({d})",
    "x.flip({d})",
    "x.roll(1, {d})",
    "x.sort({d}).values",
    "x.tril()",
    "x - x.mean({d}, keepdim=True)",
    "x.sum({d}, keepdim=True)",
    "x.amax({d}, keepdim=True)",
    "x * x.shape[{d}]",
    "x + torch.arange(x.shape[{d}]).unsqueeze({e})",
    "x @ x.T",
    "x[:2]",
    "x[1:]",
    "x[:, :-1]",
    "x[:, -3:]",
    "x[::2]",
    "x[:1] * x",
    "x[:, -1:] - x",
    "torch.cat([x, x * 2], {d})",
    "F.pad(x, (1, 0))",
    "F.layer_norm(x, x.shape[1:], eps=0.1)",
]
# These show a size of 1 in a rank, so they are taken only of the arguments' own sizes.
FIRST_STEPS = [
    "x",
    "x.squeeze(0).softmax(0).reshape(x.shape)",
    "x.squeeze().cumsum(0).reshape(x.shape)",
    "x * y",
    "torch.cat([x, y])",
]
# `n` and `m` are the sizes of the first argument.
CONDITIONS = ["n == 1", "m > 1", "n > 0", "m == 0", "n != 1 and m != 1", "n * m < 2", "not n * m"]


def pytest_generate_tests(metafunc):
    metafunc.parametrize(
        "seed", range(ALL_SEEDS if metafunc.config.getoption("all") else QUICK_SEEDS)
    )


def source_of(chooser):
    def step():
        dimension = chooser.randrange(2)
        return chooser.choice(STEPS_ON_ONE).format(d=dimension, e=1 - dimension)

    lines = ["n, m = x.shape", f"x = {chooser.choice(FIRST_STEPS)}"]
    branching = chooser.randrange(STEPS)
    for place in range(STEPS):
        otherwise = f" if {chooser.choice(CONDITIONS)} else {step()}" if place == branching else ""
        lines.append(f"x = {step()}{otherwise}")
    return "\n    ".join(["def program(x, y):", *lines, "return x"])


def test_program(seed):
    chooser, variables = random.Random(seed), dict(globals())
    print(source := source_of(chooser))
    exec(source, variables)

    calls = []
    for n, m in itertools.product((0, 1, 6), (0, 1, 7)):
        for k in (n, 1) if "y" in source.splitlines()[2] else (n,):
            arguments = torch.randn(n, m), torch.randn(k, m)
            try:
                calls.append((arguments, variables["program"](*(x.double() for x in arguments))))
            except (IndexError, RuntimeError):
                continue  # Such as the maximum of nothing.

    dynamic = {0: ("n", "m"), 1: ("k", "m")}
    compiled = compile_(variables["program"], *chooser.choice(calls)[0], dynamic=dynamic)
    for arguments, expected in calls:
        print([tuple(x.shape) for x in arguments])
        actual = torch.from_numpy(compiled(*arguments)).double()
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=True)
