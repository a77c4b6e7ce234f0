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


def drop_unused(module: Any) -> None:
    passmanager.PassManager.parse("builtin.module(symbol-dce)").run(module.operation)


def inline_calls(module: Any) -> None:
    """Into `main`. jaxlib has MLIR's inliner, but not what lets it inline a `func.call`."""
    functions = functions_of(module)

    def inline_into(root: Any, callers: frozenset[str]) -> None:
        for call in [op for op in ops_in(root) if op.name == "func.call"]:
            name = call.attributes["callee"].value
            if name in callers or functions[name].is_external:
                continue
            copy = functions[name].operation.clone(mlir.ir.InsertionPoint(module.body))
            inline_into(copy, callers | {name})
            block = copy.regions[0].blocks[0]
            for argument, value in zip(block.arguments, call.operands, strict=True):
                argument.replace_all_uses_with(value)
            *ops, end = block.operations
            for op in ops:
                op.move_before(call)
            for result, value in zip(call.results, end.operands, strict=True):
                result.replace_all_uses_with(value)
            call.erase()
            copy.erase()

    inline_into(functions["main"], frozenset())
    drop_unused(module)
