"""Refuses a model that remembers earlier calls in plain attributes.

Only buffers last from call to call of a compiled function. Many models do set attributes, to cache
a table or to keep a result for a look, and that is no harm. So a model that changes one is called
twice, and must compute the same expression of its arguments both times.
"""

import contextlib
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.utils import _pytree as pytree

from tegula._errors import InputError
from tegula._torch import trees
from tegula._torch.calls import Call
from tegula._torch.rehearsal import beneath_vmap, spelled

_PYTORCHS_OWN = vars(torch.nn.Module()).keys()
_ABSENT = object()
_USES = "eq ne lt le gt ge bool hash mod divmod floordiv truediv mul rmul pow rpow rtruediv"

Holder = dict[Any, Any] | list[Any]


def _items(holder: Holder) -> dict[Any, Any]:
    return dict(holder) if isinstance(holder, dict) else dict(enumerate(holder))


def _is_plain_object(value: Any) -> bool:
    """Not a logger, a lock or the like, which others may be changing."""
    package = type(value).__module__.partition(".")[0]
    is_users = package == "__main__" or package not in {*sys.stdlib_module_names, "torch"}
    is_namespace = isinstance(value, types.SimpleNamespace)
    return hasattr(value, "__dict__") and not isinstance(value, type) and (is_users or is_namespace)


def _holders(module: torch.nn.Module) -> Iterator[tuple[str, Holder]]:
    """Each list and dict that holds attributes or parts of them, with a format for their paths."""
    pending = [(f"{path}.{{}}".lstrip("."), vars(each)) for path, each in module.named_modules()]
    seen = {id(holder) for _, holder in pending}
    holder: Holder
    while pending:
        path, holder = pending.pop()
        yield path, holder
        for key, value in _items(holder).items():
            if isinstance(value, torch.Tensor | torch.nn.Module) or key in _PYTORCHS_OWN:
                continue
            if isinstance(value, dict | list):
                inner, part = value, "[{!r}]"
            elif hasattr(value, "__dict__") and _is_plain_object(value):
                inner, part = vars(value), ".{}"
            else:
                continue
            if id(inner) not in seen:
                seen.add(id(inner))
                name = path.format(key).replace("{", "{{").replace("}", "}}")
                pending.append((name + part, inner))


def _is_same(old: Any, new: Any) -> bool:
    if isinstance(old, int | float | str) and isinstance(new, int | float | str):
        return repr(old) == repr(new)
    return old is new


class Snapshot:
    def __init__(self, module: torch.nn.Module) -> None:
        self._saved = [(path, holder, _items(holder)) for path, holder in _holders(module)]

    def changes(self) -> list[tuple[str, Holder, Any]]:
        """The path, the holder and the key of each attribute that has changed since."""
        found = []
        for path, holder, old in self._saved:
            new = _items(holder)
            for key in new | old:
                if not _is_same(old.get(key, _ABSENT), new.get(key, _ABSENT)):
                    found.append((path.format(key), holder, key))
        return found

    def restore(self) -> None:
        changed = {id(holder) for _, holder, _ in self.changes()}
        for _, holder, old in self._saved:
            if id(holder) in changed and isinstance(holder, list):
                holder[:] = old.values()
            elif id(holder) in changed and isinstance(holder, dict):
                holder.clear()
                holder.update(old)


class BufferAliases:
    """The plain attributes that are buffers too, as a `StaticCache`'s are in transformers' export
    helpers. PyTorch gives stand-ins only to the buffers, and cannot trace a write to the others."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        names = {id(buffer): name for name, buffer in module.named_buffers()}
        self._aliases = [
            (holder, key, names[id(value)])
            for _, holder in _holders(module)
            for key, value in _items(holder).items()
            if id(value) in names
        ]

    @contextlib.contextmanager
    def redirected(self) -> Iterator[None]:
        """To the stand-ins that the module has now."""
        earlier = [(holder, key, holder[key]) for holder, key, _ in self._aliases]
        try:
            for holder, key, name in self._aliases:
                holder[key] = operator.attrgetter(name)(self._module)
            yield
        finally:
            for holder, key, value in earlier:
                holder[key] = value


def _watched(number: Any, on_use: Callable[[], None]) -> Any:
    """The number, which reports each use but counting on. PyTorch's uses show in its calls."""
    kind: Any = type(number)

    def reporting(name: str) -> Callable[..., Any]:
        def method(self: Any, *others: Any) -> Any:
            on_use()
            return getattr(kind, name)(self, *others)

        return method

    def counting(name: str) -> Callable[..., Any]:
        def method(self: Any, other: Any) -> Any:
            result = getattr(kind, name)(self, other)
            return result if result is NotImplemented else _watched(result, on_use)

        return method

    methods = {f"__{name}__": reporting(f"__{name}__") for name in _USES.split()}
    methods |= {f"__{name}__": counting(f"__{name}__") for name in ("add", "radd", "sub", "rsub")}
    return type("Watched", (kind,), methods)(number)


class _Expressions(torch.overrides.TorchFunctionMode):
    """Gives each tensor a number, which is the same for the same expression."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers: dict[Any, int] = {}
        # By the id of a tensor: the tensor, its number, and whether it depends on an argument.
        self._tensors: dict[int, tuple[torch.Tensor, Any, bool]] = {}

    def start_call(self, module: torch.nn.Module, arguments: Sequence[torch.Tensor]) -> None:
        for key, (tensor, number, is_of_arguments) in self._tensors.items():
            if is_of_arguments:
                self._tensors[key] = tensor, ("earlier", number), True
        for name, tensor in itertools.chain(module.named_parameters(), module.named_buffers()):
            self._tensors[id(tensor)] = tensor, name, False
        for position, tensor in enumerate(arguments):
            self._tensors[id(tensor)] = tensor, ("argument", position), True

    def identify(self, tensor: torch.Tensor) -> Any:
        if id(tensor) not in self._tensors:
            tensor = beneath_vmap(tensor)
        number = "made unseen" if is_fake(tensor) else ("held", id(tensor))
        return self._tensors.setdefault(id(tensor), (tensor, number, False))[1]

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():  # As the branches of `torch.cond` are traced.
            return function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        key = name, repr(spelled((args, kwargs or {}), self.identify))
        result = function(*args, **(kwargs or {}))

        given = [self._tensors.get(id(leaf)) for leaf in pytree.tree_leaves((args, kwargs))]
        is_of_arguments = any(entry[2] for entry in given if entry)
        is_write = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        made = [args[0]] if is_write and args else pytree.tree_leaves(result)
        for place, tensor in enumerate(each for each in made if isinstance(each, torch.Tensor)):
            is_given = any(entry[0] is tensor for entry in given if entry)
            if is_given and not is_write and not name.startswith("__i"):
                continue  # It came back as it was.
            number = self._numbers.setdefault((key, place), len(self._numbers))
            for each in (tensor, beneath_vmap(tensor)) if is_write else (tensor,):
                self._tensors[id(each)] = each, number, is_of_arguments
            if id(base := beneath_vmap(tensor)) not in self._tensors:
                self._tensors[id(base)] = base, number, is_of_arguments
        return result


def require_no_memory(module: torch.nn.Module, call: Call, tensors: Sequence[Any]) -> None:
    """`tensors` are the arguments, while PyTorch traces. The attributes are left changed."""
    expressions = _Expressions()

    def outcome() -> tuple[str, list[tuple[str, Holder, Any]]]:
        before, arguments = Snapshot(module), [tensor.clone() for tensor in tensors]
        expressions.start_call(module, arguments)
        with expressions:
            tree, results = call.run(module, arguments)
        constants = [leaf for leaf in trees.leaves_of(tree) if isinstance(leaf, int | float | str)]
        computed = results, list(module.buffers()), constants
        return repr(spelled(computed, expressions.identify)), before.changes()

    first, changes = outcome()
    used: set[str] = set()
    for path, holder, key in changes:
        if type(number := _items(holder).get(key)) in (int, float):
            holder[key] = _watched(number, lambda path=path: used.add(path))  # type: ignore[misc]

    second, later_changes = outcome()
    counters = sorted(used & {path for path, _, _ in later_changes})
    if first != second or counters:
        paths = counters or [path for path, _, _ in changes]
        raise InputError(
            f"the model keeps state in its attribute {', '.join(paths[:3])}, and a compiled call "
            "runs no Python. Keep it in a buffer, or make it an argument and a result"
        )
