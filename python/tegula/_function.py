"""A function of a loaded module: its signature, joined with the trees that Python sees."""

import contextlib
import copy
import keyword
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tegula import _native
from tegula._arrays import dtype_of
from tegula._errors import InputError
from tegula._results import maker_of_results
from tegula._trees import (
    Array,
    Constant,
    Container,
    Interface,
    Parameter,
    Tree,
    arrays_in,
    check_constant,
    child_paths,
    children_of,
    joiner_of,
)

_Described = Sequence[tuple[str, int, Sequence[int]]]
_PLAIN_KINDS = {"tuple": _native.Kind.TUPLE, "list": _native.Kind.LIST, "dict": _native.Kind.DICT}


@dataclass(frozen=True)
class ArrayType:
    """One array among a function's arguments or results."""

    name: str
    dtype: np.dtype[Any]
    # A dynamic size is its name, or None if it has none.
    shape: tuple[int | str | None, ...]

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.name}{': ' if self.name else ''}{self.dtype}[{sizes}]"


class Function(_native.Function):
    """Call it as the model was called. `out=` takes arrays for the results, in their structure."""

    name: str
    arguments: tuple[ArrayType, ...]
    results: tuple[ArrayType, ...]

    def __init__(
        self,
        module: _native.Module,
        session: _native.Session,
        number: int,
        interface: Interface | None,
        tensors: bool,
    ) -> None:
        self.name, arguments, results = module.signature(number)
        interface = interface or _flat_interface(arguments, results)
        argument_leaves = _remaining_arguments(interface, [name for name, _, _ in arguments])
        written = list(interface.written.values())
        result_leaves = {leaf.index: leaf for leaf in (*written, *arrays_in(interface.result))}
        if len(argument_leaves) != len(arguments) or set(result_leaves) != set(range(len(results))):
            raise InputError(f"function {self.name}: its metadata does not fit its signature")

        self.arguments = tuple(map(_type_of, arguments, argument_leaves))
        self.results = tuple(_type_of(each, result_leaves[i]) for i, each in enumerate(results))

        numbers = {leaf.index: number for number, leaf in enumerate(argument_leaves)}
        parameters = []
        for position, each in enumerate(interface.parameters):
            used = [leaf.index for leaf in arrays_in(each.tree) if leaf.index is not None]
            is_required = any(index in numbers for index in used)
            if is_required or not used:  # Else it has been bound to the files of `parameters`.
                node = _node_of(each.tree, each.name or f"argument {position}", numbers)
                parameters.append(
                    _native.Parameter(each.name, node, each.is_positional, is_required)
                )
        result = _node_of(interface.result, "out", {index: index for index in range(len(results))})
        if written:
            result = _followed_by(result, written)
        maker = maker_of_results(tensors=tensors, is_from_torch=interface.is_from_torch)
        super().__init__(session, number, parameters, result, interface.draw_seed, maker)

    def __repr__(self) -> str:
        arguments, results = (", ".join(map(str, each)) for each in (self.arguments, self.results))
        return f"{self.name}({arguments}) -> ({results})"


def _followed_by(result: _native.Node, others: Sequence[Array]) -> _native.Node:
    """A tuple of the result and those arrays. `out=` still has the structure of the result."""
    arrays = [_native.Node(_native.Kind.ARRAY, each.index or 0, each.name) for each in others]
    absent = [None] * len(arrays)
    return _native.Node(
        _native.Kind.OTHER, children=[result, *arrays], split=lambda out: (out, *absent), join=tuple
    )


def _flat_interface(arguments: _Described, results: _Described) -> Interface:
    """For a model that came as a file. Its results are a named tuple if their names allow it."""
    names = [name for name, _, _ in arguments]
    parameters = [
        Parameter(name if name and names.count(name) == 1 else None, Array(index, name))
        for index, name in enumerate(names)
    ]

    names = [name for name, _, _ in results]
    leaves = [Array(index) for index in range(len(names))]
    if len(leaves) == 1:
        return Interface(parameters, leaves[0])
    are_fields = len(set(names)) == len(names) > 0 and all(
        name.isidentifier() and not keyword.iskeyword(name) and name[0] != "_" for name in names
    )
    if are_fields:
        return Interface(parameters, Container("namedtuple", leaves, names, "Results"))
    return Interface(parameters, Container("tuple", leaves))


def _remaining_arguments(interface: Interface, names: Sequence[str]) -> list[Array]:
    """The model's arguments, in order, without those that the compiler bound to files."""
    leaves = [leaf for each in interface.parameters for leaf in arrays_in(each.tree)]
    by_index = {leaf.index: leaf for leaf in leaves if leaf.index is not None}
    ordered = [by_index[index] for index in sorted(by_index)]
    if len(ordered) == len(names):
        return ordered
    kept = set(names)
    return [leaf for leaf in ordered if leaf.name in kept]


def _type_of(described: tuple[str, int, Sequence[int]], leaf: Array) -> ArrayType:
    name, element_type, sizes = described
    shape = tuple(leaf.dimensions.get(i) if size < 0 else size for i, size in enumerate(sizes))
    return ArrayType(leaf.name or name, dtype_of(element_type), shape)


def _as_it_is_now(value: Any) -> Any:
    """A copy of what is mutable and compares by content, so that a later change of it is seen."""
    if not isinstance(value, Hashable):
        with contextlib.suppress(Exception):
            if (copied := copy.deepcopy(value)) == value:
                return copied
    return value


def _checked(check: Callable[[Any], None], value: Any) -> tuple[Any]:
    check(value)
    return (value,)


def _node_of(tree: Tree, path: str, numbers: Mapping[int | None, int]) -> _native.Node:
    if isinstance(tree, Array):
        if tree.index not in numbers:
            return _native.Node(_native.Kind.UNUSED)
        array = _native.Node(_native.Kind.ARRAY, numbers[tree.index], path)
        if tree.check is None:
            return array
        return _native.Node(
            _native.Kind.OTHER, children=[array], split=partial(_checked, tree.check)
        )
    if isinstance(tree, Constant):
        value = _as_it_is_now(tree.value)
        check = partial(check_constant, Constant(value), path)
        return _native.Node(_native.Kind.CONSTANT, constant=value, split=check)

    kind = _PLAIN_KINDS.get(tree.kind) if tree.join is None else None
    children = zip(tree.children, child_paths(tree, path), strict=True)
    return _native.Node(
        kind or _native.Kind.OTHER,
        children=[_node_of(child, child_path, numbers) for child, child_path in children],
        keys=tree.keys,
        split=partial(children_of, tree, path),
        join=joiner_of(tree),
    )
