"""Traces a function on an example call, with `jax.export`."""

import contextlib
import copy
import dataclasses
import inspect
import keyword
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import tree_util
from jax._src import source_info_util

from tegula._arrays import as_numpy
from tegula._errors import InputError
from tegula._jax import trees
from tegula._jax.callbacks import rules_for_module
from tegula._jax.exported import model_of
from tegula._jax.marks import marks_of, places_in
from tegula._program import Dimension, Example, Program
from tegula._static import everything_in
from tegula._trees import Array, Constant, Interface, Parameter, Tree

# A message about an op then names a line of the user's, rather than one of this package.
source_info_util.register_exclusion(f"{Path(__file__).parents[1]}/")


def _identifiers(names: Sequence[str]) -> list[str]:
    chosen: list[str] = []
    for name in names:
        identifier = name if name.isidentifier() else re.sub(r"\W+|^(?=\d)", "_", name.rstrip("]"))
        while identifier in chosen or keyword.iskeyword(identifier) or not identifier:
            identifier += "_"
        chosen.append(identifier)
    return chosen


@dataclasses.dataclass(frozen=True)
class Leaf:
    value: Any
    path: str
    # None for a constant.
    dimensions: dict[int, Dimension] | None


class Trace:
    """JAX sees one positional argument for each of the example's, and None for each constant among
    the arguments and the results."""

    def __init__(self, function: Callable[..., Any], example: Example) -> None:
        self._function, self._example = function, example
        self._names = [*example.positional_names(function), *example.kwargs]
        self._identifiers = _identifiers(self._names)
        self._values = [*example.args, *example.kwargs.values()]
        self.definition: Any = tree_util.tree_structure(self._values)

        marks = marks_of(function)
        static = places_in(marks.static, example.args, example.kwargs)
        donated = places_in(marks.donated, example.args, example.kwargs)
        places = [*range(len(example.args)), *example.kwargs]
        self._donated = [index for index, place in enumerate(places) if place in donated]

        self.leaves = []
        for place, identifier, value in zip(places, self._identifiers, self._values, strict=True):
            position = place if isinstance(place, int) else None
            leaves = tree_util.tree_leaves_with_path(value)
            for (keys, leaf), is_traced in zip(
                leaves, trees.traced_in_argument(value), strict=True
            ):
                path = identifier + tree_util.keystr(keys)
                dimensions = None
                if is_traced and place not in static:
                    dimensions = example.dimensions(position, path, len(getattr(leaf, "shape", ())))
                self.leaves.append(Leaf(leaf, path, dimensions))

    def export(self) -> Program:
        """That an example happens to lie on several devices of this process is no reason to need
        several processes. So its sharding counts only if the function is sharded itself."""
        if not any(_is_sharded_here(leaf.value) for leaf in self.leaves):
            return self._program_of(self._exported(with_all_shardings=True))

        functions = self._example.host_functions
        before = {name: copy.copy(x) if isinstance(x, list) else x for name, x in functions.items()}
        with contextlib.suppress(Exception):  # If it is not for the shardings, it comes again.
            if (exported := self._exported(with_all_shardings=False)).nr_devices == 1:
                return self._program_of(exported)
        functions.clear()
        functions.update(before)
        return self._program_of(self._exported(with_all_shardings=True))

    def _exported(self, *, with_all_shardings: bool) -> jax.export.Exported:
        def traced(*arguments: Any) -> Any:
            return self._without_constants(self._call(tree_util.tree_leaves(arguments)))

        # JAX takes the names in its program and in its messages from these.
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in self._identifiers])
        traced.__signature__ = signature  # type: ignore[attr-defined]
        traced.__name__ = getattr(self._function, "__name__", "model")

        jitted = jax.jit(traced, keep_unused=True, donate_argnums=self._donated)
        return jax.export.export(
            jitted,
            platforms=["cpu"],
            # A custom call may be a host function, and the compiler refuses any that it lacks.
            disabled_checks=[jax.export.DisabledSafetyCheck.custom_call("ALL")],
            _override_lowering_rules=tuple(rules_for_module(self._example.host_functions)),
        )(*self._abstract_values(with_all_shardings))

    def _program_of(self, exported: jax.export.Exported) -> Program:
        leaves = self._argument_trees(exported)
        parameters = [
            Parameter(name, trees.tree_of(value, leaves), index < len(self._example.args))
            for index, (name, value) in enumerate(zip(self._names, self._values, strict=True))
        ]
        arrays = trees.result_arrays(exported.out_avals)
        results = (constant or next(arrays) for constant in self._result_constants)
        result = trees.tree_of(trees.skeleton(self._result_definition), results)
        return Program(model_of(exported), Interface(parameters, result))

    def _call(self, arrays: Sequence[Any]) -> Any:
        given, count = iter(arrays), len(self._example.args)
        values = self.definition.unflatten(
            [leaf.value if leaf.dimensions is None else next(given) for leaf in self.leaves]
        )
        keywords = dict(zip(self._example.kwargs, values[count:], strict=True))
        return self._function(*values[:count], **keywords)

    def _without_constants(self, result: Any) -> Any:
        """Keeps them, with the result's structure, for `export`."""
        leaves = tree_util.tree_leaves_with_path(result)
        definition: Any = tree_util.tree_structure(result)
        self._result_definition = definition
        self._result_constants: list[Constant | None] = []
        arrays = []
        for (keys, leaf), is_traced in zip(leaves, trees.traced_in_result(result), strict=True):
            if not is_traced and any(isinstance(x, jax.core.Tracer) for x in everything_in(leaf)):
                raise InputError(
                    f"result{tree_util.keystr(keys)}: this {type(leaf).__name__} holds traced "
                    "arrays, but is no pytree; register its class, or return the arrays"
                )
            self._result_constants.append(None if is_traced else Constant(leaf))
            arrays.append(leaf if is_traced else None)
        return definition.unflatten(arrays)

    def _argument_trees(self, exported: jax.export.Exported) -> Iterator[Tree]:
        values = enumerate(exported.in_avals)
        for leaf in self.leaves:
            if leaf.dimensions is None:
                yield Constant(leaf.value)
            else:
                index, value = next(values)
                yield Array(index, leaf.path, trees.dimension_names(value.shape))

    def _abstract_values(self, with_all_shardings: bool) -> Any:
        bounds = {
            f"{dimension.name} <= {dimension.largest}"
            for leaf in self.leaves
            for dimension in (leaf.dimensions or {}).values()
            if dimension.largest is not None
        }
        scope = jax.export.SymbolicScope(sorted(bounds))
        values = [
            _abstract_value(leaf, scope, with_all_shardings or not _is_sharded_here(leaf.value))
            for leaf in self.leaves
        ]
        return self.definition.unflatten(values)


def _is_sharded_here(value: Any) -> bool:
    return bool(
        isinstance(value, jax.Array) and trees.sharding_of(value) and value.is_fully_addressable
    )


def _abstract_value(leaf: Leaf, scope: jax.export.SymbolicScope, with_sharding: bool) -> Any:
    value = leaf.value
    if leaf.dimensions is None:
        return None
    if type(value) in trees.NUMBERS:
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
    sharding = trees.sharding_of(value) if with_sharding else None
    is_weak = getattr(value, "weak_type", False)
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding, weak_type=is_weak)
