"""Writes a front end's weights as a safetensors file, with no copy of them all."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tegula._errors import InputError

_TYPE_NAMES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}


def safetensors_pieces(weights: Mapping[str, NDArray[Any]]) -> Iterator[bytes | memoryview]:
    """The file's content, in order."""
    # With the widest types first, each tensor is aligned without padding, which the format forbids.
    ordered = sorted(weights.items(), key=lambda item: -item[1].itemsize)
    table, end = {}, 0
    for name, weight in ordered:
        if weight.dtype.name not in _TYPE_NAMES:
            raise InputError(f"weight {name}: the type {weight.dtype} is not supported")
        offsets = (end, end := end + weight.nbytes)
        dtype = _TYPE_NAMES[weight.dtype.name]
        table[name] = {"dtype": dtype, "shape": weight.shape, "data_offsets": offsets}

    header = json.dumps(table).encode()
    header += b" " * (-(8 + len(header)) % 64)
    yield len(header).to_bytes(8, "little") + header
    for _, weight in ordered:
        dense = np.ascontiguousarray(weight, weight.dtype.newbyteorder("="))
        yield dense.reshape(-1).view(np.uint8).data
