"""Reads a GGUF file's table of contents, and checks that the file holds all that it lists.

The `gguf` package takes seconds for a vocabulary, and meets damage with any exception or none.
"""

import math
import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tegula._errors import InputError, ResourceError

# The types of values, by their numbers in the format.
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_MOST_DIMENSIONS = 4


def gguf_package() -> Any:
    try:
        import gguf
    except ModuleNotFoundError:
        raise ResourceError(
            "reading a GGUF file needs the package gguf: pip install gguf"
        ) from None
    return gguf


@dataclass(frozen=True)
class StoredTensor:
    shape: tuple[int, ...]  # In PyTorch's order.
    type_name: str
    block_length: int
    offset_bytes: int
    size_bytes: int

    @property
    def is_quantized(self) -> bool:
        return self.block_length > 1


class _Reader:
    def __init__(self, content: mmap.mmap) -> None:
        self._content, self.place = content, 0

    def _take(self, size_bytes: int) -> bytes:
        if size_bytes > len(self._content) - self.place:
            raise ValueError("its table of contents runs past its end")
        self.place += size_bytes
        return self._content[self.place - size_bytes : self.place]

    def numbers(self, code: str, count: int) -> list[Any]:
        data = self._take(count * struct.calcsize(f"<{code}"))
        return list(struct.unpack(f"<{count}{code}", data))

    def number(self, code: str) -> Any:
        return self.numbers(code, 1)[0]

    def string(self) -> str:
        return self._take(int.from_bytes(self._take(8), "little")).decode(errors="replace")

    def values(self, kind: int, count: int) -> list[Any]:
        if kind == _STRING:
            return [self.string() for _ in range(count)]
        if kind not in _NUMBERS:
            raise ValueError(f"a value has the unknown type {kind}")
        return self.numbers(_NUMBERS[kind], count)

    def value(self) -> Any:
        kind = self.number("I")
        if kind == _ARRAY:
            return self.values(self.number("I"), self.number("Q"))
        return self.values(kind, 1)[0]


class GgufFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.fields: dict[str, Any] = {}
        self.tensors: dict[str, StoredTensor] = {}
        try:
            with path.open("rb") as file:
                if file.read(4) != b"GGUF":
                    raise InputError(f"{path}: not a GGUF file")
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    self._read(_Reader(content), len(content))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{path}: the GGUF file is damaged or cut short: {error}") from None

    def _read(self, reader: _Reader, size_bytes: int) -> None:
        _, version = reader.numbers("I", 2)
        if version not in (2, 3):
            raise InputError(f"{self.path}: expected GGUF of version 2 or 3, got {version}")
        tensor_count, field_count = reader.numbers("Q", 2)
        for _ in range(field_count):
            key = reader.string()
            self.fields[key] = reader.value()
        for _ in range(tensor_count):
            name = reader.string()
            self.tensors[name] = _read_tensor(reader, name)

        alignment = self.fields.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1:
            raise ValueError(f"its alignment is {alignment!r}")
        self._start = reader.place + -reader.place % alignment
        end = self._start
        for name, tensor in sorted(self.tensors.items(), key=lambda item: item[1].offset_bytes):
            if self._start + tensor.offset_bytes < end:
                raise ValueError(f"{name} overlaps another tensor")
            end = self._start + tensor.offset_bytes + tensor.size_bytes
            if end > size_bytes:
                raise ValueError(f"{name} ends at byte {end}, and the file has {size_bytes}")

    def floats(self, name: str) -> list[float]:
        """The elements of a small tensor."""
        tensor = self.tensors[name]
        if tensor.type_name != "F32":
            raise InputError(f"{self.path}: expected {name} in F32, got {tensor.type_name}")
        with self.path.open("rb") as file:
            file.seek(self._start + tensor.offset_bytes)
            return [value for (value,) in struct.iter_unpack("<f", file.read(tensor.size_bytes))]


def _read_tensor(reader: _Reader, name: str) -> StoredTensor:
    rank = reader.number("I")
    if not 1 <= rank <= _MOST_DIMENSIONS:
        raise ValueError(f"a tensor has {rank} dimensions")
    shape = tuple(reversed(reader.numbers("Q", rank)))

    number, gguf = reader.number("I"), gguf_package()
    if number not in gguf.GGML_QUANT_SIZES:
        raise ValueError(f"{name} has the unknown type {number}")
    block_length, block_bytes = gguf.GGML_QUANT_SIZES[number]
    if shape[-1] % block_length:
        raise ValueError(f"the rows of {name} are not whole blocks")

    size_bytes = math.prod(shape) // block_length * block_bytes
    type_name = gguf.GGMLQuantizationType(number).name
    return StoredTensor(shape, type_name, block_length, reader.number("Q"), size_bytes)
