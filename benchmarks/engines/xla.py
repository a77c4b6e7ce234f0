"""XLA:CPU, through jax.jit on the model's own function, with the same arguments donated."""

import pickle
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from benchmarks.engines.engine import Engine, Loaded
from benchmarks.export import Export
from benchmarks.measure import Cost, measure_cost
from benchmarks.models import MODELS

EXECUTABLE = "executable.pickle"


class Xla(Engine):
    def version(self) -> str:
        return version("jaxlib")

    def compile(self, export: Export, setting: str, folder: Path) -> Cost:
        workload = MODELS[export.name]()
        jitted = jax.jit(workload.function, donate_argnums=tuple(workload.donated))
        lowered = jitted.lower(*workload.inputs)
        with measure_cost() as cost:
            executable = lowered.compile()

        with (folder / EXECUTABLE).open("wb") as file:
            pickle.dump(serialize(executable), file)
        return cost

    def load(self, export: Export, setting: str, folder: Path) -> Loaded:
        # The caller waits for each result, so handing the call to another thread only costs.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        with (folder / EXECUTABLE).open("rb") as file:
            executable = deserialize_and_load(*pickle.load(file))
        arguments = [jax.numpy.array(array) for array in export.arrays("input")]
        donated = export.describe().donated

        def call() -> Any:
            results = executable(*arguments)
            for argument, result in donated:
                arguments[argument] = results[result]
            (results[0] if isinstance(results, tuple) else results).block_until_ready()
            return results

        return Loaded(call, jax.tree.leaves)
