"""DTensors among a model's arguments, results and weights.

The graph has only plain tensors. Each is wrapped before the model sees it, so the trace holds what
DTensor does with the shards.
"""

import contextlib
import dataclasses
import functools
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from tegula._arrays import as_tensor
from tegula._errors import InputError
from tegula._torch.processes.groups import Meshes
from tegula._torch.sharding import Sharding

# The DTensors of a run that are cut from a whole, and their versions then.
_COPIES: ContextVar[list[tuple[Any, int]]] = ContextVar("copies")


def _package() -> Any:
    """Importing it takes seconds, and whoever has a DTensor has done so."""
    return sys.modules.get("torch.distributed.tensor")


def are_possible() -> bool:
    return _package() is not None and torch.distributed.is_initialized()


def is_dtensor(value: Any) -> bool:
    return isinstance(value, getattr(_package(), "DTensor", ()))


def waited(tensor: Any) -> Any:
    """What a functional collective returns in eager mode may still be on its way."""
    return tensor.wait() if type(tensor).__name__ == "AsyncCollectiveTensor" else tensor


@dataclass(frozen=True)
class Layout:
    """All of a DTensor but its elements."""

    mesh: Any
    placements: tuple[Any, ...]
    # Of the whole. None for a dynamic size, which must be cut evenly.
    shape: tuple[int | None, ...]
    is_local: bool = False  # Whether the model gave only the result of `to_local`.

    @staticmethod
    def of(tensor: Any) -> "Layout":
        shape = tuple(size if type(size) is int else None for size in tensor.shape)
        return Layout(tensor.device_mesh, tuple(tensor.placements), shape)

    @property
    def parts(self) -> tuple[int, ...]:
        cuts = [getattr(each, "dim", None) for each in self.placements]
        return tuple(
            math.prod(
                count for count, cut in zip(self.mesh.shape, cuts, strict=True) if cut == axis
            )
            for axis in range(len(self.shape))
        )

    @property
    def is_even(self) -> bool:
        pairs = zip(self.shape, self.parts, strict=True)
        return all(size is None or size % count == 0 for size, count in pairs)

    @property
    def is_regular(self) -> bool:
        """Whether a `Sharding` can describe it."""
        kinds = _package().Shard, _package().Replicate
        return self.is_even and all(type(each) in kinds for each in self.placements)

    def replicated(self) -> "Layout":
        return dataclasses.replace(self, placements=(_package().Replicate(),) * self.mesh.ndim)

    def sharding(self, meshes: Meshes) -> Sharding | None:
        if not self.is_regular or (coordinates := meshes.coordinates(self.mesh)) is None:
            return None
        cuts = sorted((x.dim, at) for at, x in enumerate(self.placements) if x.is_shard())
        held = [0] * len(coordinates)
        for _, at in cuts:
            pairs = zip(held, coordinates, strict=True)
            held = [number * self.mesh.size(at) + places[at] for number, places in pairs]
        return Sharding(self.parts, tuple(held))

    def whole_shape(self, shard: Sequence[Any]) -> list[Any]:
        rows = zip(self.shape, shard, self.parts, strict=True)
        return [own * count if size is None else size for size, own, count in rows]

    def wrap(self, shard: Any) -> Any:
        if self.is_local:
            return shard
        shape = torch.Size(self.whole_shape(shard.shape))
        strides = torch._prims_common.make_contiguous_strides_for(shape)
        return _package().DTensor.from_local(
            as_tensor(shard), self.mesh, self.placements, shape=shape, stride=strides
        )

    def unwrap(self, path: str, value: Any) -> Any:
        """A caller may also give the shard itself."""
        if not is_dtensor(value):
            return waited(value)
        shard = waited(value._local_tensor)
        expected = self.mesh, self.placements, self.whole_shape(shard.shape)
        if (got := (value.device_mesh, tuple(value.placements), list(value.shape))) != expected:
            raise InputError(f"{path}: expected a DTensor of {expected}, got one of {got}")
        return shard


@dataclass(frozen=True)
class Passage:
    """How a DTensor passes between the caller and the model."""

    inside: Layout
    outside: Layout
    is_for_all: bool

    def stand_in(self, tensor: Any) -> torch.Tensor:
        """With the shape of what the caller gives."""
        is_whole = self.outside != self.inside
        if not is_whole and not (self.is_for_all and tensor.is_meta):
            return waited(tensor._local_tensor).detach()
        shape = tensor.shape if is_whole else tensor._local_tensor.shape
        return torch.empty(shape, dtype=tensor.dtype, device="cpu")

    def enter(self, shard: torch.Tensor) -> Any:
        tensor = self.outside.wrap(shard)
        if self.outside == self.inside:
            return tensor
        tensor = tensor.redistribute(placements=self.inside.placements)
        _COPIES.get().append((tensor, tensor._version))
        return tensor

    def leave(self, tensor: Any) -> torch.Tensor:
        if self.outside != self.inside:
            tensor = tensor.redistribute(placements=self.outside.placements)
        shard = tensor.to_local()
        for size, expected in zip(tensor.shape, self.outside.whole_shape(shard.shape), strict=True):
            torch._check(size == expected)
        return shard


def passage_of(layout: Layout, *, is_for_all: bool) -> Passage:
    """One module for all processes has one signature, so it takes whole what is not regular."""
    is_whole = is_for_all and not layout.is_regular
    return Passage(layout, layout.replicated() if is_whole else layout, is_for_all)


def _taking_apart(composites: Iterable[Any]) -> Any:
    """A trace keeps such ops as `linear` whole, and DTensor knows only their parts."""
    decompose, key = torch._ops.OpOverload.decompose, torch._C.DispatchKey.CompositeImplicitAutograd
    kernels = {op: op.py_kernels.get(key) or functools.partial(op._op_dk, key) for op in composites}

    def really(op: Any, *args: Any, **kwargs: Any) -> Any:
        if op in kernels and any(map(is_dtensor, pytree.tree_leaves((args, kwargs)))):
            return kernels[op](*args, **kwargs)
        return decompose(op, *args, **kwargs)

    return mock.patch.object(torch._ops.OpOverload, "decompose", really)


def _with_costs_of_the_example() -> Any:
    """DTensor weighs the ways to do an op by their bytes. Any is right, so that needs no guard."""
    costs = _package()._collective_utils
    count_bytes = costs.spec_to_bytes

    def typical(spec: Any) -> Any:
        count = count_bytes(spec)
        return count if type(count) is int or count.node.hint is None else int(count.node.hint)

    return mock.patch.object(costs, "spec_to_bytes", typical)


@contextlib.contextmanager
def traceable(composites: Iterable[Any]) -> Iterator[None]:
    """It goes around the context that keeps those ops whole."""
    with _taking_apart(composites), _with_costs_of_the_example():
        yield


@contextlib.contextmanager
def refusing_lost_writes() -> Iterator[None]:
    """For one run of a model, from before its DTensors are made."""
    token = _COPIES.set([])
    try:
        yield
        if any(tensor._version != version for tensor, version in _COPIES.get()):
            raise InputError(
                "the model writes to a DTensor whose shards are uneven or partial; compile it in "
                "each process under mpiexec"
            )
    finally:
        _COPIES.reset(token)


@contextlib.contextmanager
def noting_shards() -> Iterator[dict[int, Any]]:
    """The DTensor that each result of `to_local` is from, by that result's `id`."""
    wholes: dict[int, Any] = {}
    if not are_possible():
        yield wholes
        return
    to_local, shards = _package().DTensor.to_local, []

    def noting(tensor: Any, **options: Any) -> torch.Tensor:
        shards.append(shard := to_local(tensor, **options))
        wholes[id(shard)] = tensor
        return shard

    with mock.patch.object(_package().DTensor, "to_local", noting):
        yield wholes


def as_result(value: Any, wholes: dict[int, Any], *, is_for_all: bool) -> tuple[Layout | None, Any]:
    """What the graph returns for one of the model's results. `wholes` is from `noting_shards`."""
    whole = value if is_dtensor(value) else wholes.get(id(value))
    if whole is None:
        return None, value
    layout = dataclasses.replace(Layout.of(whole), is_local=whole is not value)
    if layout.is_local and not (is_for_all and not layout.is_even):
        pairs = zip(whole.shape, layout.whole_shape(value.shape), strict=True)
        is_even = all(statically_known_true(size == expected) for size, expected in pairs)
        return layout if is_even and layout.is_regular else None, value
    passage = passage_of(layout, is_for_all=is_for_all)
    return passage.outside, passage.leave(whole)
