"""A checkpoint's files, and its tensors under the names that the model has for them."""

import abc
import contextlib
import dataclasses
import functools
import json
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors
import torch
import transformers
from transformers.utils import cached_file

from tegula._arrays import as_numpy
from tegula._errors import InputError
from tegula._module import StrPath
from tegula._weights import safetensors_pieces

if TYPE_CHECKING:
    from tegula._torch.builder import Tensor
    from tegula._torch.function import Function
    from tegula._torch.sharding import Sharding
    from tegula.transformers.export.conversions import Source

# The first part of the name of each argument that the compiler binds to a checkpoint.
TREE = "checkpoint"

_FLOAT_TYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
}

Finder = Callable[[str], Path | None]


def finder(name_or_folder: StrPath, hub_options: Mapping[str, Any]) -> Finder:
    """Gives the path of a file of a folder or of a model on the hub, which it downloads."""

    def find(file: str) -> Path | None:
        if os.path.isdir(name_or_folder):
            path = Path(name_or_folder, hub_options.get("subfolder", ""), file)
            return path if path.is_file() else None
        try:
            found = cached_file(
                os.fspath(name_or_folder),
                file,
                _raise_exceptions_for_missing_entries=False,
                _raise_exceptions_for_connection_errors=False,
                **hub_options,
            )
        except (OSError, ValueError) as error:
            raise InputError(f"{name_or_folder}: {error}") from None
        return Path(found) if found else None

    return find


class Checkpoint(abc.ABC):
    """Making one reads no weights. It is asked for more than `files` only to be compiled."""

    files: Sequence[Path]  # All that the module depends on.
    parameter_files: Sequence[Path]  # Those that the compiler reads.

    @abc.abstractmethod
    def config(self) -> Any: ...

    def generation_config(self, config: Any) -> Any:
        return transformers.GenerationConfig.from_model_config(config)

    def is_quantized(self) -> bool:
        return False

    @abc.abstractmethod
    def adapt(self, model: Any) -> None:
        """Is shown the model before any weight is asked for, and may set its buffers."""

    @abc.abstractmethod
    def differ(self, first: str, second: str) -> bool:
        """Whether it has both of these parameters, with different values."""

    @abc.abstractmethod
    def can_shard(self, names: Sequence[str], shape: Sequence[int], sharding: "Sharding") -> bool:
        """Whether a shard of the parameter is made of one shard of a stored tensor."""

    @abc.abstractmethod
    def weight(
        self,
        function: "Function",
        names: Sequence[str],
        shape: Sequence[int],
        sharding: "Sharding | None",
    ) -> "Tensor":
        """A parameter in f32, made of arguments of `function`. A tied one has several names.

        `shape` is the whole's, also where a shard is asked for.
        """

    def can_shard_experts(
        self, names: Sequence[str], shape: Sequence[int], sharding: "Sharding"
    ) -> bool:
        """This and the next are the same for a stack of parameters, one of each expert."""
        return sharding.parts[0] == 1 and all(
            self.can_shard([name], shape[1:], _of_one_expert(sharding)) for name in names
        )

    def experts(
        self,
        function: "Function",
        names: Sequence[str],
        shape: Sequence[int],
        sharding: "Sharding | None",
    ) -> "Tensor":
        from tegula._torch.arrange import stack

        of_one = _of_one_expert(sharding) if sharding else None
        parts = [self.weight(function, [name], shape[1:], of_one) for name in names]
        stored = [function.builder.converted_from.get(part.name, part) for part in parts]
        is_uniform = len({part.dtype for part in stored}) == 1
        return stack(stored if is_uniform else parts, 0).to(torch.float32)


def _of_one_expert(sharding: "Sharding") -> "Sharding":
    return dataclasses.replace(sharding, parts=sharding.parts[1:])


def shape_of_shard(shape: Sequence[int], sharding: "Sharding | None") -> tuple[int, ...]:
    parts = sharding.parts if sharding else [1] * len(shape)
    return tuple(size // count for size, count in zip(shape, parts, strict=True))


def _shards_of(index: Path, find: Finder) -> list[Path]:
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{index}: not an index of a checkpoint's shards") from None

    shards = []
    for name in names:
        if (shard := find(name)) is None:
            raise InputError(f"{index}: its shard {name} is missing")
        shards.append(shard)
    return shards


def _weight_files(source: object, find: Finder) -> list[Path]:
    for name in ("model.safetensors", "pytorch_model.bin"):
        if whole := find(name):
            return [whole]
        if index := find(f"{name}.index.json"):
            return _shards_of(index, find)
    raise InputError(f"{source}: it has no model.safetensors, pytorch_model.bin or index of shards")


class Pretrained(Checkpoint):
    """What transformers' `save_pretrained` writes."""

    def __init__(self, source: StrPath, find: Finder, config: Path, trusts_code: bool) -> None:
        self._source, self._config_file, self._trusts_code = source, config, trusts_code
        self._weight_files = _weight_files(source, find)
        self._generation_file = find("generation_config.json")
        self.files = [config, *self._weight_files, *filter(None, [self._generation_file])]
        self.parameter_files = [p for p in self._weight_files if p.suffix == ".safetensors"]
        if trusts_code:
            self.files += sorted(config.parent.glob("*.py"))
        self._sources: dict[str, Source] = {}
        self._prefix = ""

    def config(self) -> Any:
        try:
            config = transformers.AutoConfig.from_pretrained(
                self._config_file.parent, trust_remote_code=self._trusts_code
            )
        except Exception as error:  # A config checks its fields with errors of its own.
            raise InputError(f"{self._config_file}: {error}") from None
        is_folder = os.path.isdir(self._source)
        config.name_or_path = os.path.abspath(self._source) if is_folder else self._source
        if getattr(config, "quantization_config", None):
            raise InputError(
                f"{self._source}: a checkpoint with a quantization_config is not supported; use a "
                "GGUF file, or the float checkpoint with quantize="
            )
        return config

    def generation_config(self, config: Any) -> Any:
        if self._generation_file is None:
            return super().generation_config(config)
        try:
            return transformers.GenerationConfig.from_pretrained(self._generation_file.parent)
        except (OSError, ValueError) as error:
            raise InputError(f"{self._generation_file}: {error}") from None

    @functools.cached_property
    def _tensors(self) -> dict[str, torch.Tensor]:
        """Those of safetensors files are on the meta device, and the others are mapped."""
        tensors: dict[str, torch.Tensor] = {}
        for path in self._weight_files:
            try:
                if path not in self.parameter_files:
                    tensors |= torch.load(path, map_location="cpu", mmap=True, weights_only=True)
                    continue
                with safetensors.safe_open(path, "numpy") as file:
                    for name in file.keys():  # noqa: SIM118 (It is no dict.)
                        entry = file.get_slice(name)
                        with contextlib.suppress(KeyError):
                            dtype = _FLOAT_TYPES[entry.get_dtype()]
                            tensors[name] = torch.empty(
                                entry.get_shape(), dtype=dtype, device="meta"
                            )
            except (
                safetensors.SafetensorError,
                OSError,
                RuntimeError,
                pickle.PickleError,
            ) as error:
                raise InputError(f"{path}: damaged or cut short: {error}") from None
        return tensors

    def write_safetensors(self, path: Path) -> None:
        """Of a checkpoint of pickles."""
        floats = {n: x for n, x in self._tensors.items() if x.dtype in _FLOAT_TYPES.values()}
        with path.open("wb") as file:
            file.writelines(safetensors_pieces({n: as_numpy(x) for n, x in floats.items()}))

    def read_from(self, path: Path) -> None:
        """Takes its weights from what `write_safetensors` has written."""
        self._weight_files = self.parameter_files = [path]

    def adapt(self, model: Any) -> None:
        from tegula.transformers.export.conversions import sources_of

        self._prefix, tensors = f"{model.base_model_prefix}.", self._tensors
        try:
            self._sources = sources_of(model, tensors)
        except InputError as error:
            raise InputError(f"{self._source}: {error}") from error

        # A buffer that was saved may have been trained, as the bias of a router is.
        for name, buffer in model.state_dict(keep_vars=True).items():
            if not buffer.is_meta and (source := self._source_of([name])):
                buffer.copy_(self._values(source))

    def differ(self, first: str, second: str) -> bool:
        one, other = self._source_of([first]), self._source_of([second])
        if one is None or other is None:
            return False
        return not self._values(one).equal(self._values(other))

    def _values(self, source: "Source") -> torch.Tensor:
        return source.computed(list(map(self._read, source.stored)))

    def _read(self, name: str) -> torch.Tensor:
        for path in self.parameter_files:
            with safetensors.safe_open(path, "pt") as file:
                if name in file.keys():  # noqa: SIM118
                    return file.get_tensor(name)
        return self._tensors[name]

    def _source_of(self, names: Sequence[str]) -> "Source | None":
        """A checkpoint of the model without its head lacks the prefix."""
        spellings = (*names, *(name.removeprefix(self._prefix) for name in names))
        return next((self._sources[n] for n in spellings if n in self._sources), None)

    def can_shard(self, names: Sequence[str], shape: Sequence[int], sharding: "Sharding") -> bool:
        source = self._source_of(names)
        return source is not None and source.conversion is None

    def weight(
        self,
        function: "Function",
        names: Sequence[str],
        shape: Sequence[int],
        sharding: "Sharding | None",
    ) -> "Tensor":
        if (source := self._source_of(names)) is None:
            raise InputError(f"{self._source}: the checkpoint has no float tensor {names[0]}")
        if (found := source.shape(self._tensors)) != tuple(shape):
            name = names[0] if source.conversion else source.stored[0]
            raise InputError(
                f"{self._source}: {name} has the shape {found}, and the config asks for "
                f"{tuple(shape)}"
            )
        parts = [self._as_stored(function, name, sharding) for name in source.stored]
        return source.built(parts).to(torch.float32)

    def _as_stored(self, function: "Function", name: str, sharding: "Sharding | None") -> "Tensor":
        stored = self._tensors[name]
        if stored.is_meta:
            shape = shape_of_shard(stored.shape, sharding)
            return function.argument(f"{TREE}.{name}", shape, stored.dtype, sharding)
        return function.weight(f"constants.{name}", stored)
