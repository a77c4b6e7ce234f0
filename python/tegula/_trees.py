"""How a function's Python arguments and results relate to the flat lists that a module has.

A tree's leaves are arrays and constants. It is saved in the module as JSON, so a loaded module
takes and returns the same containers with no framework at hand. Only a class of the user's cannot
be saved: it comes back as a named tuple if it was one, and otherwise as a `Record`.
"""

import collections
import json
import keyword
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from tegula._errors import InputError
from tegula._static import describe


class Record(dict[str, Any]):
    """Stands in for an object of a class that a loaded module does not know. Its fields can be read
    as keys or as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Wrapping(Protocol):
    """Between an array and an object of the model's that holds it, as a DTensor does its shard."""

    def wrap(self, shard: Any) -> Any: ...
    def unwrap(self, path: str, value: Any) -> Any: ...


@dataclass(frozen=True)
class Array:
    # Its place among the model's arguments (weights are not counted) or results. None for an
    # argument that the model does not take, because it is unused.
    index: int | None
    # Its path, such as "batch['ids']". For an argument, the model must call it the same.
    name: str = ""
    # The names of its dynamic dimensions, by axis.
    dimensions: Mapping[int, str] = field(default_factory=dict)
    # In the process that traced it: raises an error for a caller's array that the model would read
    # otherwise than it read the example.
    check: Callable[[Any], None] | None = None
    wrapping: Wrapping | None = None  # Also only in that process.


@dataclass(frozen=True)
class Constant:
    """What was fixed when the model was traced, such as None or a flag."""

    value: Any


@dataclass(frozen=True)
class Container:
    # The keys of a dict are its own, and those of a named tuple or a record are its attributes.
    kind: Literal["tuple", "list", "dict", "namedtuple", "record"]
    children: Sequence["Tree"]
    keys: Sequence[Any] = ()
    class_name: str = ""
    # For a class of the user's, in the process that traced it: from an object to its children (or
    # to None, if it is of another class), and back.
    split: Callable[[Any], Sequence[Any] | None] | None = None
    join: Callable[[Sequence[Any]], Any] | None = None
    # What else of such an object the program was traced for, as `describe` gives it: all that JAX
    # keeps beside its children, and those parts that are attributes, by name.
    static_data: str | None = None
    static_fields: Mapping[str, str] = field(default_factory=dict)


Tree = Array | Constant | Container


@dataclass(frozen=True)
class Parameter:
    """One of a function's Python parameters. Those that may be given by position come first."""

    name: str | None
    tree: Tree
    is_positional: bool = True


@dataclass(frozen=True)
class Interface:
    parameters: Sequence[Parameter]
    result: Tree
    # In the process that traced the model: a seed for each call, from its framework's generator.
    draw_seed: Callable[[], int] | None = None
    # By the index of each argument that the model writes to: the result that has its new value.
    written: Mapping[int, Array] = field(default_factory=dict)
    # Whether the model's own results were PyTorch's tensors, so that its users expect their ways.
    is_from_torch: bool = False
    # Whether each of the processes that run it has traced and compiled a module of its own.
    is_one_ranks: bool = False


@dataclass(frozen=True)
class Unsaved:
    """A loaded constant that JSON could not hold. It equals nothing that a caller has."""

    class_name: str
    # Of a function in a field, which a call cannot leave out. One that is described alike passes.
    description: str | None = None

    def __repr__(self) -> str:
        return self.description or (
            f"the {self.class_name} that the function was compiled with (leave it out)"
        )


def arrays_in(tree: Tree) -> Iterator[Array]:
    if isinstance(tree, Array):
        yield tree
    elif isinstance(tree, Container):
        for child in tree.children:
            yield from arrays_in(child)


def arrays_of(parameters: Sequence[Parameter]) -> list[Array]:
    return [array for each in parameters for array in arrays_in(each.tree)]


def child_paths(container: Container, path: str) -> list[str]:
    if container.kind in ("namedtuple", "record"):
        return [f"{path}.{key}" for key in container.keys]
    return [f"{path}[{key!r}]" for key in container.keys or range(len(container.children))]


def check_constant(constant: Constant, path: str, value: Any) -> tuple[()]:
    expected = constant.value
    if isinstance(expected, float) and isinstance(value, float):
        is_same = expected.hex() == value.hex()  # Which NaN passes, and the other zero does not.
    elif isinstance(expected, Unsaved) and expected.description and callable(value):
        is_same = describe(value) == expected.description
    else:
        is_same = isinstance(value, type(expected)) and bool(value == expected)
    if not is_same:
        got = type(value).__name__ if hasattr(value, "shape") else repr(value)
        raise InputError(f"{path} was fixed at compile time: expected {expected!r}, got {got}")
    return ()


def _static_data_of(value: Any) -> tuple[str, str] | None:
    """The name of a value's class and its static data, if that is known."""
    if isinstance(value, Record):
        return vars(value).get("_static")
    if type(value) in (dict, list, tuple) or not (jax := sys.modules.get("jax")):
        return None
    registry = jax.tree_util.default_registry
    node = registry.flatten_one_level(value) if registry.is_node(type(value)) else None
    return (type(value).__name__, describe(node[1])) if node else None


def _check_static(container: Container, path: str, value: Any) -> None:
    """A stand-in may leave out what is static, as a call may leave out a constant."""

    def require(place: str, expected: str, got: str) -> None:
        if got != expected:
            raise InputError(
                f"{path}: got {type(value).__name__} with other static fields: {place} was fixed "
                f"at compile time: expected {expected}, got {got}"
            )

    for name, expected in container.static_fields.items():
        if hasattr(value, name):
            require(name, expected, describe(getattr(value, name)))
    if container.static_data is not None and (found := _static_data_of(value)):
        class_name, data = found
        is_stand_in = container.kind != "record" or data in ("None", "()")
        if class_name == container.class_name or not is_stand_in:
            require("its data", container.static_data, data)


def children_of(container: Container, path: str, value: Any) -> Sequence[Any]:
    """The parts of a caller's value, which may also be a plain container that is shaped alike."""
    kind, keys, count = container.kind, container.keys, len(container.children)
    got = type(value).__name__
    if container.split and (parts := container.split(value)) is not None:
        return parts

    _check_static(container, path, value)
    if container.split and got == container.class_name and kind in ("record", "tuple"):
        got += " with other static fields"
    elif keys and isinstance(value, Mapping):
        if value.keys() == set(keys):
            return [value[key] for key in keys]
        got += f" with {list(value)}"
    elif kind in ("namedtuple", "record") and all(hasattr(value, key) for key in keys):
        return [getattr(value, key) for key in keys]
    elif isinstance(value, tuple | list):
        if len(value) == count and (
            not keys or (kind == "namedtuple" and got in ("tuple", "list"))
        ):
            return value
        got += f" of {len(value)}"

    expected = f"with {list(keys)}" if keys else f"of {count}"
    raise InputError(f"{path}: expected {container.class_name or kind} {expected}, got {got}")


def joiner_of(container: Container) -> Callable[[Sequence[Any]], Any]:
    """What makes the container out of its children."""
    keys, name = container.keys, container.class_name
    if container.join:
        return container.join
    if container.kind == "namedtuple":
        name = name if name.isidentifier() and not keyword.iskeyword(name) else "Tuple"
        define: Any = collections.namedtuple  # mypy knows it only with literal arguments.
        return define(name, keys, rename=True)._make  # type: ignore[no-any-return]
    if container.kind in ("tuple", "list"):
        return tuple if container.kind == "tuple" else list
    if container.kind == "dict":
        return lambda children: dict(zip(keys, children, strict=True))

    def join_record(children: Sequence[Any]) -> Record:
        record = Record(zip(keys, children, strict=True))
        if container.static_data is not None:  # It may be passed to another call.
            vars(record)["_static"] = name, container.static_data
        return record

    return join_record


# A module's metadata. Later releases must read it, so its keys are only ever added to.

_METADATA_KEY = "tegula.python"


def encode(interfaces: Mapping[str, Interface]) -> bytes:
    functions = {
        name: {
            "parameters": [
                {"name": each.name, "positional": each.is_positional, **_encode_tree(each.tree)}
                for each in interface.parameters
            ],
            "result": _encode_tree(interface.result),
            "written": [[index, _encode_tree(leaf)] for index, leaf in interface.written.items()],
            "from_torch": interface.is_from_torch,
            **({"one_ranks": True} if interface.is_one_ranks else {}),
        }
        for name, interface in interfaces.items()
    }
    return json.dumps({_METADATA_KEY: functions}, separators=(",", ":")).encode()


def decode(metadata: bytes) -> dict[str, Interface]:
    """The interfaces by their functions' names. Metadata of someone else's has none."""
    try:
        functions = json.loads(metadata)[_METADATA_KEY]
    except (ValueError, LookupError, TypeError, RecursionError):
        return {}
    try:
        return {name: _decode_interface(saved) for name, saved in functions.items()}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"the module's metadata is damaged: {error!r}") from None


def _decode_interface(saved: Any) -> Interface:
    parameters = [
        Parameter(each["name"], _decode_tree(each), each["positional"])
        for each in saved["parameters"]
    ]
    written = {index: _decode_array(leaf) for index, leaf in saved.get("written", ())}
    result, is_from_torch = _decode_tree(saved["result"]), bool(saved.get("from_torch"))
    return Interface(parameters, result, None, written, is_from_torch, "one_ranks" in saved)


def _encode_tree(tree: Tree, is_field: bool = False) -> Any:
    if isinstance(tree, Array):
        dimensions = sorted(tree.dimensions.items())
        return {"kind": "array", "index": tree.index, "path": tree.name, "dimensions": dimensions}
    if isinstance(tree, Constant):
        value = _encode_value(tree.value)
        if is_field and callable(tree.value) and hasattr(tree.value, "__qualname__"):
            value["description"] = describe(tree.value)
        return {"kind": "constant", "value": value}
    return {
        "kind": tree.kind,
        "children": [_encode_tree(child, tree.kind == "record") for child in tree.children],
        "keys": [_encode_key(key) for key in tree.keys],
        "class": tree.class_name,
        "static_data": tree.static_data,
        "static_fields": tree.static_fields,
    }


def _decode_array(saved: Any) -> Array:
    return Array(saved["index"], saved["path"], dict(saved["dimensions"]))


def _decode_tree(saved: Any) -> Tree:
    if saved["kind"] == "array":
        return _decode_array(saved)
    if saved["kind"] == "constant":
        return Constant(_decode_value(saved["value"]))
    children = [_decode_tree(child) for child in saved["children"]]
    keys = [_decode_value(key) for key in saved["keys"]]
    if len(keys) != (0 if saved["kind"] in ("tuple", "list") else len(children)):
        raise ValueError("a container's keys do not match its children")
    return Container(
        saved["kind"],
        children,
        keys,
        saved["class"],
        static_data=saved.get("static_data"),
        static_fields=dict(saved.get("static_fields", {})),
    )


def _encode_key(key: Any) -> Any:
    """Keys must stay distinct, so one that JSON cannot hold is saved as its text."""
    encoded = _encode_value(key)
    return encoded if _decode_value(encoded) == key else str(key)


def _encode_value(value: Any) -> Any:
    if isinstance(value, float):
        return {"float": value.hex()}  # JSON has no infinity and no NaN.
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, tuple):
        return [_encode_value(item) for item in value]
    return {"class": type(value).__name__}


def _decode_value(saved: Any) -> Any:
    if isinstance(saved, list):
        return tuple(_decode_value(item) for item in saved)
    if isinstance(saved, dict) and "float" in saved:
        return float.fromhex(saved["float"])
    if isinstance(saved, dict):
        return Unsaved(saved["class"], saved.get("description"))
    return saved
