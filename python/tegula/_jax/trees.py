"""Describes pytrees as the package's trees, and tells their traced leaves from the fixed ones."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax import tree_util

from tegula._static import attributes_of, describe
from tegula._trees import Array, Constant, Container, Tree

NUMBERS = (int, float, complex)


def is_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and hasattr(leaf, "dtype") and not isinstance(leaf, type)


def sharding_of(leaf: Any) -> Any:
    """None unless it is one of JAX's arrays, or the type of one, on several devices."""
    if not isinstance(leaf, jax.Array | jax.ShapeDtypeStruct) or isinstance(leaf, jax.core.Tracer):
        return None
    return leaf.sharding if leaf.sharding is not None and leaf.sharding.num_devices > 1 else None


def _are_traced(value: Any, is_number: Callable[[Any], bool]) -> list[bool]:
    """An Equinox module's numbers are its settings, which must not be trained as arrays are."""
    module = getattr(sys.modules.get("equinox"), "Module", ())
    return [
        is_array(leaf) or (leaf is part and is_number(leaf))
        for part in tree_util.tree_leaves(value, lambda node: isinstance(node, module))
        for leaf in tree_util.tree_leaves(part)
    ]


def traced_in_argument(value: Any) -> list[bool]:
    """For each leaf. Arrays and numbers are. Flags, strings and other objects are fixed."""
    return _are_traced(value, lambda leaf: type(leaf) in NUMBERS)


def traced_in_result(value: Any) -> list[bool]:
    """The same, but a flag becomes an array too, as it does in `jax.jit`."""
    return _are_traced(value, lambda leaf: isinstance(leaf, NUMBERS))


def _one_level(value: Any) -> tuple[list[Any], list[Any], Any]:
    """The keys and the children of a pytree's root, and what puts them together again."""
    is_root = iter([True])
    pairs, definition = tree_util.tree_flatten_with_path(value, lambda _: not next(is_root, False))
    return [path[-1] if path else None for path, _ in pairs], [x for _, x in pairs], definition


def tree_of(value: Any, leaves: Iterator[Tree]) -> Tree:
    """The structure of `value`, with the next of `leaves` for each of its own."""
    if value is None:
        return Constant(None)
    keys, values, definition = _one_level(value)
    if keys and keys[0] is None:
        return next(leaves)

    children = [tree_of(child, leaves) for child in values]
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


def skeleton(definition: Any) -> Any:
    return definition.unflatten([object() for _ in range(definition.num_leaves)])


def dimension_names(shape: Sequence[Any]) -> dict[int, str]:
    return {axis: str(size) for axis, size in enumerate(shape) if jax.export.is_symbolic_dim(size)}


def result_arrays(values: Sequence[Any]) -> Iterator[Array]:
    return (Array(index, "", dimension_names(x.shape)) for index, x in enumerate(values))
