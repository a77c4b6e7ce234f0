"""What the user has traced already: a `jax.export.Exported` or a `jax.stages.Lowered`."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
from jax import tree_util
from jax.interpreters import mlir

from tegula._jax.trees import dimension_names, result_arrays, skeleton, tree_of
from tegula._program import Program
from tegula._trees import Array, Interface, Parameter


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


def from_lowered(lowered: Any) -> Program:
    """JAX passes large constants ahead of the arguments, and counts them among those."""
    constants, facts = lowered._lowering.const_args, lowered._lowering.compile_args
    kept = sorted(i - len(constants) for i in facts["kept_var_idx"] if i >= len(constants))
    original = lowered.compiler_ir("stablehlo")
    with original.context, mlir.ir.Location.unknown():
        module = mlir.ir.Module.parse(mlir.module_to_bytecode(original))  # A copy to change.
        _put_inside(_functions(module)["main"], constants)
        names = _argument_names(module, kept)
        text: Any = module.operation.get_asm(enable_debug_info=True)

    parameters = _parameters(lowered.in_tree, tree_util.tree_leaves(lowered.args_info), kept, names)
    result = tree_of(skeleton(lowered.out_tree), result_arrays(facts["global_out_avals"]))
    return Program(text, Interface(parameters, result))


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


def _functions(module: Any) -> dict[str, Any]:
    operations = module.body.operations
    return {op.sym_name.value: op for op in operations if op.operation.name == "func.func"}


def _argument_names(module: Any, kept: Sequence[int]) -> dict[int, str]:
    """Those of the leaves that the module kept. Only their locations have them."""
    functions = _functions(module)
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
