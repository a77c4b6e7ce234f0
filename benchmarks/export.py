"""Exports a model into a folder that every engine starts from.

model.mlirbc      the StableHLO portable artifact, weights included
input_N.npy       the arguments
expected_N.npy    the results, from JAX running one op at a time
model.json        a Description, written last
"""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params
from numpy.typing import NDArray

from benchmarks.models import MODELS


@dataclass(frozen=True)
class Description:
    source: str
    operations: int
    donated: list[tuple[int, int]]  # An argument, and the result that replaces it in the next call.


@dataclass(frozen=True)
class Export:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def program(self) -> Path:
        return self.folder / "model.mlirbc"

    def exists(self) -> bool:
        return (self.folder / "model.json").exists()

    def describe(self) -> Description:
        return Description(**json.loads((self.folder / "model.json").read_text()))

    def arrays(self, kind: str) -> list[NDArray[Any]]:
        """`kind` is "input" or "expected"."""
        count = len(list(self.folder.glob(f"{kind}_*.npy")))
        return [np.load(self.folder / f"{kind}_{index}.npy") for index in range(count)]


def count_operations(program: Jaxpr) -> int:
    """Two for each multiply-add of the matmuls and convolutions, with masked attention in full."""
    total = 0
    for equation in program.eqns:
        parameters = equation.params
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            total += 2 * count_multiply_adds(equation)
        repeats = parameters["length"] if equation.primitive.name == "scan" else 1
        total += repeats * sum(map(count_operations, jaxprs_in_params(parameters)))
    return total


def count_multiply_adds(equation: Any) -> int:
    right, result = equation.invars[1].aval, equation.outvars[0].aval
    numbers = equation.params["dimension_numbers"]
    if equation.primitive.name == "dot_general":
        (_, contracted), _ = numbers
        return int(result.size * math.prod(right.shape[axis] for axis in contracted))

    # The zeros that a transposed convolution puts between its inputs are no work.
    window = right.size // right.shape[numbers.rhs_spec[0]]
    return int(result.size * window // math.prod(equation.params["lhs_dilation"]))


def write_export(export: Export) -> None:
    workload = MODELS[export.name]()
    export.folder.mkdir(parents=True, exist_ok=True)

    arguments = workload.inputs
    if workload.symbolic_shapes:
        arguments = jax.export.symbolic_args_specs(arguments, list(workload.symbolic_shapes))
    jitted = jax.jit(workload.function, donate_argnums=tuple(workload.donated))
    export.program.write_bytes(jax.export.export(jitted)(*arguments).mlir_module_serialized)

    results = jax.tree.leaves(workload.function(*jax.device_put(workload.inputs)))
    for kind, arrays in (("input", workload.inputs), ("expected", results)):
        for index, array in enumerate(arrays):
            np.save(export.folder / f"{kind}_{index}.npy", array)

    operations = count_operations(jax.make_jaxpr(workload.function)(*workload.inputs).jaxpr)
    description = Description(workload.source, operations, list(workload.donated.items()))
    (export.folder / "model.json").write_text(json.dumps(asdict(description)))
