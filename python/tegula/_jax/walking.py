"""The ops, functions and attributes of a module of MLIR."""

from collections.abc import Sequence
from typing import Any

from jax.extend.mlir import passmanager
from jax.interpreters import mlir


def ops_in(root: Any) -> list[Any]:
    """An op or a module and all that is in it, in the program's order."""
    found = []

    def visit(op: Any) -> Any:
        found.append(op)
        return mlir.ir.WalkResult.ADVANCE

    root.operation.walk(visit, mlir.ir.WalkOrder.PRE_ORDER)
    return found


def functions_of(module: Any) -> dict[str, Any]:
    operations = module.body.operations
    return {op.sym_name.value: op for op in operations if op.operation.name == "func.func"}


def attributes_of(function: Any, kind: str) -> list[dict[str, Any]]:
    """`kind` is "arg_attrs" or "res_attrs"."""
    if kind not in function.attributes:
        return [
            {} for _ in (function.type.inputs if kind == "arg_attrs" else function.type.results)
        ]
    return [{entry.name: entry.attr for entry in each} for each in function.attributes[kind]]


def set_attributes(function: Any, kind: str, attributes: Sequence[dict[str, Any]]) -> None:
    function.attributes[kind] = mlir.ir.ArrayAttr.get(
        [mlir.ir.DictAttr.get(each) for each in attributes]
    )


def target_of(op: Any) -> str:
    """Empty unless the op is a custom call."""
    is_call = op.name == "stablehlo.custom_call"
    return str(op.attributes["call_target_name"].value) if is_call else ""


def run_passes(module: Any, passes: str) -> None:
    passmanager.PassManager.parse(f"builtin.module({passes})").run(module.operation)
