"""A function whose model writes to arguments, so that the caller must see their new values.

Each new value is a result that the argument is donated to, so mostly it is there already. It is
copied back where the call could not use the caller's memory, as for a strided array or a number.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tegula import _native
from tegula._arrays import as_numpy
from tegula._device import DeviceArray
from tegula._errors import InputError
from tegula._function import Function
from tegula._trees import Array, Container, Interface, Tree, arrays_in, child_paths, children_of

Store = Callable[[Any], None]


def _store_array(target: Any, value: Any) -> None:
    if not np.may_share_memory(target, value := as_numpy(value)):
        target[...] = value


def _store_attribute(holder: Any, key: str, value: Any) -> None:
    if isinstance(holder, dict):
        holder[key] = value.item()
    else:
        setattr(holder, key, value.item())


def _require_same(path: str, target: DeviceArray, value: Any) -> None:
    if value is not target:
        raise InputError(f"{path}: the model writes to it, but the call could not reuse its memory")


def _store_for(path: str, target: Any) -> Store:
    if isinstance(target, DeviceArray):
        return partial(_require_same, path, target)
    try:
        array = as_numpy(target, may_copy=False)
    except (TypeError, ValueError, BufferError, RuntimeError):
        array = None
    if array is None or isinstance(target, np.generic) or not array.flags.writeable:
        raise InputError(f"{path}: the model writes to it, so expected an array that allows that")
    return partial(_store_array, array)


class WritingFunction(Function):
    def __init__(
        self,
        module: _native.Module,
        session: _native.Session,
        number: int,
        interface: Interface,
        tensors: bool,
    ) -> None:
        super().__init__(module, session, number, interface, tensors)
        self._written = interface.written
        self._parameters = [
            (position if each.is_positional else None, each.name or "", each.tree)
            for position, each in enumerate(interface.parameters)
            if any(leaf.index in self._written for leaf in arrays_in(each.tree))
        ]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        stores: dict[int | None, Store] = {}
        for position, name, tree in self._parameters:
            if position is not None and position < len(args):
                stores.update(self._stores(tree, name, args[position]))
            elif name in kwargs:
                stores.update(self._stores(tree, name, kwargs[name]))

        result, *values = super().__call__(*args, **kwargs)
        for index, value in zip(self._written, values, strict=True):
            stores[index](value)
        return result

    def _stores(self, tree: Tree, path: str, value: Any) -> Iterator[tuple[int | None, Store]]:
        if isinstance(tree, Array) and tree.index in self._written:
            target = tree.wrapping.unwrap(path, value) if tree.wrapping else value
            yield tree.index, _store_for(tree.name, target)
        if not isinstance(tree, Container):
            return
        parts, paths = children_of(tree, path, value), child_paths(tree, path)
        for place, (child, part) in enumerate(zip(tree.children, parts, strict=True)):
            if isinstance(child, Array) and tree.kind == "record" and isinstance(part, int):
                yield child.index, partial(_store_attribute, value, tree.keys[place])
            else:
                yield from self._stores(child, paths[place], part)
