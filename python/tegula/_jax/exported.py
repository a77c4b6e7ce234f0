"""What the user has traced already: a `jax.export.Exported` or a `jax.stages.Lowered`."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
from jax import tree_util
from jax.extend.mlir.dialects import func, stablehlo
from jax.interpreters import mlir

from tegula._host import HostFunction
from tegula._jax.callbacks import add_closure
from tegula._jax.trees import dimension_names, result_arrays, skeleton, tree_of
from tegula._jax.walking import functions_of
from tegula._program import Program
from tegula._trees import Array, Interface, Parameter


def model_of(exported: jax.export.Exported) -> bytes | str:
    if not exported.ordered_effects:
        return exported.mlir_module_serialized
    with mlir.make_ir_context(), mlir.ir.Location.unknown():
        module: Any = mlir.ir.Module.parse(exported.mlir_module())
        _drop_tokens(functions_of(module)["main"])
        return str(module.operation.get_asm(enable_debug_info=True))


def from_exported(exported: jax.export.Exported) -> Program:
    model = exported.mlir_module_serialized
    kept: Iterable[int] = exported.module_kept_var_idx
    with mlir.make_ir_context():
        names = _argument_names(exported.mlir_module(serialized=False), list(kept))

    if len(exported.platforms) > 1:
        # Only this format says which is which. It also brings the unused arguments back.
        kept = range(len(exported.in_avals))
        flat_arguments = tree_util.tree_structure((tuple(kept), {}))
        flat_results = tree_util.tree_structure(tuple(range(len(exported.out_avals))))
        flat = dataclasses.replace(exported, in_tree=flat_arguments, out_tree=flat_results)
        model = bytes(flat.serialize())

    parameters = _parameters(exported.in_tree, exported.in_avals, kept, names)
    result = tree_of(skeleton(exported.out_tree), result_arrays(exported.out_avals))
    return Program(model, Interface(parameters, result))


def from_lowered(lowered: Any, host_functions: dict[str, HostFunction]) -> Program:
    """JAX passes large constants ahead of the arguments, and counts them among those."""
    constants, facts = lowered._lowering.const_args, lowered._lowering.compile_args
    kept = sorted(i - len(constants) for i in facts["kept_var_idx"] if i >= len(constants))
    original = lowered.compiler_ir("stablehlo")
    with original.context, mlir.ir.Location.unknown():
        module = mlir.ir.Module.parse(mlir.module_to_bytecode(original))  # A copy to change.
        _drop_tokens(functions_of(module)["main"])
        _name_callbacks(module, facts["host_callbacks"], host_functions)
        _put_inside(functions_of(module)["main"], constants)
        names = _argument_names(module, kept)
        text: Any = module.operation.get_asm(enable_debug_info=True)

    parameters = _parameters(lowered.in_tree, tree_util.tree_leaves(lowered.args_info), kept, names)
    result = tree_of(skeleton(lowered.out_tree), result_arrays(facts["global_out_avals"]))
    return Program(text, Interface(parameters, result))


def _drop_tokens(function: Any) -> None:
    """JAX passes one for each ordered effect, ahead of the other arguments and results."""
    block, type_ = function.entry_block, function.type
    count = sum(each == stablehlo.TokenType.get() for each in type_.inputs)
    if count == 0:
        return
    with mlir.ir.InsertionPoint.at_block_begin(block):
        for _ in range(count):
            block.arguments[0].replace_all_uses_with(stablehlo.create_token())
            block.erase_argument(0)
    end = block.operations[len(block.operations) - 1]
    with mlir.ir.InsertionPoint(end):
        func.ReturnOp(list(end.operands)[count:])
    end.erase()

    remaining = mlir.ir.FunctionType.get(type_.inputs[count:], type_.results[count:])
    function.attributes["function_type"] = mlir.ir.TypeAttr.get(remaining)
    function.arg_attrs = [_with_donation_moved(each, count) for each in function.arg_attrs][count:]
    function.result_attrs = mlir.ir.ArrayAttr.get(list(function.result_attrs)[count:])


def _with_donation_moved(attributes: Any, count: int) -> Any:
    entries = {entry.name: entry.attr for entry in attributes}
    if (result := entries.get("tf.aliasing_output")) is not None:
        entries["tf.aliasing_output"] = mlir.ir.IntegerAttr.get(result.type, result.value - count)
    return mlir.ir.DictAttr.get(entries)


def _name_callbacks(
    module: Any, closures: Sequence[HostFunction], host_functions: dict[str, HostFunction]
) -> None:
    """A program for XLA calls its closures by their places in a list."""
    names = [add_closure(host_functions, "jax.callback", closure) for closure in closures]

    def rename(op: Any) -> Any:
        attributes = op.attributes
        if "call_target_name" in attributes and re.fullmatch(
            r"xla_ffi\w*_python_\w+_callback", attributes["call_target_name"].value
        ):
            index = attributes["mhlo.backend_config"]["index"].value
            attributes["call_target_name"] = mlir.ir.StringAttr.get("tegula.host_call")
            attributes["host_function"] = mlir.ir.StringAttr.get(names[index])
            del attributes["mhlo.backend_config"]
        return mlir.ir.WalkResult.ADVANCE

    if closures:
        module.operation.walk(rename)


def _put_inside(function: Any, constants: Sequence[Any]) -> None:
    """Replaces the function's leading arguments with these values."""
    if not constants:
        return
    block, count, type_ = function.entry_block, len(constants), function.type
    with mlir.ir.InsertionPoint.at_block_begin(block):
        for constant in constants:
            block.arguments[0].replace_all_uses_with(mlir.ir_constant(constant))
            block.erase_argument(0)

    remaining = mlir.ir.FunctionType.get(type_.inputs[count:], type_.results)
    function.attributes["function_type"] = mlir.ir.TypeAttr.get(remaining)
    function.arg_attrs = list(function.arg_attrs)[count:]


def _argument_names(module: Any, kept: Sequence[int]) -> dict[int, str]:
    """Those of the leaves that the module kept. Only their locations have them."""
    functions = functions_of(module)
    # With dynamic sizes, `main` finds them and passes them on ahead of its own arguments.
    main = functions.get("_wrapped_jax_export_main", functions["main"])
    names = [getattr(argument.location, "name_str", "") for argument in main.arguments]
    return dict(zip(kept, names[len(names) - len(kept) :], strict=True))


def _parameters(
    definition: Any, values: Sequence[Any], kept: Iterable[int], names: Mapping[int, str]
) -> list[Parameter]:
    """`definition` is that of `(args, kwargs)`, and `values` have the shapes of its leaves."""
    indices = {leaf: index for index, leaf in enumerate(kept)}
    arrays = [
        Array(indices.get(leaf), names.get(leaf, ""), dimension_names(value.shape))
        for leaf, value in enumerate(values)
    ]
    args, kwargs = skeleton(definition)
    parameters, first = [], 0
    for name, value in [*((None, each) for each in args), *sorted(kwargs.items())]:
        own = arrays[first : (first := first + len(tree_util.tree_leaves(value)))]
        root = _root_name(value, own) if name is None else name
        parameters.append(Parameter(root, tree_of(value, iter(own)), is_positional=name is None))
    return parameters


def _root_name(value: Any, arrays: Sequence[Array]) -> str | None:
    """JAX names an array by its argument, followed by its path in there."""
    for (path, _), array in zip(tree_util.tree_leaves_with_path(value), arrays, strict=True):
        if array.name:
            return array.name.removesuffix(tree_util.keystr(path))
    return None
