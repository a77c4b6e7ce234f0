"""The engines to time. To add one, write a function like these and list it.

An engine compiles a workload, then lends out a function that runs it once, to its end. It uses
every CPU that its process may use. Exporting is not part of what compiling costs.
"""

import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from benchmarks.measure import BIN, Cost, measure_cost
from benchmarks.models import Workload
from examples.c_api import Session


@dataclass(frozen=True)
class Compiled:
    run: Callable[[], Sequence[Any]]
    cost: Cost


@contextmanager
def tegula(workload: Workload) -> Iterator[Compiled]:
    with tempfile.TemporaryDirectory() as folder:
        source, module = Path(folder, "model.mlir"), Path(folder, "model.tgm")
        source.write_text(jax.jit(workload.function).lower(*workload.inputs).as_text())
        with measure_cost() as cost:
            subprocess.run([BIN / "tegula", "compile", source, "-o", module], check=True)
        source.unlink()

        with Session(module) as session:
            yield Compiled(lambda: session.call(*workload.inputs), cost)


@contextmanager
def xla(workload: Workload) -> Iterator[Compiled]:
    lowered = jax.jit(workload.function).lower(*workload.inputs)
    with measure_cost() as cost:
        executable = lowered.compile()

    inputs = jax.device_put(workload.inputs)
    yield Compiled(lambda: jax.tree.leaves(jax.block_until_ready(executable(*inputs))), cost)


ENGINES: dict[str, Callable[[Workload], AbstractContextManager[Compiled]]] = {
    "tegula": tegula,
    "xla": xla,
}
