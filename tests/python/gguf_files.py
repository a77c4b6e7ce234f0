"""Writes GGUF files from arrays."""

import struct

import numpy as np

GGML_TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q8_0": 8}


def encode(tensor, encoding):
    """Returns a tensor's bytes in a ggml type, and the values that they stand for."""
    if encoding in ("f32", "f16"):
        stored = tensor.astype(encoding.replace("f", "float"))
        return stored.tobytes(), stored.astype(np.float32)

    blocks = tensor.reshape(-1, 32)
    scales = (np.abs(blocks).max(1, keepdims=True) / (127 if encoding == "q8_0" else 7)).astype(
        "f2"
    )
    integers = np.rint(blocks / scales).astype(np.int8)
    packed = integers.view(np.uint8)
    if encoding == "q4_0":
        packed = (packed[:, :16] + 8) | (packed[:, 16:] + 8) << 4
    values = integers * scales.astype(np.float32)
    return np.hstack([scales.view(np.uint8), packed]).tobytes(), values.reshape(tensor.shape)


def write_gguf(folder, named, encoding="f32"):
    def text(string):
        return struct.pack("<Q", len(string)) + string.encode()

    header = b"GGUF" + struct.pack("<IQQ", 3, len(named), 2)
    header += text("tokens") + struct.pack("<IIQ", 9, 8, 2) + text("a") + text("bc")
    header += text("general.alignment") + struct.pack("<II", 4, 64)
    data = b""
    for name, x in named.items():
        data += bytes(-len(data) % 64)
        fields = (x.ndim, *x.shape[::-1], GGML_TYPES[encoding], len(data))
        header += text(name) + struct.pack(f"<I{x.ndim}QIQ", *fields)
        data += encode(x, encoding)[0]
    (folder / "weights.gguf").write_bytes(header + bytes(-len(header) % 64) + data)
    return folder / "weights.gguf"
