"""Tegula at its defaults: `tegula compile`, then the C API."""

from collections.abc import Callable, Sequence
from ctypes import c_size_t
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from benchmarks.engines.engine import Engine, Loaded, run_compiler
from benchmarks.export import Export
from benchmarks.measure import BIN, Cost, measure_cost
from examples.c_api import Session, Tensor, as_array, as_tensor

MODULE = "model.tgm"


class BoundSession(Session):
    """Describes the arguments once, because ctypes takes longer over that than a small call."""

    def bind(
        self, inputs: Sequence[NDArray[Any]], donated: Sequence[tuple[int, int]]
    ) -> Callable[[], Any]:
        self._inputs = inputs  # A Tensor does not keep its array alive.
        function, signature = self.find(None)
        arguments = (Tensor * len(inputs))(*map(as_tensor, inputs))
        results = (Tensor * signature.result_count)()
        argument_count, result_count = c_size_t(len(arguments)), c_size_t(len(results))
        enter, session = self._api.tegula_session_call, self._session

        def call() -> Any:
            status = enter(
                session, function, arguments, argument_count, None, results, result_count
            )
            if status != 0:
                self._check(status)
            for argument, result in donated:
                arguments[argument] = results[result]
            return results

        return call


class Tegula(Engine):
    def version(self) -> str:
        built = datetime.fromtimestamp((BIN / "tegula-compile").stat().st_mtime, UTC)
        return f"built {built:%Y-%m-%d %H:%M:%S}"

    def compile(self, export: Export, setting: str, folder: Path) -> Cost:
        with measure_cost() as cost:
            run_compiler(BIN / "tegula", "compile", export.program, "-o", folder / MODULE)
        return cost

    def load(self, export: Export, setting: str, folder: Path) -> Loaded:
        session = BoundSession(folder / MODULE)
        call = session.bind(export.arrays("input"), export.describe().donated)
        return Loaded(call, lambda results: [as_array(result) for result in results])
