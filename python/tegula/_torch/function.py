"""The StableHLO function being written: its arguments, weights, state and text."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from tegula._arrays import as_numpy
from tegula._errors import InputError
from tegula._torch import codes, spelling
from tegula._torch.builder import Builder, Tensor
from tegula._torch.rules.collectives import require_rank
from tegula._torch.sharding import Sharding
from tegula._torch.spelling import quoted


def identity_of(data: torch.Tensor) -> Hashable:
    """Equal for tied weights."""
    return data.data_ptr(), data.dtype, data.shape, data.stride(), data.is_conj(), data.is_neg()


def require_plain(name: str, data: torch.Tensor) -> None:
    if data.layout != torch.strided or data.is_nested:
        raise InputError(f"{name}: sparse and nested tensors are not supported")
    if data.dtype not in spelling.ELEMENT_TYPES:
        raise InputError(f"{name}: the element type {data.dtype} is not supported")


class Function:
    """Several graphs may be translated into one. What they ask for alike, they share."""

    def __init__(self, process_count: int = 1, own_rank: int | None = None) -> None:
        self.builder = Builder(process_count, own_rank)
        if own_rank is not None:
            require_rank(self.builder, own_rank)
        self.weights: dict[str, NDArray[Any]] = {}
        self.state: dict[str, Tensor] = {}  # As it is when a call starts.
        self._arguments: dict[str, Tensor] = {}
        self._attributes: dict[str, list[str]] = {}  # Of arguments.
        self._held: dict[Hashable, Tensor] = {}
        self._globals: list[str] = []

    def argument(
        self, name: str, shape: Sequence[Any], dtype: torch.dtype, sharding: Sharding | None = None
    ) -> Tensor:
        """With a sharding, `shape` is that of one shard."""
        if name not in self._arguments:
            self._arguments[name] = self.builder.new_tensor(shape, dtype)
            self._attributes[name] = [sharding.attribute()] if sharding else []
        return self._arguments[name]

    def weight(self, name: str, data: torch.Tensor) -> Tensor:
        require_plain(name, data)
        if data.is_meta:
            raise InputError(f"{name}: it is on the meta device, so it has no values")
        if identity_of(data) in self._held:
            return self._held[identity_of(data)]

        # The compiler folds single numbers, and safetensors has no complex128.
        if data.numel() <= 1 or data.dtype == torch.complex128 or codes.are_all_equal(data):
            tensor = self.builder.constant(data)
        else:
            while name in self.weights:  # Each graph numbers the constants that it makes anew.
                name += "_"
            tensor = codes.narrowed(self.argument(name, data.shape, data.dtype), data)
            self.weights[name] = as_numpy(data)
        self.builder.data[tensor.name] = data
        self._held[identity_of(data)] = tensor
        return tensor

    def sharded_weight(self, name: str, whole: torch.Tensor, sharding: Sharding) -> Tensor:
        """The process's shard of it."""
        require_plain(name, whole)
        array = as_numpy(whole)
        while name in self.weights and not _have_same_bits(self.weights[name], array):
            name += "_"
        self.weights[name] = array
        shape = [size // parts for size, parts in zip(whole.shape, sharding.parts, strict=True)]
        return self.argument(name, shape, whole.dtype, sharding)

    def variable(self, name: str, data: torch.Tensor) -> Tensor:
        """State that starts as `data`."""
        if name not in self.state:
            require_plain(name, data)
            symbol, type_ = f"@{quoted(name)}", spelling.tensor_type(data.shape, data.dtype)
            value = spelling.dense(data)
            self._globals.append(f"ml_program.global private mutable {symbol}({value}) : {type_}")
            result, attributes = (data.shape, data.dtype), {"global": symbol}
            self.state[name] = self.builder.op("ml_program.global_load", [], result, **attributes)
        return self.state[name]

    def donate(self, name: str, result: int) -> None:
        """Says which result is to have an argument's memory."""
        self._attributes[name].append(f"tf.aliasing_output = {result} : i32")

    def text(
        self,
        results: Sequence[Tensor],
        updates: Mapping[str, Tensor],
        shardings: Mapping[int, Sharding] | None = None,
    ) -> str:
        """The whole module. `updates` are the new values of the state.

        `shardings` are those of the results that are shards, by their places.
        """
        builder = self.builder
        builder.lines += builder.late_checks or []
        for name, value in updates.items():
            symbol = {"global": f"@{quoted(name)}"}
            builder.ops("ml_program.global_store", [value], [], is_pure=True, **symbol)
        builder.ops("func.return", results, [])

        arguments = (
            f"{x.name}: {x.type}{_braced(self._attributes[name])} loc({quoted(name)})"
            for name, x in self._arguments.items()
        )
        cuts = {place: [each.attribute()] for place, each in (shardings or {}).items()}
        types = ", ".join(x.type + _braced(cuts.get(place, [])) for place, x in enumerate(results))
        header = f"func.func @main({', '.join(arguments)}) -> ({types}) {{"
        text = "\n".join([*self._globals, *builder.functions, header, *builder.lines, "}\n"])
        if builder.process_count == 1:
            return text
        facts = [f"mhlo.num_partitions = {builder.process_count} : i32", "tegula.partitioned"]
        facts += ["tegula.own_module"] if builder.own_rank is not None else []
        return f"module attributes{_braced(facts)} {{\n{text}}}\n"


def _have_same_bits(first: NDArray[Any], second: NDArray[Any]) -> bool:
    is_alike = (first.shape, first.dtype) == (second.shape, second.dtype)
    return is_alike and first.tobytes() == second.tobytes()


def _braced(attributes: Sequence[str]) -> str:
    return f" {{{', '.join(attributes)}}}" if attributes else ""
