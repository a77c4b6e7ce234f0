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
from tegula._sharding import Sharding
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

# For each array: its name, element type and shape, and then perhaps the fields of its sharding.
_Described = Sequence[Sequence[Any]]
# A function's name, arguments and results, as the extension gives them.
Signature = tuple[str, _Described, _Described]
_PLAIN_KINDS = {"tuple": _native.Kind.TUPLE, "list": _native.Kind.LIST, "dict": _native.Kind.DICT}


@dataclass(frozen=True)
class ArrayType:
    """One array among a function's arguments or results."""

    name: str
    dtype: np.dtype[Any]
    # A dynamic size is its name, or None if it has none.
    shape: tuple[int | str | None, ...]
    # With it, `shape` is that of one process's shard.
    sharding: Sharding | None = None

    @property
    def whole_shape(self) -> tuple[int | str | None, ...]:
        return self.sharding.whole_shape(self.shape) if self.sharding else self.shape

    def __str__(self) -> str:
        def text_of(shape: Sequence[int | str | None]) -> str:
            return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"

        text = f"{self.name}{': ' if self.name else ''}{self.dtype}{text_of(self.shape)}"
        return f"{text} of {text_of(self.whole_shape)}" if self.sharding else text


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
        numbers = self._describe(module.signature(number), interface)
        interface = self._interface
        parameters = []
        for position, each in enumerate(interface.parameters):
            if not _is_bound(each, numbers):
                node = _node_of(each.tree, each.name or f"argument {position}", numbers)
                is_required = any(leaf.index in numbers for leaf in arrays_in(each.tree))
                parameters.append(
                    _native.Parameter(each.name, node, each.is_positional, is_required)
                )
        indices: dict[int | None, int] = {index: index for index in range(len(self.results))}
        result = _node_of(interface.result, "out", indices)
        if written := list(interface.written.values()):
            result = _followed_by(result, written)
        maker = maker_of_results(tensors=tensors, is_from_torch=interface.is_from_torch)
        super().__init__(session, number, parameters, result, interface.draw_seed, maker)

    def _describe(self, signature: Signature, interface: Interface | None) -> dict[int | None, int]:
        """Gives the place in the signature of each of the model's arguments that is there."""
        self.name, arguments, results = signature
        self._interface = interface = interface or _flat_interface(arguments, results)
        argument_leaves = _remaining_arguments(interface, [each[0] for each in arguments])
        written = interface.written.values()
        result_leaves = {leaf.index: leaf for leaf in (*written, *arrays_in(interface.result))}
        if len(argument_leaves) != len(arguments) or set(result_leaves) != set(range(len(results))):
            raise InputError(f"function {self.name}: its metadata does not fit its signature")

        self.arguments = tuple(map(_type_of, arguments, argument_leaves))
        self.results = tuple(_type_of(each, result_leaves[i]) for i, each in enumerate(results))

        numbers = {leaf.index: number for number, leaf in enumerate(argument_leaves)}
        self._argument_types = {index: self.arguments[number] for index, number in numbers.items()}
        self._parameters_given = [
            each for each in interface.parameters if not _is_bound(each, numbers)
        ]
        return numbers

    def _position_of(self, argument: int | str) -> int:
        for position, each in enumerate(self._parameters_given):
            if argument == each.name or (each.is_positional and argument == position):
                return position
        raise InputError(f"function {self.name} has no argument {argument!r}")

    # With one process, a shard is the whole.

    def shard(self, argument: int | str, whole: Any, /) -> Any:
        """This process's shards of the whole value of an argument, given by position or name."""
        self._position_of(argument)
        return whole

    def gather(self, results: Any, /) -> Any:
        """The whole results, from those of a call. All processes call it, with None in the same
        places for what is not wanted."""
        return results

    def whole(self, /, *args: Any, **kwargs: Any) -> Any:
        """A call that takes whole arguments, and gives every process the whole results."""
        return self(*args, **kwargs)

    def __repr__(self) -> str:
        arguments, results = (", ".join(map(str, each)) for each in (self.arguments, self.results))
        return f"{self.name}({arguments}) -> ({results})"


def _is_bound(parameter: Parameter, numbers: Mapping[int | None, int]) -> bool:
    """Whether the compiler has bound all of its arrays to the files of `parameters`."""
    used = [leaf.index for leaf in arrays_in(parameter.tree) if leaf.index is not None]
    return bool(used) and not any(index in numbers for index in used)


def _followed_by(result: _native.Node, others: Sequence[Array]) -> _native.Node:
    """A tuple of the result and those arrays. `out=` still has the structure of the result."""
    arrays = [_native.Node(_native.Kind.ARRAY, each.index or 0, each.name) for each in others]
    absent = [None] * len(arrays)
    return _native.Node(
        _native.Kind.OTHER, children=[result, *arrays], split=lambda out: (out, *absent), join=tuple
    )


def _flat_interface(arguments: _Described, results: _Described) -> Interface:
    """For a model that came as a file. Its results are a named tuple if their names allow it."""
    names = [each[0] for each in arguments]
    parameters = [
        Parameter(name if name and names.count(name) == 1 else None, Array(index, name))
        for index, name in enumerate(names)
    ]

    names = [each[0] for each in results]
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


def _type_of(described: Sequence[Any], leaf: Array) -> ArrayType:
    name, element_type, sizes = described[:3]
    cut = described[3] if len(described) > 3 else None
    sharding = Sharding(tuple(cut[0]), tuple(cut[1]), cut[2]) if cut else None

    # The model has named the sizes of the whole.
    names = dict(leaf.dimensions)
    if sharding:
        names = {
            axis - sharding.is_stacked: size if count == 1 else f"{size}/{count}"
            for axis, count in enumerate(sharding.parts)
            if (size := names.get(axis))
        }
    shape = tuple(names.get(axis) if size < 0 else size for axis, size in enumerate(sizes))
    return ArrayType(leaf.name or name, dtype_of(element_type), shape, sharding)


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
        if wrapping := tree.wrapping:
            return _native.Node(
                _native.Kind.OTHER,
                children=[array],
                split=lambda value: (wrapping.unwrap(path, value),),
                join=lambda arrays: wrapping.wrap(*arrays),
            )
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
