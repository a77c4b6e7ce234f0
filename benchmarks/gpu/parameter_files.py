"""Writes a workload's weights as safetensors, or as GGUF if they have a block type."""

import json
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .workload import BLOCK_LENGTH, CODE_BITS, DTYPES, Workload

GGML_TYPES = {"Q4_0": 2, "Q8_0": 8}
GGUF_ALIGNMENT = 32


def _safetensors_header(workload: Workload) -> tuple[bytes, int]:
    entries, offset = {}, 0
    for name, weight in workload.weights.items():
        end = offset + math.prod(weight.shape) * np.dtype(DTYPES[workload.element]).itemsize
        dtype = workload.element.upper()
        entries[name] = {"dtype": dtype, "shape": weight.shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text, offset


def _gguf_header(workload: Workload, block_type: str) -> tuple[bytes, int]:
    header, offset = b"GGUF" + struct.pack("<IQQ", 3, len(workload.weights), 0), 0
    for name, weight in workload.weights.items():
        rows, columns = weight.shape
        header += struct.pack("<Q", len(name)) + name.encode()
        header += struct.pack("<IQQIQ", 2, columns, rows, GGML_TYPES[block_type], offset)
        offset += rows * columns // BLOCK_LENGTH * (2 + BLOCK_LENGTH * CODE_BITS[block_type] // 8)
        assert offset % GGUF_ALIGNMENT == 0
    return header + bytes(-len(header) % GGUF_ALIGNMENT), offset


def _contents(workload: Workload) -> Iterator[NDArray[Any]]:
    if not workload.block_type:
        yield from (x for _, x in workload.draw_weights())
        return
    for _, codes, scales in workload.draw_blocks():
        packed: NDArray[Any] = codes.view(np.uint8)
        if workload.block_type == "Q4_0":
            packed = (packed[:, :16] + 8) | (packed[:, 16:] + 8) << 4
        yield np.hstack([scales.view(np.uint8), packed])


def write_parameters(workload: Workload, path: Path, is_hollow: bool = False) -> None:
    """A hollow file has a hole in place of its values, which the compiler does not read."""
    if workload.block_type:
        header, size_bytes = _gguf_header(workload, workload.block_type)
    else:
        header, size_bytes = _safetensors_header(workload)
    with path.open("wb") as file:
        file.write(header)
        if not is_hollow:
            file.writelines(x.view(np.uint8).data for x in _contents(workload))
        file.truncate(len(header) + size_bytes)
