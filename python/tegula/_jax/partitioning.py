"""Turns a program of whole arrays with sharding annotations into the program of one process.

The compiler reads `shard_map` itself, and splits the common ops outside it. XLA's partitioner has
rules for all ops, such as halos for convolutions, and chooses the shardings that JAX would.
"""

import warnings
from collections.abc import Sequence
from typing import Any

from jax.extend.mlir.dialects import func
from jax.interpreters import mlir

from tegula._jax.aside import Aside, manual_count
from tegula._jax.partitioner import CannotPartitionError, Partitioned, partition
from tegula._jax.reading import read_module
from tegula._jax.walking import (
    attributes_of,
    drop_unused,
    functions_of,
    ops_in,
    set_attributes,
    target_of,
)

ir = mlir.ir

_SHARDINGS = ("sdy.sharding", "mhlo.sharding")
_DONATIONS = ("tf.aliasing_output", "jax.buffer_donor")

# Outside a `shard_map`, these do no work on whole arrays.
_IDLE_OPS = {"func.call", "func.return", "sdy.sharding_constraint", "stablehlo.constant"}
_IDLE_OPS |= {"stablehlo.create_token"}


def split(model: bytes | str) -> str | None:
    """None for a model that the compiler is to be given as it is, also if it is unreadable."""
    with mlir.make_ir_context(), ir.Location.unknown():
        if (module := read_module(model)) is None:
            return None
        if _needs_partitioner(module):
            try:
                return _split(module)
            except CannotPartitionError as error:
                warnings.warn(
                    "XLA's partitioner cannot split this program, so the compiler does, and may "
                    f"gather more arrays whole: {error}",
                    stacklevel=2,
                )
        return None


def _count_of(module: Any) -> int:
    """JAX says 1 of an abstract mesh that no argument names. The compiler goes by the same rule."""
    if (stated := _number_of(module, "mhlo.num_partitions")) > 1:
        return stated
    manual = (op for op in ops_in(module) if op.name == "sdy.manual_computation")
    return max((manual_count(op) for op in manual if _tells_devices_apart(op)), default=1)


def _tells_devices_apart(manual: Any) -> bool:
    body = manual.regions[0].blocks[0]
    inside = [*body.arguments, *body.operations[len(body.operations) - 1].operands]
    outside = [*manual.operands, *manual.results]
    is_cut = any(a.type != b.type for a, b in zip(inside, outside, strict=True))
    return is_cut or any(map(_knows_of_devices, ops_in(manual)))


def _knows_of_devices(op: Any) -> bool:
    return "channel_handle" in op.attributes or bool(op.name.endswith("_id"))


def _number_of(module: Any, name: str) -> int:
    attributes = module.operation.attributes
    return int(attributes[name].value) if name in attributes else 1


def _needs_partitioner(module: Any) -> bool:
    count, functions = _count_of(module), functions_of(module)
    public = [name for name, each in functions.items() if _is_public(each)]
    if count < 2 or _number_of(module, "mhlo.num_replicas") > 1 or public != ["main"]:
        return False
    if functions["main"].is_external:
        return False
    attributes = module.operation.attributes
    if "tegula.partitioned" in attributes or "mhlo.spmd_output_sharding" in attributes:
        return False

    # It takes no dynamic sizes, nor the spelling that older exports have for Shardy's ops. And it
    # would leave an unreduced argument or result as its addends, of which no whole is made.
    main = functions["main"]
    if not all(getattr(each, "has_static_shape", True) for each in main.type.inputs):
        return False
    ports = [*attributes_of(main, "arg_attrs"), *attributes_of(main, "res_attrs")]
    if any("unreduced" in str(each.get("sdy.sharding")) for each in ports):
        return False
    notes = "mhlo.frontend_attributes"
    if notes in attributes and "xla.sdy.meshes" in attributes[notes]:
        return False

    # A program with collectives of its own and no `shard_map` is one process's already.
    ops = ops_in(module)
    has_mesh = any(op.name == "sdy.mesh" or target_of(op) == "SPMDFullToShardShape" for op in ops)
    if not has_mesh and any(map(_knows_of_devices, ops)):
        return False
    return _has_automatic_work(main, functions, count, set())


def _is_public(function: Any) -> bool:
    attributes = function.attributes
    return "sym_visibility" not in attributes or attributes["sym_visibility"].value == "public"


def _has_automatic_work(parent: Any, functions: dict[str, Any], count: int, seen: set[str]) -> bool:
    """Work on scalars does not count."""
    for op in (each.operation for each in parent.entry_block.operations):
        if op.name == "sdy.manual_computation":
            if manual_count(op) != count:
                return True
        elif op.name == "func.call" and (callee := op.attributes["callee"].value) not in seen:
            seen.add(callee)
            is_defined = not functions[callee].is_external
            if is_defined and _has_automatic_work(functions[callee], functions, count, seen):
                return True
        elif op.name not in _IDLE_OPS:
            values = [*op.operands, *op.results]
            if op.regions or target_of(op) or any(getattr(x.type, "rank", 0) > 0 for x in values):
                return True
    return False


def _without(attributes: Sequence[dict[str, Any]], *names: str) -> list[dict[str, Any]]:
    return [{name: x for name, x in each.items() if name not in names} for each in attributes]


def _is_free(attributes: dict[str, Any]) -> bool:
    """A question mark leaves one dimension to the partitioner."""
    given = [str(attributes[name]) for name in _SHARDINGS if name in attributes]
    return not given or "?" in given[0] or "unknown" in given[0]


def _split(home: Any) -> str:
    """`home` becomes the result. Its `main` is replaced by a call of the partitioner's."""
    count, main = _count_of(home), functions_of(home)["main"]
    home.operation.attributes["mhlo.num_partitions"] = ir.Attribute.parse(f"{count} : i32")
    arguments, results = (attributes_of(main, kind) for kind in ("arg_attrs", "res_attrs"))

    whole = ir.Module.parse(mlir.module_to_bytecode(home))
    set_attributes(functions_of(whole)["main"], "arg_attrs", _without(arguments, *_DONATIONS))
    aside = Aside(home)
    aside.take_from(whole, count)
    parts = partition(
        whole,
        count,
        free_arguments=list(map(_is_free, arguments)),
        free_results=list(map(_is_free, results)),
    )
    aside.put_back(parts.module)

    _replace_main(main, _move_symbols(parts.module, home), parts)
    home.operation.attributes["tegula.partitioned"] = ir.UnitAttr.get()
    drop_unused(home)
    return str(home.operation.get_asm(enable_debug_info=True))


def _move_symbols(source: Any, home: Any) -> Any:
    """Functions and meshes, under names that `home` lacks. Gives the one that was `main`."""
    functions, symbols = functions_of(source), list(source.body.operations)
    for symbol in symbols:
        name = symbol.attributes["sym_name"].value
        ir.SymbolTable.replace_all_symbol_uses(name, f"tegula.split.{name}", source.operation)
        symbol.attributes["sym_name"] = ir.StringAttr.get(f"tegula.split.{name}")
    for function in functions.values():
        function.attributes["sym_visibility"] = ir.StringAttr.get("private")
        for kind in {"arg_attrs", "res_attrs"}.intersection(function.attributes):
            del function.attributes[kind]
    for symbol in symbols:
        home.body.append(symbol)
    return functions["main"]


def _replace_main(main: Any, body: Any, parts: Partitioned) -> None:
    """The new one has the old one's names and donations."""
    arguments = _without(attributes_of(main, "arg_attrs"), *_SHARDINGS)
    results = _without(attributes_of(main, "res_attrs"), *_SHARDINGS)
    for each, type_ in zip(arguments, body.type.inputs, strict=True):
        result = each.get("tf.aliasing_output")
        if result is not None and body.type.results[result.value] != type_:
            del each["tf.aliasing_output"]
            each["jax.buffer_donor"] = ir.BoolAttr.get(True)
    shardings = [*parts.argument_shardings, *parts.result_shardings]
    for each, sharding in zip([*arguments, *results], shardings, strict=True):
        if sharding:
            each["mhlo.sharding"] = ir.StringAttr.get(sharding)

    with ir.InsertionPoint(main), main.location:
        new: Any = func.FuncOp("main", body.type)
        block = new.add_entry_block([each.location for each in main.arguments])
        with ir.InsertionPoint(block):
            call = func.CallOp(body.type.results, body.sym_name.value, list(block.arguments))
            func.ReturnOp(call.results)
    set_attributes(new, "arg_attrs", arguments)
    set_attributes(new, "res_attrs", results)
    main.erase()
