"""Times warm calls of the `mlp-tiny` model from Python, in each way of making one.

    python -m benchmarks.python_call

Each figure is the median of 101 batches of 500 calls. PyTorch's row needs it to be installed.
"""

import importlib.util
import os
import statistics
import tempfile
import timeit
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import tegula
from benchmarks.models import MODELS

BATCHES, CALLS = 101, 500


def list_calls() -> dict[str, Callable[[], Any]]:
    workload = MODELS["mlp-tiny"]()
    function, (x,) = workload.function, workload.inputs
    module, jitted, by_xla = tegula.compile(function, x), tegula.jit(function), jax.jit(function)
    nested = tegula.compile(lambda batch: {"y": function(batch["x"])}, kwargs={"batch": {"x": x}})
    out, on_device = module(x), jax.numpy.asarray(x)
    np.testing.assert_allclose(jitted(x), by_xla(x), atol=1e-5)

    calls: dict[str, Callable[[], Any]] = {
        "module(x)": lambda: module(x),
        "module(x, out=y)": lambda: module(x, out=out),
        "A dict by keyword, and a dict back": lambda: nested(batch={"x": x}),
        "x is a JAX array": lambda: module(on_device),
    }
    if importlib.util.find_spec("torch"):
        tensor = importlib.import_module("torch").tensor(x)
        calls["x is a PyTorch tensor"] = lambda: module(tensor)
    calls["tegula.jit"] = lambda: jitted(x)
    calls["jax.jit, on a JAX array"] = lambda: by_xla(on_device).block_until_ready()
    return calls


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TEGULA_CACHE_DIR"] = cache
        calls = list_calls()

    # The calls take turns, so that a change in the machine's speed falls on all alike.
    rounds = [
        [timeit.timeit(call, number=CALLS) for call in calls.values()] for _ in range(BATCHES)
    ]
    for name, batches in zip(calls, zip(*rounds, strict=True), strict=True):
        print(f"{name:36} {statistics.median(batches) / CALLS * 1e6:5.2f} µs")


if __name__ == "__main__":
    main()
