"""Reads each format in which JAX writes a program, with jaxlib."""

from typing import Any

import jax
from jax._src import core
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir
from jaxlib import _jax

from tegula._jax.walking import attributes_of, functions_of, set_attributes

ir = mlir.ir


def read_module(model: bytes | str) -> Any:
    """None if jaxlib cannot."""
    try:
        if isinstance(model, bytes) and model.startswith(b"ML\xefR"):
            is_portable = b"StableHLO_v" in model[:32]
            read = _jax.mlir.deserialize_portable_artifact if is_portable else ir.Module.parse
            return read(model)
        if isinstance(model, bytes) and b"\0" in model[:4]:
            return _module_of(jax.export.deserialize(bytearray(model)))
        return ir.Module.parse(model)
    except Exception:  # The compiler reads more than jaxlib does, and has better messages.
        return None


def _module_of(exported: Any) -> Any:
    """With the arguments of the function that was exported, as the compiler would give it."""
    module = exported.mlir_module(serialized=False)
    main = functions_of(module)["main"]
    block, attributes = main.entry_block, attributes_of(main, "arg_attrs")
    given = list(zip(block.arguments, attributes, strict=True))
    if len(platforms := exported.platforms) > 1:
        number, _ = given.pop(0)
        chosen = platforms.index("cpu") if "cpu" in platforms else 0
        with ir.InsertionPoint.at_block_begin(block):
            value = ir.DenseElementsAttr.get_splat(
                number.type, ir.IntegerAttr.get(number.type.element_type, chosen)
            )
            number.replace_all_uses_with(stablehlo.constant(value))

    tokens = len(given) - len(exported.module_kept_var_idx)
    kept = dict(zip(exported.module_kept_var_idx, given[tokens:], strict=True))
    entries = [*given[:tokens], *map(kept.get, range(len(exported.in_avals)))]
    for index, entry in enumerate(entries):
        if entry is None:
            value = core.physical_aval(exported.in_avals[index - tokens])
            sizes = [
                x if isinstance(x, int) else ir.ShapedType.get_dynamic_size() for x in value.shape
            ]
            type_ = ir.RankedTensorType.get(sizes, mlir.dtype_to_ir_type(value.dtype))
            block.add_argument(type_, ir.Location.unknown())
        else:
            entry[0].replace_all_uses_with(block.add_argument(entry[0].type, entry[0].location))
    for _ in attributes:
        block.erase_argument(0)

    signature = ir.FunctionType.get([each.type for each in block.arguments], main.type.results)
    main.attributes["function_type"] = ir.TypeAttr.get(signature)
    set_attributes(main, "arg_attrs", [entry[1] if entry else {} for entry in entries])
    return module
