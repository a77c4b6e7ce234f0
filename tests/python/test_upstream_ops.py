"""The corners of arith, math, scf and cf: each is computed right, or refused by name."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from harness import assert_matches, compile_program, tegula, tensor_type
from machines import HOST, V2, VMVX, VULKAN

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def element_type(array):
    return tensor_type(array).partition("x")[2].removesuffix(">")


def elementwise(body, inputs, results):
    """A program on vectors like these arrays. `body` makes %y0, %y1, ... out of %x0, %x1, ..."""

    def listed(pattern, arrays):
        return ", ".join(
            pattern.format(n=n, tensor=tensor_type(x), element=element_type(x))
            for n, x in enumerate(arrays)
        )

    empties = [f"%e{n} = tensor.empty() : {tensor_type(x)}" for n, x in enumerate(results)]
    maps = listed("affine_map<(i) -> (i)>", [*inputs, *results])
    types = listed("{tensor}", results)
    return f"""func.func @main({listed("%a{n}: {tensor}", inputs)}) -> ({types}) {{
      {" ".join(empties)}
      %r:{len(results)} = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel"]}}
          ins({listed("%a{n}", inputs)} : {listed("{tensor}", inputs)})
          outs({listed("%e{n}", results)} : {types}) {{
        ^body({listed("%x{n}: {element}", inputs)}, {listed("%o{n}: {element}", results)}):
          {body}
          linalg.yield {listed("%y{n}", results)} : {listed("{element}", results)}
      }} -> ({types})
      return {listed("%r#{n}", results)} : {types}
    }}"""


def check(folder, body, inputs, expected, machine=HOST):
    module = machine.compile(folder, elementwise(body, inputs, expected))
    assert_matches(module.run(inputs, expected), expected, tolerance=0)
    return module


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_each_rounding_mode(tmp_path, dtype):
    size = np.dtype(dtype).itemsize
    every = np.arange(256**size, dtype=f"u{size}").view(dtype).astype(np.float64)
    grid = np.unique(every[~np.isnan(every)])
    finite = grid[1:-1]
    between = [finite[:-1] + np.diff(finite) * share for share in (0.25, 0.5, 0.75)]
    x = np.concatenate([grid, *between, [1e-300, -1e-300, 1e300, -1e300]])

    down, up = grid[np.searchsorted(grid, x, "right") - 1], grid[np.searchsorted(grid, x)]
    inner, outer = np.where(x > 0, down, up), np.where(x > 0, up, down)
    away = np.where((abs(x - inner) >= abs(outer - x)) | (abs(x) == 1e300), outer, inner)
    modes = {"downward": down, "upward": up, "toward_zero": inner, "to_nearest_away": away}
    expected = [y.astype(dtype) for y in modes.values()]
    body = [
        f"%y{n} = arith.truncf %x0 {mode} : f64 to {element_type(expected[0])}"
        for n, mode in enumerate(modes)
    ]
    check(tmp_path, "\n".join(body), [x], expected)


def test_scaling_conversions(tmp_path):
    codes = np.float32([0.5, -1.5, 6, 0, 3]).astype(ml_dtypes.float4_e2m1fn)
    scales = np.float32([4, 0.25, 2**100, 8, np.nan]).astype(ml_dtypes.float8_e8m0fnu)
    wide = codes.astype(np.float32) * scales.astype(np.float32)
    body = """%y0 = arith.scaling_extf %x0, %x1 : f4E2M1FN, f8E8M0FNU to f32
              %y1 = arith.scaling_truncf %y0, %x1 toward_zero : f32, f8E8M0FNU to f16"""
    check(tmp_path, body, [codes, scales], [wide, np.float16([0.5, -1.5, 6, 0, np.nan])])


@pytest.mark.parametrize("machine", [HOST, VMVX, VULKAN], ids=str)
def test_undefined_results_are_the_same_on_each_target(tmp_path, machine):
    x = np.float32([np.nan, 1e20, -1e20, -3.5, 200])
    n = np.int32([-1, 32, 33, 3, 2**31 - 1])
    body = """%y0 = arith.fptosi %x0 : f32 to i8
              %y1 = arith.shli %x1, %x1 overflow<nsw> : i32
              %y2 = arith.shrsi %x1, %x1 exact : i32
              %next = arith.addi %x1, %x1 overflow<nsw> : i32
              %y3 = arith.cmpi sgt, %next, %x1 : i32
              %y4 = arith.cmpf uno, %x0, %x0 fastmath<fast> : f32
              %y5 = math.clampf %x0 to [%x0, %x0] : f32"""
    saturated, shifted = np.int8([0, 127, -128, -3, 127]), np.int32([0, 0, 0, 24, 0])
    expected = [saturated, shifted, np.int32([-1, 0, 0, 0, 0]), n + n > n, np.isnan(x), x]
    check(tmp_path, body, [x, n], expected, machine)


@pytest.mark.parametrize("machine", [V2, VMVX], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_multiply_add_rounds_once_without_an_instruction(tmp_path, rng, machine, dtype):
    x, y = rng.normal(size=(2, 50)).astype(dtype)
    x[0], y[0] = np.finfo(dtype).max / 3, 0.1
    z = -(x * y)
    exact = [Fraction(a) * Fraction(b) + Fraction(c) for a, b, c in np.float64([x, y, z]).T]
    body = f"%y0 = math.fma %x0, %x1, %x2 : {element_type(x)}"
    check(tmp_path, body, [x, y, z], [np.float64(exact).astype(dtype)], machine)


@pytest.mark.parametrize(("op", "function"), [("maxnumf", np.fmax), ("minnumf", np.fmin)])
def test_extremes_of_halves_that_ignore_nan(tmp_path, op, function):
    x, y = np.float16([[1, np.nan, 3, np.nan, -np.inf], [2, -1, np.nan, np.nan, 5]])
    check(tmp_path, f"%y0 = arith.{op} %x0, %x1 : f16", [x, y], [function(x, y)])


def test_a_map_with_a_remainder_is_checked_between_its_ends(tmp_path):
    program = """func.func @main(%x: tensor<?xi32>) -> tensor<4xi32> {
      %empty = tensor.empty() : tensor<4xi32>
      %y = linalg.generic {iterator_types = ["parallel"],
          indexing_maps = [affine_map<(i) -> (i * 2 mod 5)>, affine_map<(i) -> (i)>]}
          ins(%x : tensor<?xi32>) outs(%empty : tensor<4xi32>) {
        ^body(%element: i32, %old: i32):
          linalg.yield %element : i32
      } -> tensor<4xi32>
      return %y : tensor<4xi32>
    }"""
    module, expected = compile_program(tmp_path, program), [np.int32([0, 2, 4, 1])]
    assert_matches(module.run([np.arange(5, dtype=np.int32)], expected), expected)
    assert "is outside" in tegula("run", module.path, "--input=4xi32=1", exit_code=2).stderr


def test_the_upper_half_of_a_product_of_an_odd_width_on_vulkan(tmp_path, rng):
    x, y = rng.integers(2**48, size=(2, 9))
    body = """%a = arith.trunci %x0 : i64 to i48
              %b = arith.trunci %x1 : i64 to i48
              %low, %high = arith.mului_extended %a, %b : i48
              %y0 = arith.extui %high : i48 to i64"""
    check(tmp_path, body, [x, y], [np.int64(x.astype(object) * y >> 48)], VULKAN)


def test_odd_integer_types(tmp_path):
    base, exponent = np.array([[0, 0, 1, 1], [0, 1, 0, 1]], bool)
    body = """%y0 = math.ipowi %x0, %x1 : i1
              %i = linalg.index 0 : index
              %y1 = math.fpowi %x2, %i : f32, index
              %far = arith.constant -2 : index
              %sum, %y2 = arith.addui_extended %i, %far : index, i1"""
    expected = [base | ~exponent, np.float32([1, -2, 4, -8]), np.arange(4) >= 2]
    check(tmp_path, body, [base, exponent, np.full(4, -2, np.float32)], expected)


@pytest.mark.parametrize("machine", [HOST, VULKAN], ids=str)
@pytest.mark.parametrize(("kind", "dtype"), [("", np.int8), ("unsigned", np.uint8)])
def test_loops_with_narrow_counters(tmp_path, machine, kind, dtype):
    first, end = np.int8([[-100, 3, 100, 5, 0], [100, -6, 127, 5, -1]])
    body = f"""%step = arith.constant 50 : i8
               %zero = arith.constant 0 : i32
               %y0 = scf.for {kind} %i = %x0 to %x1 step %step
                   iter_args(%sum = %zero) -> i32 : i8 {{
                 %wide = arith.ext{"u" if kind else "s"}i %i : i8 to i32
                 %next = arith.addi %sum, %wide : i32
                 scf.yield %next : i32
               }}"""
    sums = [sum(range(a, b, 50)) for a, b in zip(first.view(dtype), end.view(dtype), strict=True)]
    check(tmp_path, body, [first, end], [np.int32(sums)], machine)


ASSERTION = """%small = arith.cmpi slt, %value, %limit : i32
               cf.assert %small, "too large" """
PLACES = {
    "branch": f"""%is_odd = arith.trunci %x : i32 to i1
                  scf.if %is_odd {{
                    %value = arith.addi %x, %x : i32
                    {ASSERTION}
                  }}""",
    "loop": f"""scf.for %value = %one to %x step %one : i32 {{ {ASSERTION} }}""",
    "while": f"""%last = scf.while (%value = %x) : (i32) -> i32 {{
                   %more = arith.cmpi sgt, %value, %one : i32
                   scf.condition(%more) %value : i32
                 }} do {{
                 ^round(%value: i32):
                   {ASSERTION}
                   %next = arith.subi %value, %one : i32
                   scf.yield %next : i32
                 }}""",
    "running value": f"""%value = arith.addi %sum, %x : i32
                         {ASSERTION}""",
}


@pytest.mark.parametrize(
    ("place", "fine"),
    [("branch", [3, 20]), ("loop", [10, 2]), ("while", [9, 9]), ("running value", [4, 5])],
)
def test_assertions_anywhere_in_a_body(tmp_path, place, fine):
    program = f"""func.func @main(%xs: tensor<2xi32>) -> tensor<i32> {{
      %one = arith.constant 1 : i32
      %limit = arith.constant 10 : i32
      %zero = arith.constant dense<0> : tensor<i32>
      %total = linalg.reduce ins(%xs : tensor<2xi32>) outs(%zero : tensor<i32>) dimensions = [0]
        (%x: i32, %sum: i32) {{
          {PLACES[place]}
          %new = arith.addi %sum, %x : i32
          linalg.yield %new : i32
        }}
      return %total : tensor<i32>
    }}"""
    module = compile_program(tmp_path, program)
    assert module.run([np.int32(fine)], [np.int32(0)])[0] == sum(fine)
    assert "too large" in tegula("run", module.path, "--input=2xi32=11,-9", exit_code=2).stderr


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%z = arith.truncf %x0 upward : f32 to f8E4M3FN", "arith.truncf: rounding upward"),
        ("%z = arith.extf %x0 : f32 to f80", "arith.extf: the type 'f80'"),
        ("%z = arith.truncf %x0 : f32 to tf32", "arith.truncf: the type 'tf32'"),
        ("%z = arith.fptosi %x0 : f32 to i128", "arith.fptosi: the type 'i128'"),
    ],
)
def test_refusals_name_the_op(tmp_path, body, message):
    x = np.ones(2, np.float32)
    (tmp_path / "model").write_text(elementwise(f"{body} %y0 = arith.negf %x0 : f32", [x], [x]))
    flags = [tmp_path / "model", "-o", tmp_path / "model.tgm"]
    assert message in tegula("compile", *flags, exit_code=2).stderr
