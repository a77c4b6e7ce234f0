"""Tegula at its defaults: `tegula compile`, then the Python package."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import tegula
from benchmarks.engines.engine import Engine, Loaded, run_compiler
from benchmarks.export import Export
from benchmarks.measure import BIN, Cost, measure_cost

MODULE = "model.tgm"


class Tegula(Engine):
    def version(self) -> str:
        built = datetime.fromtimestamp((BIN / "tegula-compile").stat().st_mtime, UTC)
        return f"built {built:%Y-%m-%d %H:%M:%S}"

    def compile(self, export: Export, setting: str, folder: Path) -> Cost:
        # The model's own donations would leave the NumPy arrays alone that are fed back.
        flags = [f"--donate={argument}" for argument, _ in export.describe().donated]
        with measure_cost() as cost:
            run_compiler(BIN / "tegula", "compile", export.program, *flags, "-o", folder / MODULE)
        return cost

    def load(self, export: Export, setting: str, folder: Path) -> Loaded:
        function, inputs = tegula.load(folder / MODULE)["main"], export.arrays("input")
        donated, is_single = export.describe().donated, len(function.results) == 1

        def read(results: Any) -> Sequence[Any]:
            return [results] if is_single else list(results)

        def call_and_feed_back() -> Any:
            results = function(*inputs)
            for argument, result in donated:
                inputs[argument] = results if is_single else results[result]
            return results

        return Loaded(call_and_feed_back if donated else partial(function, *inputs), read)
