"""The JAX front end.

tracing    a function and an example call, through jax.export
exported   an Exported or a Lowered of the user's
callbacks  JAX's callbacks as host functions, with `debug.print` in `printing`
marks      which arguments `jax.jit` or `tegula.jit` was told are static or donated
trees      pytrees as the package's trees, and which of their leaves are traced
calls      which calls of `tegula.jit` may share a module

partitioning  a program with sharding annotations as one process's. It is read by `reading`, keeps
              parts `aside`, and goes through XLA's `partitioner`, which runs in `xla_process`
"""

from typing import Any

import jax

from tegula._errors import InputError
from tegula._jax.exported import from_exported, from_lowered
from tegula._jax.tracing import Trace
from tegula._program import Example, Program


def export(model: Any, example: Example) -> Program:
    is_exported = isinstance(model, jax.export.Exported)
    if not is_exported and not isinstance(model, jax.stages.Lowered):
        return Trace(model, example).export()
    if example.args or example.kwargs:
        raise InputError(
            "an Exported or a Lowered takes no examples; input_shape fixes its dynamic sizes"
        )
    return from_exported(model) if is_exported else from_lowered(model, example.host_functions)
