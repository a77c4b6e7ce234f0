"""No result may show how SPIR-V narrows indices, merges accesses and converts f16."""

import operator
import re
import subprocess

import numpy as np
import pytest

from gpu_code import complaint_about_spirv
from harness import assert_matches, export
from machines import VULKAN, shimmed_vulkan


def run_kernel(folder, body, given, like, tiles=1, threads=1):
    """`body` is in the kernel form, and has %in, %out, %tile and %thread."""
    element = f"i{8 * given.itemsize}"
    buffer = f"memref<?x{element}>"
    program = f"""
    func.func @main(%in: !tg.buffer {{tg.type = tensor<{given.size}x{element}>}})
        -> (!tg.buffer {{tg.type = tensor<{like.size}x{element}>}}) {{
      %out = tg.result 0
      %tiles = arith.constant {tiles} : index
      %none = arith.constant 0 : index
      tg.launch @map_0(%in, %out) tiles %tiles scratch %none : (!tg.buffer, !tg.buffer)
      return %out : !tg.buffer
    }}
    func.func private @map_0(%in: {buffer}, %out: {buffer}, %tile: index, %end: index,
        %scratch: memref<?xi8>) attributes {{tg.kernel = "map", tg.workgroup = {threads}}} {{
      %thread = tg.thread
      {body.replace("BUFFER", buffer)}
      return
    }}"""
    module = VULKAN.compile(folder, program, ["--compile-from=kernel"])
    assert_matches(module.run([given], [like]), [like])


def unsigned(function):
    return lambda x, y: function(x.view(np.uint64), y.view(np.uint64)).view(np.int64)


OPERATIONS = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "minsi": np.minimum,
    "maxsi": np.maximum,
    "minui": unsigned(np.minimum),
    "divui": unsigned(operator.floordiv),
    "remui": unsigned(operator.mod),
    "shrsi": operator.rshift,
    "shrui": unsigned(operator.rshift),
    "slt": operator.lt,
    "ult": lambda x, y: x.view(np.uint64) < y.view(np.uint64),
}
CONSTANTS = [
    1,
    3,
    7,
    31,
    32,
    63,
    -1,
    -5,
    2**16,
    2**30,
    2**31 - 2,
    2**31,
    -(2**31),
    2**32 - 1,
    2**40,
]


def test_indices_near_the_ends_of_32_bits(tmp_path, rng):
    given = np.int64([0, 5, 2**31 - 1, 2**32 - 1, 2**32, 2**45, -3, -(2**31)])
    tile, thread, step = np.indices((3, 8, 4), np.int64).reshape(3, -1)
    values = {"%tile": tile, "%thread": thread, "%step": step, "%loaded": given[thread]}
    values |= {f"%c{number}": np.full_like(tile, number) for number in CONSTANTS}

    lines, results = [], []
    while len(results) < 400:
        name, result = rng.choice([*OPERATIONS]), f"%v{len(results)}"
        left = rng.choice([*values][:4] if rng.random() < 0.3 else [*values])
        right = rng.choice([*values][4 : 4 + len(CONSTANTS)] if rng.random() < 0.6 else [*values])
        x, y = values[left], values[right]
        if ("div" in name or "rem" in name) and not y.all():
            continue
        if "shr" in name and not ((y >= 0) & (y < 64)).all():
            continue

        values[result] = OPERATIONS[name](x, y)
        if name.endswith("lt"):
            values[result] = np.where(values[result], x, y)
            lines.append(f"{result}_is = arith.cmpi {name}, {left}, {right} : index")
            lines.append(f"{result} = arith.select {result}_is, {left}, {right} : index")
        else:
            lines.append(f"{result} = arith.{name} {left}, {right} : index")
        lines.append(f"""
            {result}_row = arith.constant {len(results) * tile.size} : index
            {result}_place = arith.addi {result}_row, %place : index
            {result}_bits = arith.index_cast {result} : index to i64
            memref.store {result}_bits, %out[{result}_place] : BUFFER""")
        results.append(values[result])

    constants = "\n".join(f"%c{x} = arith.constant {x} : index" for x in [0, 4, *CONSTANTS])
    operations = "\n".join(lines)
    body = f"""{constants}
        %bits = memref.load %in[%thread] : BUFFER
        %loaded = arith.index_cast %bits : i64 to index
        %of_tile = arith.muli %tile, %c32 : index
        %of_thread = arith.muli %thread, %c4 : index
        %first = arith.addi %of_tile, %of_thread : index
        scf.for %step = %c0 to %c4 step %c1 {{
          %place = arith.addi %first, %step : index
          {operations}
        }}"""
    run_kernel(tmp_path, body, given, np.concatenate(results), tiles=3, threads=8)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64])
def test_accesses_that_overlap_keep_their_order(tmp_path, rng, dtype):
    """Offsets start at %zero or at %tile, which are equal, but not known to be."""
    trials, span = 40, 8
    given = rng.permutation(np.arange(-120, 120, dtype=dtype))[:64]
    memory = {"%in": given, "%out": {}}
    lines = ["%zero = arith.muli %thread, %tile : index"]
    loaded = {}

    def access(buffer, base, offset, value=None):
        name = f"%v{len(lines)}"
        alignment = np.gcd(offset * given.itemsize, 16)
        place = f"{buffer}[{name}_place] {{alignment = {alignment}}} : BUFFER"
        lines.append(f"""{name}_offset = arith.constant {offset} : index
                         {name}_place = arith.addi {base}, {name}_offset : index""")
        if value is None:
            loaded[name] = memory[buffer][offset]
            lines.append(f"{name} = memref.load {place}")
        else:
            memory[buffer][offset] = loaded[value]
            lines.append(f"memref.store {value}, {place}")
        return name

    numbers = [access("%in", "%zero", offset) for offset in range(given.size)]
    for first in range(0, trials * span, span):
        for offset in range(first, first + span):
            access("%out", "%zero", offset, rng.choice(numbers))
        count = rng.choice([2, 3, 4, 8])
        base, stores = rng.choice(["%zero", "%tile"]), rng.random() < 0.6
        for offset in first + rng.permutation(count):
            access("%out", base, offset, rng.choice(numbers) if stores else None)
            if rng.random() < 0.3:
                value = rng.choice(numbers) if rng.random() < 0.6 else None
                access("%out", rng.choice(["%zero", "%tile"]), first + rng.integers(count), value)

    for number, value in enumerate([*loaded][given.size :]):
        access("%out", "%zero", trials * span + number, value)
    expected = np.array([value for _, value in sorted(memory["%out"].items())], dtype)
    run_kernel(tmp_path, "\n".join(lines), given, expected)


HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)


def assert_same_numbers(got, want):
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize(
    ("independence", "widths"),
    [(0, {"16", "64"}), (1, {"16"}), (2, set())],
    ids=["f32 alone is independent", "all are", "none is"],
)
def test_every_f16_is_widened_exactly(tmp_path, independence, widths):
    module = VULKAN.compile(tmp_path, export(lambda x: x.astype(np.float32), HALVES))
    shader = tmp_path / "shader.spv"
    module.runtime = shimmed_vulkan(denormals=independence, shader=shader)
    expected = HALVES.astype(np.float32)
    assert_same_numbers(*module.run([HALVES], [expected]), expected)

    text = subprocess.run(["spirv-dis", shader], capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"DenormPreserve (\d+)", text)) == widths
    assert ("OpSpecConstantTrue" in text) == bool(widths)
    assert not complaint_about_spirv(shader.read_bytes())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_f16_between_two_ops_is_rounded(tmp_path):
    """At each f16, and at and beside each tie between two."""
    program = """
    func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %0 = stablehlo.convert %x : (tensor<?xf32>) -> tensor<?xf16>
      %1 = stablehlo.negate %0 : tensor<?xf16>
      %2 = stablehlo.convert %1 : (tensor<?xf16>) -> tensor<?xf32>
      return %2 : tensor<?xf32>
    }"""
    exact = HALVES.astype(np.float32)
    ties = np.append((exact[1:] + exact[:-1]) / 2, np.float32([65520, -65520, 3e38, 1e-40]))
    x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
    expected = -x.astype(np.float16).astype(np.float32)
    assert_same_numbers(*VULKAN.compile(tmp_path, program).run([x], [x]), expected)
