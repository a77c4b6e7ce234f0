"""Times the suite's models in Tegula as they come from JAX, from PyTorch and from ONNX.

The PyTorch route is `tegula.compile` of a model's twin. The ONNX route is PyTorch's export of that
twin, with its attention written out. Each result is checked against JAX's.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import tegula
from benchmarks.contestant import largest_error
from benchmarks.export import Export, write_export
from benchmarks.models import SUITE
from benchmarks.twins import build_twin

# The twin of gpt2-decode writes to its arguments, and has its cache in another form.
MODELS = [name for name in SUITE if name != "gpt2-decode"]
ROUTES = ["jax", "pytorch", "onnx"]


def compile_route(export: Export, route: str, folder: Path) -> tuple[tegula.Module, list[Any]]:
    if route == "jax":
        return tegula.compile(export.program), export.arrays("input")
    twin = build_twin(export, written_out_attention=route == "onnx")
    inputs = [tensor.numpy() for tensor in twin.inputs]
    if route == "pytorch":
        return tegula.compile(twin.module, *twin.inputs), inputs

    path = folder / f"{export.name}.onnx"
    torch.onnx.export(twin.module, tuple(twin.inputs), path, opset_version=17)
    module = tegula.compile(path)
    path.unlink()
    return module, inputs


def prepare(export: Export, route: str, options: argparse.Namespace) -> Callable[[], Any]:
    module, inputs = compile_route(export, route, options.output)
    module.save(options.output / f"{export.name}.{route}.tgm")
    module = module.clone(threads=options.threads)
    results = module(*inputs)
    largest_error(results if isinstance(results, tuple) else [results], export.arrays("expected"))
    return lambda: module(*inputs)


def time_in_turns(calls: list[Callable[[], Any]], options: argparse.Namespace) -> list[list[float]]:
    """In each round, each call has a turn of at least 20 ms. It gives the seconds a call."""
    clock = time.thread_time if options.threads == 1 else time.perf_counter
    rounds: list[list[float]] = [[] for _ in calls]
    for _ in range(options.rounds):
        for call, seconds in zip(calls, rounds, strict=True):
            start, count = clock(), 0
            while clock() - start < 0.02:
                call()
                count += 1
            seconds.append((clock() - start) / count)
    return rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--routes", nargs="+", choices=ROUTES[1:], default=ROUTES[1:])
    parser.add_argument("--threads", type=int, default=1, help="with 1, the times are CPU times")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--cache", type=Path, default=Path("build/bench"), help="JAX's exports")
    parser.add_argument("--output", type=Path, default=Path("build/routes"), help="the modules")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    print("| Model | From JAX, ms |", *(f"{route} / JAX |" for route in options.routes))
    print("|---" * (2 + len(options.routes)) + "|")
    for name in options.models:
        export = Export(options.cache / name)
        if not export.exists():
            write_export(export)
        calls = [prepare(export, route, options) for route in ["jax", *options.routes]]
        first, *rest = time_in_turns(calls, options)
        ratios = [statistics.median(b / a for a, b in zip(first, x, strict=True)) for x in rest]
        cells = [f"{statistics.median(first) * 1e3:.3g}", *(f"{ratio:.2f}" for ratio in ratios)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
