"""How MLIR's text spells types, numbers, strings and lists."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeAlias

import sympy
import torch

# A size is an int, or a SymPy expression of the sizes that are known only at run time.
Size: TypeAlias = int | sympy.Expr
Shape: TypeAlias = tuple[Size, ...]
Number: TypeAlias = bool | int | float | complex

ELEMENT_TYPES = {
    torch.bool: "i1",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "ui8",
    torch.uint16: "ui16",
    torch.uint32: "ui32",
    torch.uint64: "ui64",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.float8_e4m3fnuz: "f8E4M3FNUZ",
    torch.float8_e5m2: "f8E5M2",
    torch.float8_e5m2fnuz: "f8E5M2FNUZ",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.complex64: "complex<f32>",
    torch.complex128: "complex<f64>",
}
# PyTorch names these but cannot compute with them, so they occur only inside a program.
_SUB_BYTE_TYPES = {torch.int2: "i2", torch.uint2: "ui2", torch.int4: "i4", torch.uint4: "ui4"}


class UnsupportedError(Exception):
    """Something that has no translation. The message completes "op name: ..."."""


def is_static(sizes: Iterable[Size]) -> bool:
    return all(isinstance(size, int) for size in sizes)


_NEEDED_STATIC: ContextVar[set[sympy.Symbol]] = ContextVar("needed_static")


def require_static(sizes: Sequence[Size], subject: str) -> None:
    if not is_static(sizes):
        _NEEDED_STATIC.get(set()).update(sympy.Tuple(*sizes).free_symbols)
        raise UnsupportedError(f"{subject} must not be dynamic")


@contextlib.contextmanager
def noting_needed_static() -> Iterator[set[sympy.Symbol]]:
    """Collects the symbols of the sizes that `require_static` refuses."""
    token = _NEEDED_STATIC.set(set())
    try:
        yield _NEEDED_STATIC.get()
    finally:
        _NEEDED_STATIC.reset(token)


def tensor_type(shape: Sequence[Size], dtype: torch.dtype) -> str:
    element = ELEMENT_TYPES.get(dtype) or _SUB_BYTE_TYPES.get(dtype)
    if element is None:
        raise UnsupportedError(f"the element type {dtype} is not supported")
    sizes = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in shape)
    return f"tensor<{sizes}{element}>"


def literal(number: Number, dtype: torch.dtype) -> str:
    """Integers wrap around, as in PyTorch. Floats are given by their bits, so none is rounded."""
    if dtype == torch.bool:
        return "true" if number else "false"
    if dtype.is_complex:
        return f"({literal(number.real, dtype.to_real())},{literal(number.imag, dtype.to_real())})"
    if dtype.is_floating_point:
        rounded = torch.tensor([float(number.real)], dtype=torch.float64, device="cpu").to(dtype)
        return "0x" + bytes_of(rounded)[::-1].hex().upper()
    least = torch.iinfo(dtype).min
    return str((int(number.real) - least) % 256**dtype.itemsize + least)


def bytes_of(tensor: torch.Tensor) -> bytes:
    plain = tensor.detach().cpu().resolve_conj().resolve_neg()
    flat = plain.clone(memory_format=torch.contiguous_format).view(-1)
    return bytes(flat.view(torch.uint8).numpy().tobytes()) if flat.numel() else b""


def dense(tensor: torch.Tensor) -> str:
    """A whole tensor. One whose elements are all the same takes no room."""
    elements = bytes_of(tensor)
    if elements and elements == elements[: tensor.dtype.itemsize] * tensor.numel():
        body = literal(tensor[(0,) * tensor.ndim].item(), tensor.dtype)
    else:
        body = f'"0x{elements.hex().upper()}"' if elements else ""
    return f"dense<{body}> : {tensor_type(tensor.shape, tensor.dtype)}"


def array(numbers: Iterable[Size]) -> str:
    listed = ", ".join(map(str, numbers))
    return f"array<i64: {listed}>" if listed else "array<i64>"


def attribute(value: float | Iterable[int]) -> str:
    if isinstance(value, float):
        return f"{literal(value, torch.float64)} : f64"
    return str(value).lower() if isinstance(value, int) else array(value)


def pairs(rows: Sequence[tuple[int, int]]) -> str:
    listed = str([list(row) for row in rows]) if rows else ""
    return f"dense<{listed}> : tensor<{len(rows)}x2xi64>"


def structure(mnemonic: str, **fields: int | Sequence[int]) -> str:
    listed = (f"{name} = {x if isinstance(x, int) else list(x)}" for name, x in fields.items())
    return f"#stablehlo.{mnemonic}<{', '.join(listed)}>"


def quoted(text: str) -> str:
    def escape(byte: int) -> str:
        return chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:02X}"

    return '"' + "".join(map(escape, text.encode(errors="replace"))) + '"'
