"""Keys that are equal for two calls of a function only if one module serves both."""

import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import tree_util
from jax._src import config
from jax._src.util import register_cache

from tegula._errors import InputError
from tegula._jax import trees
from tegula._jax.marks import places_in
from tegula._jax.tracing import Trace
from tegula._program import Argument, Dimension, Example


def new_table() -> Callable[[], dict[Hashable, Any]]:
    """Gives the same dict each time, until `jax.clear_caches` asks that all be traced again."""
    table: Callable[[], dict[Hashable, Any]] = functools.cache(dict)
    register_cache(table, "tegula.jit")
    return table


def _configuration() -> Hashable:
    """All settings that tracing depends on. JAX's own list of them lacks the kind of new keys."""
    return config.trace_context(), config.default_prng_impl.value, config.enable_custom_prng.value


def replace_arguments(
    args: Sequence[Any], kwargs: Mapping[str, Any], values: Mapping[Argument, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    positional = tuple([values.get(position, value) for position, value in enumerate(args)])
    return positional, {name: values.get(name, value) for name, value in kwargs.items()}


def static_arguments(
    marked: Iterable[Argument], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[Argument, Any]:
    places = places_in(marked, args, kwargs)
    return {place: args[place] if isinstance(place, int) else kwargs[place] for place in places}


def static_key(static: Mapping[Argument, Any]) -> Hashable:
    for place, value in static.items():
        try:
            hash(value)
        except TypeError as error:
            raise InputError(
                f"argument {place} is static, so it must be hashable: {error}"
            ) from None
    return frozenset([(place, _exactly(value)) for place, value in static.items()])


def call_key(args: Any, kwargs: Any) -> Hashable | None:
    """A quick one, which also tells dynamic sizes apart. None while JAX traces the caller."""
    leaves, definition = tree_util.default_registry.flatten((args, kwargs))
    key: list[Any] = [definition, _configuration()]
    has_numbers = False
    for leaf in leaves:
        if type(leaf) is np.ndarray:
            key += leaf.shape, leaf.dtype
        elif isinstance(leaf, jax.core.Tracer):
            return None
        elif type(leaf) in trees.NUMBERS:
            key.append(type(leaf))
            has_numbers = True
        else:
            key.append(_kind_of(leaf, {} if trees.is_array(leaf) else None))

    if has_numbers and "equinox" in sys.modules:  # Only its modules have fixed numbers.
        pairs = zip(leaves, trees.traced_in_argument((args, kwargs)), strict=True)
        key += (_exactly(leaf) for leaf, is_traced in pairs if not is_traced)
    return tuple(key)


def program_key(function: Callable[..., Any], example: Example) -> Hashable:
    trace = Trace(function, example)
    kinds = (_kind_of(leaf.value, leaf.dimensions) for leaf in trace.leaves)
    return trace.definition, len(example.args), tuple(example.kwargs), _configuration(), *kinds


def _exactly(value: Any) -> tuple[Any, ...]:
    """Tells apart what Python holds equal, such as 1 and 1.0, or the two zeros."""
    if isinstance(value, float | complex | np.inexact):
        return type(value), repr(value)
    if type(value) is tuple:
        return tuple, *map(_exactly, value)
    return type(value), value


def _kind_of(leaf: Any, dimensions: dict[int, Dimension] | None) -> Hashable:
    """A constant has no `dimensions`."""
    if dimensions is None:
        if not isinstance(leaf, Hashable):
            raise InputError(f"expected arrays or what can be hashed, got {type(leaf).__name__}")
        return _exactly(leaf)
    if type(leaf) in trees.NUMBERS:
        return type(leaf).__name__
    shape = tuple(dimensions.get(axis, size) for axis, size in enumerate(leaf.shape))
    return shape, leaf.dtype, getattr(leaf, "weak_type", False), trees.sharding_of(leaf)
