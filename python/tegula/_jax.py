"""The JAX front end: traces a function with `jax.export`, and describes its pytrees."""

import dataclasses
import functools
import inspect
import itertools
import keyword
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import tree_util
from jax._src import config
from jax._src.util import register_cache
from jax.interpreters import mlir

from tegula._arrays import as_numpy
from tegula._errors import InputError
from tegula._program import Dimension, Example, Program
from tegula._static import attributes_of, describe
from tegula._trees import Array, Constant, Container, Interface, Parameter, Tree

_NUMBERS = (int, float, complex)


def export(model: Any, example: Example) -> Program:
    if not isinstance(model, jax.export.Exported):
        return _Trace(model, example).export()
    if example.args or example.kwargs:
        raise InputError("an Exported takes no examples; input_shape fixes its dynamic sizes")
    return _from_exported(model)


# Trees


def _one_level(value: Any) -> tuple[list[Any], list[Any], Any]:
    """The keys and the children of a pytree's root, and what puts them together again."""
    is_root = iter([True])
    pairs, definition = tree_util.tree_flatten_with_path(value, lambda _: not next(is_root, False))
    return [path[-1] if path else None for path, _ in pairs], [x for _, x in pairs], definition


def _tree_of(value: Any, leaves: Iterator[Tree]) -> Tree:
    """The structure of `value`, with the next of `leaves` for each of its own."""
    if value is None:
        return Constant(None)
    keys, values, definition = _one_level(value)
    if keys and keys[0] is None:
        return next(leaves)

    children = [_tree_of(child, leaves) for child in values]
    if type(value) in (tuple, list):
        return Container("tuple" if type(value) is tuple else "list", children)
    if type(value) is dict:
        return Container("dict", children, [key.key for key in keys])

    def split(other: Any) -> list[Any] | None:
        _, parts, found = _one_level(other)
        return parts if found == definition else None

    name = type(value).__name__
    container = Container("tuple", children, (), name, split, definition.unflatten)
    if not (isinstance(value, tuple) and hasattr(value, "_fields")):
        container = _with_static_data(container, value, definition.node_data()[1], keys)
    if all(isinstance(key, tree_util.DictKey) for key in keys) and keys:
        return dataclasses.replace(container, kind="dict", keys=[key.key for key in keys])
    if all(isinstance(key, tree_util.GetAttrKey) for key in keys):
        kind: Any = "namedtuple" if isinstance(value, tuple) else "record"
        return dataclasses.replace(container, kind=kind, keys=[key.name for key in keys])
    return container


def _with_static_data(
    container: Container, value: Any, data: Any, keys: Sequence[Any]
) -> Container:
    parts = (
        data.values() if isinstance(data, dict) else data if isinstance(data, tuple | list) else ()
    )
    children = {getattr(key, "name", None) for key in keys}
    fields = {
        name: describe(attribute)
        for name, attribute in attributes_of(value).items()
        if name not in children and any(attribute is part for part in (data, *parts))
    }
    return dataclasses.replace(container, static_data=describe(data), static_fields=fields)


def _skeleton(definition: Any) -> Any:
    return definition.unflatten([object() for _ in range(definition.num_leaves)])


def _dimension_names(shape: Sequence[Any]) -> dict[int, str]:
    return {axis: str(size) for axis, size in enumerate(shape) if jax.export.is_symbolic_dim(size)}


def _result_of(exported: jax.export.Exported) -> Tree:
    leaves = (Array(i, "", _dimension_names(x.shape)) for i, x in enumerate(exported.out_avals))
    return _tree_of(_skeleton(exported.out_tree), leaves)


# What has been exported already


def _argument_names(exported: jax.export.Exported) -> list[str]:
    """Those of the arguments that the module kept. Only their locations have them."""
    with mlir.make_ir_context():
        module: Any = exported.mlir_module(serialized=False)
        functions = {
            op.sym_name.value: op
            for op in module.body.operations
            if op.operation.name == "func.func"
        }
        # With dynamic sizes, `main` finds them and passes them on ahead of its own arguments.
        main = functions.get("_wrapped_jax_export_main", functions["main"])
        names = [getattr(argument.location, "name_str", "") for argument in main.arguments]
    return names[len(names) - len(exported.module_kept_var_idx) :]


def _from_exported(exported: jax.export.Exported) -> Program:
    model = exported.mlir_module_serialized
    kept = exported.module_kept_var_idx
    names = dict(zip(kept, _argument_names(exported), strict=True))
    indices = {leaf: index for index, leaf in enumerate(kept)}

    if len(exported.platforms) > 1:
        # Only this format says which is which. It also brings the unused arguments back.
        flat_arguments = tree_util.tree_structure((tuple(range(len(exported.in_avals))), {}))
        flat_results = tree_util.tree_structure(tuple(range(len(exported.out_avals))))
        flat = dataclasses.replace(exported, in_tree=flat_arguments, out_tree=flat_results)
        model = bytes(flat.serialize())
        indices = {leaf: leaf for leaf in range(len(exported.in_avals))}

    arrays = [
        Array(indices.get(leaf), names.get(leaf, ""), _dimension_names(value.shape))
        for leaf, value in enumerate(exported.in_avals)
    ]
    args, kwargs = _skeleton(exported.in_tree)
    parameters, first = [], 0
    for name, value in [*((None, each) for each in args), *sorted(kwargs.items())]:
        own = arrays[first : (first := first + len(tree_util.tree_leaves(value)))]
        root = _root_name(value, own) if name is None else name
        parameters.append(Parameter(root, _tree_of(value, iter(own)), is_positional=name is None))
    return Program(model, Interface(parameters, _result_of(exported)))


def _root_name(value: Any, arrays: Sequence[Array]) -> str | None:
    """JAX names an array by its argument, followed by its path in there."""
    for (path, _), array in zip(tree_util.tree_leaves_with_path(value), arrays, strict=True):
        if array.name:
            return array.name.removesuffix(tree_util.keystr(path))
    return None


# Functions


def _is_traced(leaf: Any) -> bool:
    """Arrays and numbers are. Flags, strings and other objects are fixed in the program."""
    return type(leaf) in _NUMBERS or (hasattr(leaf, "shape") and hasattr(leaf, "dtype"))


def _marked(function: Any, mark: str) -> set[int | str]:
    """The positions and names that `jax.jit` was given as "static" or "donate", if it made this."""
    info = getattr(function, "_jit_info", None)
    return {*(getattr(info, f"{mark}_argnums", ())), *(getattr(info, f"{mark}_argnames", ()))}


def _identifiers(names: Sequence[str]) -> list[str]:
    chosen: list[str] = []
    for name in names:
        identifier = name if name.isidentifier() else re.sub(r"\W+|^(?=\d)", "_", name.rstrip("]"))
        while identifier in chosen or keyword.iskeyword(identifier) or not identifier:
            identifier += "_"
        chosen.append(identifier)
    return chosen


@dataclasses.dataclass(frozen=True)
class _Leaf:
    value: Any
    path: str
    # None for a constant.
    dimensions: dict[int, Dimension] | None


class _Trace:
    """JAX sees one positional argument for each of the example's, with None for each constant."""

    def __init__(self, function: Callable[..., Any], example: Example) -> None:
        self.function, self.example = function, example
        self.names = [*example.positional_names(function), *example.kwargs]
        self.identifiers = _identifiers(self.names)
        self.values = [*example.args, *example.kwargs.values()]
        self.definition: Any = tree_util.tree_structure(self.values)

        static = _marked(function, "static")
        self.leaves = []
        for index, value in enumerate(self.values):
            position = index if index < len(example.args) else None
            is_static = bool(static & {position, self.names[index]})
            for keys, leaf in tree_util.tree_leaves_with_path(value):
                path = self.identifiers[index] + tree_util.keystr(keys)
                dimensions = None
                if _is_traced(leaf) and not is_static:
                    dimensions = example.dimensions(position, path, len(getattr(leaf, "shape", ())))
                self.leaves.append(_Leaf(leaf, path, dimensions))

    def export(self) -> Program:
        positional_count = len(self.example.args)

        def traced(*arguments: Any) -> Any:
            given = iter(tree_util.tree_leaves(arguments))
            values = self.definition.unflatten(
                [leaf.value if leaf.dimensions is None else next(given) for leaf in self.leaves]
            )
            keywords = dict(zip(self.example.kwargs, values[positional_count:], strict=True))
            return self.function(*values[:positional_count], **keywords)

        # JAX takes the names in its program and in its messages from these.
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in self.identifiers])
        traced.__signature__ = signature  # type: ignore[attr-defined]
        traced.__name__ = getattr(self.function, "__name__", "model")

        marked = _marked(self.function, "donate")
        donated = [
            index
            for index, name in enumerate(self.names)
            if name in marked or (index in marked and index < positional_count)
        ]
        jitted = jax.jit(traced, keep_unused=True, donate_argnums=donated)
        exported = jax.export.export(jitted, platforms=["cpu"])(*self._abstract_values())

        trees = self._trees(exported)
        parameters = [
            Parameter(name, _tree_of(value, trees), index < positional_count)
            for index, (name, value) in enumerate(zip(self.names, self.values, strict=True))
        ]
        return Program(exported.mlir_module_serialized, Interface(parameters, _result_of(exported)))

    def _trees(self, exported: jax.export.Exported) -> Iterator[Tree]:
        indices = itertools.count()
        for leaf in self.leaves:
            if leaf.dimensions is None:
                yield Constant(leaf.value)
            else:
                index = next(indices)
                yield Array(index, leaf.path, _dimension_names(exported.in_avals[index].shape))

    def _abstract_values(self) -> Any:
        bounds = {
            f"{dimension.name} <= {dimension.largest}"
            for leaf in self.leaves
            for dimension in (leaf.dimensions or {}).values()
            if dimension.largest is not None
        }
        scope = jax.export.SymbolicScope(sorted(bounds))
        return self.definition.unflatten([_abstract_value(leaf, scope) for leaf in self.leaves])


def _abstract_value(leaf: _Leaf, scope: jax.export.SymbolicScope) -> Any:
    value = leaf.value
    if leaf.dimensions is None:
        return None
    if type(value) in _NUMBERS:
        return value

    if not isinstance(value, jax.Array | jax.ShapeDtypeStruct):
        value = as_numpy(value)
    dtype = value.dtype
    if isinstance(dtype, np.dtype):
        dtype = dtype.newbyteorder("=")
        if (narrow := jax.dtypes.canonicalize_dtype(dtype)) != dtype:
            raise InputError(
                f"{leaf.path}: JAX would narrow {dtype} to {narrow}; convert it, or set "
                "jax_enable_x64"
            )

    shape = list(value.shape)
    for axis, dimension in leaf.dimensions.items():
        (shape[axis],) = jax.export.symbolic_shape(dimension.name, scope=scope)
    return jax.ShapeDtypeStruct(shape, dtype, weak_type=getattr(value, "weak_type", False))


def new_table() -> Callable[[], dict[Hashable, Any]]:
    """Gives the same dict each time, until `jax.clear_caches` asks that all be traced again."""
    table: Callable[[], dict[Hashable, Any]] = functools.cache(dict)
    register_cache(table, "tegula.jit")
    return table


def _configuration() -> Hashable:
    """All settings that tracing depends on. JAX's own list of them lacks the kind of new keys."""
    return config.trace_context(), config.default_prng_impl.value, config.enable_custom_prng.value


class CallKinds:
    """Keys that are equal for two calls of a function only if one module serves both."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # Which numbers are static takes longer to find out than a call may.
        self._has_static = bool(_marked(function, "static"))

    def call(self, args: Any, kwargs: Any) -> Hashable | None:
        """A quick one, which also tells dynamic sizes apart. None while JAX traces the caller."""
        leaves, definition = tree_util.default_registry.flatten((args, kwargs))
        key: list[Any] = [definition, _configuration()]
        for leaf in leaves:
            if type(leaf) is np.ndarray:
                key += leaf.shape, leaf.dtype
            elif isinstance(leaf, jax.core.Tracer):
                return None
            else:
                key.append(_kind_of(leaf, _is_traced(leaf), {}))
                if self._has_static and type(leaf) in _NUMBERS:
                    key.append(repr(leaf))
        return tuple(key)

    def program(self, example: Example) -> Hashable:
        trace = _Trace(self._function, example)
        kinds = (
            _kind_of(leaf.value, leaf.dimensions is not None, leaf.dimensions or {})
            for leaf in trace.leaves
        )
        return (
            trace.definition,
            len(example.args),
            tuple(example.kwargs),
            _configuration(),
            *kinds,
        )


def _kind_of(leaf: Any, is_traced: bool, dimensions: dict[int, Dimension]) -> Hashable:
    if not is_traced:
        if not isinstance(leaf, Hashable):
            raise InputError(f"expected arrays or what can be hashed, got {type(leaf).__name__}")
        return (type(leaf), repr(leaf) if type(leaf) in _NUMBERS else leaf)
    if type(leaf) in _NUMBERS:
        return type(leaf).__name__
    shape = tuple(dimensions.get(axis, size) for axis, size in enumerate(leaf.shape))
    return (shape, leaf.dtype, getattr(leaf, "weak_type", False))
