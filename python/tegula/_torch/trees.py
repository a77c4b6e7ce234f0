"""Describes arguments and results as the package's trees.

PyTorch takes apart only the classes that are registered with it. Here any other object that holds
tensors is taken apart too, by its attributes. That is how a model may take or return a cache.
"""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tegula._errors import InputError
from tegula._trees import Array, Constant, Container, Tree, child_paths, joiner_of

_SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool


def is_array(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray | _SYMBOLIC)


def _registered(class_: Any, context: Any, children: Sequence[Tree]) -> Container:
    """A node of PyTorch's pytrees. What its context means depends on its class."""
    if class_ in (tuple, list):
        return Container(class_.__name__, children)
    if class_ is dict:
        return Container("dict", children, context)
    node = pytree.SUPPORTED_NODES[class_]

    def split(value: Any) -> Sequence[Any] | None:
        if pytree._get_node_type(value) is not class_:
            return None
        parts, found = node.flatten_fn(value)
        return list(parts) if found == context else None

    def join(parts: Sequence[Any]) -> Any:
        return node.unflatten_fn(list(parts), context)

    if not isinstance(class_, type):
        return Container("namedtuple", children, context._fields, context.__name__, split, join)
    container = Container("tuple", children, (), class_.__name__, split, join)
    is_record = dataclasses.is_dataclass(class_)
    if issubclass(class_, Mapping) and isinstance(context, list) and len(context) == len(children):
        return dataclasses.replace(container, kind="record" if is_record else "dict", keys=context)
    if is_record and isinstance(context, list) and context and len(context[0]) == len(children):
        absent = dict.fromkeys(context[1], "None")
        return dataclasses.replace(container, kind="record", keys=context[0], static_fields=absent)
    return container


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, type | torch.nn.Module) or callable(value):
        return {}
    if hasattr(value, "__dict__"):
        return dict(vars(value))
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {field.name: getattr(value, field.name) for field in fields}


def _by_attributes(class_: Any, names: list[str], children: Sequence[Tree]) -> Container:
    def split(value: Any) -> Sequence[Any] | None:
        found = _attributes(value) if type(value) is class_ else {}
        return [found[name] for name in names] if found.keys() == set(names) else None

    def join(parts: Sequence[Any]) -> Any:
        value = object.__new__(class_)
        for name, part in zip(names, parts, strict=True):
            object.__setattr__(value, name, part)
        return value

    return Container("record", children, names, class_.__name__, split, join)


def outline(value: Any, ancestors: tuple[int, ...] = ()) -> Tree:
    """A value's structure. Each leaf is a `Constant` that holds it, arrays too."""
    if is_array(value) or id(value) in ancestors:
        return Constant(value)

    def outlines(parts: Any) -> list[Tree]:
        return [outline(part, (*ancestors, id(value))) for part in parts]

    class_ = pytree._get_node_type(value)
    if class_ in pytree.SUPPORTED_NODES:
        parts, context = pytree.SUPPORTED_NODES[class_].flatten_fn(value)
        return _registered(class_, context, outlines(parts))
    if isinstance(value, tuple | list):
        return Container("tuple" if isinstance(value, tuple) else "list", outlines(value))

    attributes = _attributes(value)
    if isinstance(value, dict):
        tree = Container("dict", outlines(value.values()), list(value))
    else:
        tree = _by_attributes(type(value), list(attributes), outlines(attributes.values()))
    return tree if any(map(is_array, leaves_of(tree))) else Constant(value)


def outline_of_spec(spec: Any, leaves: list[Any]) -> Tree:
    """The same for one of PyTorch's own descriptions. It takes its leaves from the list."""
    if spec.is_leaf():
        return Constant(leaves.pop(0))
    specs = spec.children() if hasattr(spec, "children") else spec.children_specs  # As in 2.8.
    children = [outline_of_spec(child, leaves) for child in specs]
    return _registered(spec.type, spec.context, children)


def leaves_of(tree: Tree) -> list[Any]:
    if isinstance(tree, Container):
        return [leaf for child in tree.children for leaf in leaves_of(child)]
    return [tree.value if isinstance(tree, Constant) else tree]


def skeleton(tree: Tree) -> Any:
    """Equal for trees that differ only in their leaves."""
    if not isinstance(tree, Container):
        return None
    return tree.kind, tree.class_name, tuple(tree.keys), tuple(map(skeleton, tree.children))


def with_leaves(tree: Tree, path: str, replace: Callable[[Any, str], Tree]) -> Tree:
    """`replace` gets each leaf's value, or its `Array`, and its path."""
    if not isinstance(tree, Container):
        return replace(leaves_of(tree)[0], path)
    pairs = zip(tree.children, child_paths(tree, path), strict=True)
    return dataclasses.replace(tree, children=[with_leaves(*pair, replace) for pair in pairs])


def rebuild(tree: Tree, arrays: Sequence[Any]) -> Any:
    """A new value of this structure, which a model may change as it likes."""
    if isinstance(tree, Array):
        return arrays[tree.index or 0]
    if isinstance(tree, Container):
        return joiner_of(tree)([rebuild(child, arrays) for child in tree.children])
    try:
        return copy.deepcopy(tree.value) if _attributes(tree.value) else tree.value
    except TypeError as error:
        raise InputError(f"cannot copy an argument of {type(tree.value)}: {error}") from None
