"""The workloads of the GPU check, the most telling first, each in a full and a small size.

The full sizes fill an H100 and overflow its cache. The small ones are for an emulated GPU.
"""

from collections.abc import Mapping
from dataclasses import replace

from . import models
from .library import Array, Library
from .models import Sizes, Weights
from .workload import BLOCK_LENGTH, CODE_BITS, Bar, Floats, Integers, Shuffled, Workload

SIZES = ("full", "small")
# The workload whose best speed, of any engine, counts as the memory's.
BANDWIDTH = "stream"
# Rounding to bf16 once leaves an error of 1.7e-3.
ROUNDED_ONCE = 4e-3
ROUNDED_OFTEN = 1e-2


def matmul(rows: int, columns: int, depth: int, copies: int = 1) -> Workload:
    return Workload(
        lambda _library, _weights, a, b: a @ b,
        {"a": Floats((rows, depth)), "b": Floats((depth, columns))},
        copies=copies,
        operations=2 * rows * columns * depth,
    )


def bf16_matmul(rows: int, columns: int, depth: int, copies: int) -> Workload:
    return replace(matmul(rows, columns, depth, copies), element="bf16", tolerance=ROUNDED_ONCE)


def square_matmul(side: int, copies: int) -> Workload:
    return replace(bf16_matmul(side, side, side, copies), bar=Bar(0.9, ("pytorch",)))


def narrow_matmul(rows: int, columns: int, depth: int, copies: int) -> Workload:
    product = bf16_matmul(rows, columns, depth, copies)
    return replace(product, operations=0, moved_bytes=2 * depth * (rows + columns))


def prefill_attention(batch: int, length: int, heads: int, width: int, copies: int) -> Workload:
    return Workload(
        lambda library, _weights, *inputs: library.attend(*inputs, is_causal=True),
        dict.fromkeys("qkv", Floats((batch, length, heads, width))),
        element="bf16",
        tolerance=ROUNDED_OFTEN,
        distinct=2,
        copies=copies,
        operations=2 * batch * heads * length * length * width,
    )


def decode_attention(length: int, key_heads: int, width: int, copies: int) -> Workload:
    """Four heads share each key."""
    cache = Floats((1, length, key_heads, width))
    return Workload(
        lambda library, _weights, *inputs: library.attend(*inputs),
        {"q": Floats((1, 1, 4 * key_heads, width), 2), "k": cache, "v": cache},
        element="bf16",
        tolerance=ROUNDED_OFTEN,
        copies=copies,
        moved_bytes=4 * length * key_heads * width,
    )


def quantized_products(block_type: str, layers: int, width: int, hidden: int) -> Workload:
    """One token through a chain of matrices from a GGUF file."""

    def function(library: Library, weights: Weights, x: Array) -> Array:
        for index in range(2 * layers):
            x = library.linear(x, weights[f"w{index}"])
        return x

    matrices = [models.matrix(hidden, width), models.matrix(width, hidden)] * layers
    block_bytes = 2 + BLOCK_LENGTH * CODE_BITS[block_type] // 8
    return Workload(
        function,
        {"x": Floats((1, width))},
        {f"w{index}": matrix for index, matrix in enumerate(matrices)},
        block_type=block_type,
        peers=(),
        moved_bytes=2 * layers * width * hidden // BLOCK_LENGTH * block_bytes,
    )


def stream(rows: int, length: int) -> Workload:
    return Workload(
        lambda _library, _weights, x: -x,
        {"x": Floats((rows, length))},
        distinct=3,
        copies=2,
        moved_bytes=8 * rows * length,
    )


def top_k(rows: int, length: int, count: int) -> Workload:
    return Workload(
        lambda library, _weights, x: library.top_k(x, count),
        {"x": Shuffled((rows, length))},
        tolerance=0,
        copies=2,
        moved_bytes=4 * rows * length,
    )


def argmax(rows: int, length: int, copies: int) -> Workload:
    inputs = {"x": Shuffled((rows, length))}
    return Workload(
        lambda _library, _weights, x: x.argmax(-1),
        inputs,
        copies=copies,
        moved_bytes=4 * rows * length,
    )


def colliding_scatter(updates: int, rows: int, width: int) -> Workload:
    return Workload(
        lambda library, _weights, indices, x: library.add_rows(rows, indices, x),
        {"indices": Integers((updates,), rows), "x": Floats((updates, width))},
        copies=2,
        moved_bytes=4 * updates * (width + 1),
    )


def scan(rows: int, length: int) -> Workload:
    return Workload(
        lambda _library, _weights, x: x.cumsum(-1),
        {"x": Floats((rows, length))},
        distinct=3,
        moved_bytes=8 * rows * length,
    )


def layer_norm(rows: int, width: int, copies: int) -> Workload:
    return Workload(
        lambda library, weights, x: library.layer_norm(x, weights["norm_w"], weights["norm_b"]),
        {"x": Floats((rows, width), mean=0.5)},
        models.norm_weights("norm", width),
        element="bf16",
        tolerance=ROUNDED_ONCE,
        distinct=rows // 4,
        copies=copies,
        moved_bytes=4 * rows * width,
    )


def softmax_and_transpose(side: int, copies: int) -> Workload:
    return Workload(
        lambda library, _weights, x: library.softmax(x) * side + x.swapaxes(0, 1),
        {"x": Floats((side, side))},
        copies=copies,
        moved_bytes=8 * side * side,
    )


def convolutions(layers: int, channels: int, batch: int, side: int) -> Workload:
    def function(library: Library, weights: Weights, x: Array) -> Array:
        for layer in range(layers):
            x = x + library.xp.tanh(library.convolve(x, weights[f"kernel{layer}"]))
        return x

    kernel = Floats((channels, 3, 3, channels), (9 * channels) ** -0.5)
    return Workload(
        function,
        {"x": Floats((batch, side, side, channels))},
        {f"kernel{layer}": kernel for layer in range(layers)},
        distinct=2,
        operations=18 * layers * batch * (side * channels) ** 2,
    )


def bf16_convolutions(layers: int, channels: int, batch: int, side: int) -> Workload:
    in_f32 = convolutions(layers, channels, batch, side)
    return replace(in_f32, element="bf16", tolerance=models.BF16_TOLERANCE)


def in_f16(workload: Workload) -> Workload:
    """Vulkan's cooperative matrices take f16, which has 3 bits more than bf16."""
    return replace(workload, element="f16", tolerance=workload.tolerance / 4, peers=("pytorch",))


_FULL_AND_SMALL = {
    "matmul-4096": (square_matmul(4096, copies=4), square_matmul(128, copies=2)),
    "bert-large": (
        models.bert(Sizes(24, 1024, 30522, batch=16, length=384)),
        models.bert(Sizes(1, 64, 50, batch=3, length=16)),
    ),
    "gpt2": (
        models.gpt2(Sizes(12, 768, 50257, batch=8, length=512)),
        models.gpt2(Sizes(1, 64, 51, batch=1, length=24)),
    ),
    "gpt2-decode": (
        models.gpt2_decode(Sizes(12, 768, 50257, batch=1, length=512)),
        models.gpt2_decode(Sizes(1, 64, 51, batch=1, length=32)),
    ),
    "t5-large": (
        models.t5(Sizes(24, 1024, 32128, batch=512, length=512), budget_bytes=6 << 30),
        models.t5(Sizes(1, 64, 50, batch=4, length=16), budget_bytes=560 << 10),
    ),
    BANDWIDTH: (stream(1024, 1 << 16), stream(8, 256)),
    "attention-prefill": (
        prefill_attention(8, 2048, heads=16, width=128, copies=2),
        prefill_attention(2, 96, heads=1, width=64, copies=1),
    ),
    "attention-decode": (
        decode_attention(32768, key_heads=8, width=128, copies=8),
        decode_attention(256, key_heads=1, width=64, copies=2),
    ),
    "matvec-q4": (
        quantized_products("Q4_0", 4, 4096, 14336),
        quantized_products("Q4_0", 1, 128, 256),
    ),
    "matvec-q8": (
        quantized_products("Q8_0", 3, 4096, 14336),
        quantized_products("Q8_0", 1, 128, 256),
    ),
    "matmul-f16": (in_f16(bf16_matmul(4096, 4096, 4096, 4)), in_f16(bf16_matmul(96, 96, 96, 1))),
    "attention-f16": (
        in_f16(prefill_attention(8, 2048, heads=16, width=64, copies=2)),
        in_f16(prefill_attention(2, 72, heads=1, width=64, copies=1)),
    ),
    "matmul-deep": (narrow_matmul(128, 128, 1 << 17, 8), narrow_matmul(16, 16, 2048, 1)),
    "matmul-16-rows": (narrow_matmul(16, 4096, 8192, 8), narrow_matmul(16, 64, 512, 1)),
    "top-k": (top_k(64, 1 << 17, 50), top_k(2, 600, 5)),
    "argmax": (argmax(128, 1 << 17, copies=8), argmax(2, 1000, copies=1)),
    "scatter": (colliding_scatter(1 << 19, 4096, 64), colliding_scatter(512, 8, 4)),
    "scan": (scan(64, 1 << 20), scan(4, 3000)),
    "layer-norm": (layer_norm(8192, 4096, copies=4), layer_norm(8, 256, copies=1)),
    "softmax-and-transpose": (softmax_and_transpose(4096, 4), softmax_and_transpose(48, 1)),
    "matmul-f32": (matmul(4096, 4096, 4096), matmul(48, 48, 48)),
    "convolutions": (bf16_convolutions(8, 128, 32, 56), bf16_convolutions(1, 8, 2, 6)),
    "convolutions-f32": (convolutions(8, 128, 32, 56), convolutions(1, 8, 2, 6)),
}
WORKLOADS: Mapping[str, Mapping[str, Workload]] = {
    name: dict(zip(SIZES, pair, strict=True)) for name, pair in _FULL_AND_SMALL.items()
}
