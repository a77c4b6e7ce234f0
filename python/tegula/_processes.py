"""A function of a module for several processes, each of which calls it with its own shards.

A call never guesses from an array's shape whether that is a shard or the whole, since dynamic sizes
would not tell. `shard`, `gather` and `whole` convert between the two.

The processes must stay in step. So where one fails before the runtime has its call, it refuses that
call, and the others' fail too.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tegula import _native
from tegula._arrays import as_argument, as_numpy
from tegula._errors import InputError
from tegula._function import ArrayType, Function, Signature
from tegula._results import maker_of_results
from tegula._trees import Array, Container, Interface, Tree, child_paths, children_of, joiner_of

# A launcher sets one of these, whether it speaks PMI or PMIx.
_RANK_VARIABLES = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")


def is_launched() -> bool:
    return any(name in os.environ for name in _RANK_VARIABLES)


def address_of(communicator: Any) -> int:
    """That of the `MPI_Comm` in an object of mpi4py, or 0 for None."""
    if communicator is None:
        return 0
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(communicator, mpi.Intracomm):
        got = type(communicator).__name__
        raise InputError(f"communicator: expected an mpi4py.MPI.Intracomm, got {got}")
    if communicator == mpi.COMM_NULL:
        raise InputError("communicator: it is null, or has been freed")
    return int(mpi._addressof(communicator))


def _map_arrays(tree: Tree, path: str, value: Any, change: Callable[[Array, str, Any], Any]) -> Any:
    """`value` with each of its arrays changed. None stands for any part that is left out."""
    if value is None:
        return None
    if isinstance(tree, Array):
        return change(tree, path, value)
    if not isinstance(tree, Container):
        return value
    parts = zip(tree.children, child_paths(tree, path), children_of(tree, path, value), strict=True)
    return joiner_of(tree)([_map_arrays(*part, change) for part in parts])


def _part_of_jax_array(array: Any, index: tuple[Any, ...], path: str) -> NDArray[Any]:
    """Of a `jax.Array` that lies in several processes."""
    if not isinstance(array.dtype, np.dtype):
        array = sys.modules["jax"].random.key_data(array)
    wanted = [range(each, each + 1) if isinstance(each, int) else each for each in index[:-1]]
    for shard in array.addressable_shards:
        held = [range(size)[each] for size, each in zip(array.shape, shard.index, strict=True)]
        pairs = list(zip(wanted, held, strict=True))
        if all(have.start <= want.start and want.stop <= have.stop for want, have in pairs):
            within: Any = [
                slice(want.start - have.start, want.stop - have.start) for want, have in pairs
            ]
            part = np.asarray(shard.data)[(*within, ...)]
            return part[0, ...] if isinstance(index[0], int) else part
    raise InputError(f"{path}: this process's part of the jax.Array does not hold its shard")


def _cut(type_: ArrayType, path: str, whole: Any, rank: int) -> Any:
    """A view, where NumPy can see the whole. Nothing outside the shard is read."""
    is_spread = not getattr(whole, "is_fully_addressable", True)
    if not type_.sharding and not is_spread:
        return whole
    if not is_spread:
        is_array = hasattr(whole, "shape")
        whole = as_numpy(whole) if is_array else as_argument(whole, type_.dtype, path)

    shape: Any = (*whole.shape, *type_.whole_shape[whole.ndim :]) if is_spread else whole.shape
    if len(shape) != len(type_.whole_shape) or any(
        isinstance(expected, int) and size != expected
        for size, expected in zip(shape, type_.whole_shape, strict=True)
    ):
        raise InputError(f"{path}: expected the whole shape {type_.whole_shape}, got {shape}")
    if not type_.sharding:
        return _part_of_jax_array(whole, (*(slice(0, size) for size in shape), ...), path)
    try:
        index = type_.sharding.index(shape, rank)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return _part_of_jax_array(whole, index, path) if is_spread else whole[index]


# The function of one process, with its module and its session.
Started = tuple[Function, _native.Module, _native.Session]


class ShardedFunction(Function):
    """It has a signature before the processes meet. `start` has them meet, if they have not yet."""

    def __init__(
        self,
        signature: Signature,
        interface: Interface | None,
        tensors: bool,
        start: Callable[[], Started],
    ) -> None:
        self._describe(signature, interface)
        self._start = start
        self._make = maker_of_results(tensors=tensors, is_from_torch=self._interface.is_from_torch)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, _, session = self._start()
        try:
            with _in_step(session):
                return function(*args, **kwargs)
        except InputError as error:
            if path := self._whole_among(args, kwargs):
                raise InputError(
                    f"{error}\n{path} is a whole array, and a call takes this process's shard: cut "
                    "it with shard(), or call whole()"
                ) from None
            raise

    def shard(self, argument: int | str, whole: Any, /) -> Any:
        rank = self._start()[1].rank()

        def cut(type_: ArrayType, path: str, array: Any) -> Any:
            shard = _cut(type_, path, array, rank)
            return shard if shard is array else as_argument(shard, type_.dtype, path)

        return self._map_argument(self._position_of(argument), whole, cut)

    def gather(self, results: Any, /) -> Any:
        def gather(leaf: Array, path: str, shard: Any) -> Any:
            type_ = self.results[leaf.index or 0]
            if leaf.wrapping and type_.sharding:
                shard = leaf.wrapping.unwrap(path, shard)
            return self._gather(type_, path, shard)

        return _map_arrays(self._interface.result, "results", results, gather)

    def whole(self, /, *args: Any, **kwargs: Any) -> Any:
        _, module, session = self._start()
        written_types = [self._argument_types.get(index) for index in self._interface.written]
        written = []

        def cut(type_: ArrayType, path: str, array: Any) -> Any:
            shard = _cut(type_, path, array, module.rank())
            if type_.sharding and any(type_ is each for each in written_types):
                written.append((type_, path, shard, array))
            return shard

        with _in_step(session):
            args, kwargs = self._map_call(args, kwargs, cut)
        results = self(*args, **kwargs)
        for type_, path, shard, array in written:
            as_numpy(array)[...] = as_numpy(self._gather(type_, path, shard))
        return self.gather(results)

    def _map_argument(
        self, position: int, value: Any, change: Callable[[ArrayType, str, Any], Any]
    ) -> Any:
        def change_used(leaf: Array, path: str, array: Any) -> Any:
            type_ = self._argument_types.get(leaf.index)
            return change(type_, path, array) if type_ else array

        parameter = self._parameters_given[position]
        path = parameter.name or f"argument {position}"
        return _map_arrays(parameter.tree, path, value, change_used)

    def _map_call(
        self, args: Sequence[Any], kwargs: Any, change: Callable[[ArrayType, str, Any], Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What the function does not take is left for the call to refuse."""
        positional, keywords = list(args), dict(kwargs)
        for position, parameter in enumerate(self._parameters_given):
            if parameter.is_positional and position < len(args):
                positional[position] = self._map_argument(position, args[position], change)
            elif name := parameter.name if parameter.name in kwargs else None:
                keywords[name] = self._map_argument(position, kwargs[name], change)
        return tuple(positional), keywords

    def _whole_among(self, args: Sequence[Any], kwargs: Any) -> str | None:
        """The path of an argument that can only be a whole."""
        paths = []

        def look(type_: ArrayType, path: str, array: Any) -> Any:
            shape = tuple(getattr(array, "shape", ()))
            is_spread = not getattr(array, "is_fully_addressable", True)
            if is_spread or shape == type_.whole_shape != type_.shape:
                paths.append(path)
            return array

        with contextlib.suppress(InputError):
            self._map_call(args, kwargs, look)
        return paths[0] if paths else None

    def _gather(self, type_: ArrayType, path: str, given: Any) -> Any:
        if not (sharding := type_.sharding):
            return given
        module, count = self._start()[1], len(sharding.held)

        # All learn of a shard that does not fit, so none waits for it.
        try:
            shard = as_argument(given, type_.dtype, path)
        except InputError:
            shard = np.empty(0, object)
        fits = shard.dtype == type_.dtype and shard.ndim == len(type_.shape)
        own = np.array([fits, *(shard.shape if fits else [0] * len(type_.shape))], np.int64)
        shapes = gather_arrays(module, own, count).tolist()
        for rank, (fits, *shape) in enumerate(shapes):
            sizes = zip(shape, type_.shape, shapes[0][1:], strict=True)
            if not fits or any(a != (b if isinstance(b, int) else first) for a, b, first in sizes):
                raise InputError(
                    f"rank {rank}: {path}: expected a shard {type_}, of one shape in all processes"
                )

        shards = gather_arrays(module, shard, count)
        whole = np.empty(sharding.whole_shape(shard.shape), shard.dtype)
        for number in set(sharding.held):
            rank = sharding.held.index(number)
            whole[sharding.index(whole.shape, rank)] = shards[rank]
        return self._make(whole.shape, whole.dtype, _bytes_of(whole)) if self._make else whole


@contextlib.contextmanager
def _in_step(session: _native.Session) -> Iterator[None]:
    calls = session.call_count()
    try:
        yield
    except Exception as error:
        if session.call_count() == calls:
            session.refuse(str(error).encode(errors="replace").decode())
        raise


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def gather_arrays(module: _native.Module, own: NDArray[Any], count: int) -> NDArray[Any]:
    gathered = np.empty((count, *own.shape), own.dtype)
    module.gather(_bytes_of(own), _bytes_of(gathered))
    return gathered
