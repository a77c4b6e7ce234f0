"""Writes the cases that the folder of a format version lacks. See docs/development.md.

PYTHONPATH=tests/python .venv/bin/python tests/compat/record.py v1
"""

import operator
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jax import lax

import tegula
from harness import TEGULA, export, flatten

BACK_ENDS = ["x86-64-v2", "aarch64", "vmvx", "cuda:sm_80", "vulkan"]
CPU_LEVELS = ["x86-64-v3", "x86-64-v4", "aarch64+dotprod+i8mm+bf16+fp16fml"]

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


@dataclass
class Case:
    program: str
    inputs: list
    results: list
    targets: list = field(default_factory=lambda: BACK_ENDS)
    flags: tuple = ()
    parameters: dict | None = None


def from_jax(function, inputs, shapes=None, **options):
    """`shapes` has a symbolic shape or None for each input."""
    examples = jax.export.symbolic_args_specs(inputs, shapes) if shapes else inputs
    program = export(function, *examples, route="exported").decode()
    return Case(program, inputs, flatten(function(*map(jnp.asarray, inputs))), **options)


def network():
    """Each kind of kernel, packed weights and a dynamic batch."""
    filters, query, codes = normal(3, 3, 2, 8) / 4, normal(8, 8) / 3, normal(8, 8).astype(np.int8)

    def function(images, places):
        layout = ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(images, filters, (1, 1), "SAME", dimension_numbers=layout)
        x = jnp.tanh(x).reshape(-1, 20, 8)
        mixed = jax.nn.softmax((x @ query) @ x.mT) @ x
        ranks = jnp.sort(jnp.cumsum(mixed, 1), -1)
        counts = jnp.zeros(8, np.int32).at[places[0].astype(np.int32)].add(1)
        return ranks, counts, jnp.matmul(places, codes, preferred_element_type=np.int32)

    inputs = [normal(3, 4, 5, 2), rng.integers(8, size=(9, 8), dtype=np.int8)]
    return from_jax(function, inputs, ["batch, ...", None], targets=BACK_ENDS + CPU_LEVELS)


def elements():
    """Each operation on vectors, with a tail."""

    def on_integers(a, b):
        shift = b & 15
        results = [a + b, a - b, a * b, lax.div(a, b), lax.rem(a, b), a & b, a | b, a ^ b]
        results += [lax.min(a, b), lax.max(a, b), a << shift, a >> shift, lax.clz(a)]
        tests = [a == b, a != b, a < b, a <= b]
        return *results, lax.population_count(a), *tests, a.astype(np.float32), lax.mulhi(a, b)

    def function(a, b, x, table):
        on_floats = jnp.sqrt(abs(x)), jnp.floor(x), jnp.round(x), x.astype(np.int8)
        unsigned = a.astype(np.uint32), b.astype(np.uint32)
        moved = table[a & 7], table[::-1], table.sum(), jnp.zeros(140).at[::2].set(x)
        return *on_integers(a, b), *on_integers(*unsigned), *on_floats, *moved

    a, b = rng.integers(-(2**31), 2**31, (2, 70), np.int32)
    b[::3], b[1::3] = a[::3], (b[1::3] >> 20) | 1
    return from_jax(function, [a, b, 9 * normal(70), normal(128)])


def strided_products():
    """The upper halves of products, stored both as they lie and transposed."""
    program = """\
#same = affine_map<(i, j) -> (i, j)>
#turned = affine_map<(i, j) -> (j, i)>
func.func @main(%x: tensor<3x70xi32>) -> (tensor<3x70xi32>, tensor<70x3xi32>) {
  %wide = tensor.empty() : tensor<3x70xi32>
  %tall = tensor.empty() : tensor<70x3xi32>
  %r:2 = linalg.generic {indexing_maps = [#same, #same, #turned],
                         iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<3x70xi32>) outs(%wide, %tall : tensor<3x70xi32>, tensor<70x3xi32>) {
  ^bb0(%a: i32, %b: i32, %c: i32):
    %low, %high = arith.mului_extended %a, %a : i32
    linalg.yield %high, %high : i32, i32
  } -> (tensor<3x70xi32>, tensor<70x3xi32>)
  return %r#0, %r#1 : tensor<3x70xi32>, tensor<70x3xi32>
}
"""
    x = rng.integers(2**31, size=(3, 70))
    high = (x * x >> 32).astype(np.int32)
    return Case(program, [x.astype(np.int32)], [high, high.T])


def host_arithmetic():
    """Each scalar instruction of a host program."""

    def unsigned(operation):
        return lambda a, b: operation(a % 2**32, b % 2**32)

    operations = {
        "addi": operator.add,
        "subi": operator.sub,
        "muli": operator.mul,
        "divsi": lambda a, b: int(a / b),
        "remsi": lambda a, b: a - b * int(a / b),
        "divui": unsigned(operator.floordiv),
        "remui": unsigned(operator.mod),
        "minsi": min,
        "maxsi": max,
        "minui": unsigned(min),
        "maxui": unsigned(max),
        "andi": operator.and_,
        "ori": operator.or_,
        "xori": operator.xor,
        "shli": operator.lshift,
        "shrsi": operator.rshift,
        "shrui": unsigned(operator.rshift),
        "cmpi eq,": operator.eq,
        "cmpi ne,": operator.ne,
        "cmpi slt,": operator.lt,
        "cmpi sle,": operator.le,
        "cmpi ult,": unsigned(operator.lt),
        "cmpi ule,": unsigned(operator.le),
    }
    result = f"tensor<{len(operations)}xi32>"
    lines = [f"func.func @main(%x: tensor<i32>, %y: tensor<i32>) -> {result} {{"]
    lines += ["%a = tensor.extract %x[] : tensor<i32>", "%b = tensor.extract %y[] : tensor<i32>"]
    lines.append("%zero = arith.constant 0 : i32")
    for number, name in enumerate(operations):
        if "cmpi" in name:
            lines.append(f"%c{number} = arith.{name} %a, %b : i32")
            lines.append(f"%r{number} = arith.select %c{number}, %a, %zero : i32")
        else:
            lines.append(f"%r{number} = arith.{name} %a, %b : i32")
    values = ", ".join(f"%r{number}" for number in range(len(operations)))
    lines += [f"%all = tensor.from_elements {values} : {result}", f"return %all : {result}"]

    a, b = -1234567, 11
    expected = [
        a * operation(a, b) if "cmpi" in name else operation(a, b)
        for name, operation in operations.items()
    ]
    program = "\n  ".join(lines) + "\n}\n"
    return Case(program, [np.int32(a), np.int32(b)], [np.array(expected).astype(np.int32)])


def control_flow():
    """A loop and a branch over tensors of dynamic size, and a donated argument."""

    def function(cache, x, steps):
        def step(_, pair):
            first, second = pair
            return second, lax.cond(first[0] > 0, lambda: first[::-1] + second, lambda: -first)

        first, second = lax.fori_loop(0, steps, step, (x, x * x))
        return cache.at[steps].set(first.sum()), second, x, jnp.full(1000, 7, np.int32)

    inputs = [normal(8), normal(13), np.int32(5)]
    return from_jax(function, inputs, [None, "length", None], flags=("--donate=0",))


def state():
    """Two functions that share a mutable global."""
    program = """\
ml_program.global private mutable @total(dense<[1.0, 2.0, 3.0]> : tensor<3xf32>) : tensor<3xf32>
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %before = ml_program.global_load @total : tensor<3xf32>
  %after = stablehlo.add %before, %x : tensor<3xf32>
  ml_program.global_store @total = %after : tensor<3xf32>
  return %after : tensor<3xf32>
}
func.func @read() -> tensor<3xf32> {
  %total = ml_program.global_load @total : tensor<3xf32>
  return %total : tensor<3xf32>
}
"""
    x = normal(3)
    return Case(program, [x], [x + np.float32([1, 2, 3])])


def random_draws():
    """A random counter, and an argument that only the model donates."""
    program = """!T = tensor<3xf32>
func.func @main(%x: !T {tf.aliasing_output = 0 : i32}) -> !T {
  %fractions = call @draw() : () -> !T
  %zeros = stablehlo.floor %fractions : !T
  %next = stablehlo.subtract %zeros, %x : !T
  return %next : !T
}
func.func @draw() -> !T {
  %low = stablehlo.constant dense<0.0> : tensor<f32>
  %high = stablehlo.constant dense<1.0> : tensor<f32>
  %shape = stablehlo.constant dense<3> : tensor<1xi64>
  %0 = stablehlo.rng %low, %high, %shape, distribution = UNIFORM
    : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> !T
  return %0 : !T
}
"""
    x = normal(3)
    return Case(program, [x], [-x], targets=["x86-64-v2"])


def parameters():
    """External parameters, one packed at load and one used as it is, under a memory budget."""
    weights, x = {"w": normal(24, 40), "b": normal(40)}, normal(7, 24)

    def function(params, x):
        return x @ params["w"] + params["b"]

    program = export(function, weights, x, route="exported").decode()
    flags = ("--parameters=parameters.safetensors", "--external-parameters", "--memory-budget=1MiB")
    return Case(program, [x], [function(weights, x)], flags=flags, parameters=weights)


def variants():
    """One module for all back ends."""
    weights = normal(16, 16)
    return from_jax(lambda x: jnp.exp(x) @ weights, [normal(2, 16)], targets=[",".join(BACK_ENDS)])


def host_calls():
    """It calls tests/runtime/host_library.c, which the static runtime for Arm cannot load."""

    def function(x):
        like = jax.ShapeDtypeStruct(x.shape, x.dtype)
        scaled = jax.ffi.ffi_call("acme.scale", like)(x + 1, by=np.float32(3))
        return jax.ffi.ffi_call("acme.bump", like, input_output_aliases={0: 0})(scaled) - x

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), np.float32)
    unchecked = [jax.export.DisabledSafetyCheck.custom_call("ALL")]
    program = jax.export.export(jax.jit(function), disabled_checks=unchecked)(rows).mlir_module()
    x = normal(2, 3)
    expected = 3 * (x + 1) - x
    expected[0, 0] += 1
    return Case(program, [x], [expected], [each for each in BACK_ENDS if each != "aarch64"])


def printing():
    program = """func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = stablehlo.negate %x : tensor<3xf32>
  stablehlo.custom_call @tegula.print(%y) {format = "y = {0}", has_side_effect = true}
      : (tensor<3xf32>) -> ()
  return %y : tensor<3xf32>
}
"""
    x = normal(3)
    return Case(program, [x], [-x], ["x86-64-v2", "aarch64"])


def gpu_products():
    """Shared memory past 48 KiB. For sm_90a also tensor maps, which the engine can follow in the
    first product and not in the second, and a persistent kernel."""

    def function(a, b, c):
        tall = jnp.tile(a, (103, 1))
        first = jnp.matmul(tall[:, 8:], b, preferred_element_type=np.float32)
        return first.sum(0), jnp.matmul(a, c, preferred_element_type=np.float32)

    inputs = [rng.integers(-4, 5, x).astype(np.float16) for x in [(64, 264), (256, 40), (264, 21)]]
    shapes = [None, None, "264, columns"]
    return from_jax(function, inputs, shapes, targets=["cuda:sm_80", "cuda:sm_90a"])


def processes():
    """Each kind of exchange between two processes, their ranks, and shards."""
    program = """!T = tensor<2x3xf32>
module attributes {mhlo.num_partitions = 2 : i32, tegula.partitioned} {
  func.func @main(%x: !T SHARDED) -> (!T, !T SHARDED, !T, !T SHARDED) {
    %sum = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
    }) {replica_groups = BOTH, CHANNEL, use_global_device_ids} : (!T) -> !T
    %mixed = "stablehlo.all_to_all"(%x) {split_dimension = 0, concat_dimension = 0,
      split_count = 2, replica_groups = BOTH, CHANNEL} : (!T) -> !T
    %first = "stablehlo.collective_broadcast"(%x) {replica_groups = BOTH, CHANNEL} : (!T) -> !T
    %moved = "stablehlo.collective_permute"(%x) {source_target_pairs = BOTH, CHANNEL} : (!T) -> !T
    %id = stablehlo.partition_id : tensor<ui32>
    %rank = stablehlo.convert %id : (tensor<ui32>) -> tensor<f32>
    %ranks = stablehlo.broadcast_in_dim %rank, dims = [] : (tensor<f32>) -> !T
    %marked = stablehlo.add %moved, %ranks : !T
    return %sum, %mixed, %first, %marked : !T, !T, !T, !T
  }
}
"""
    program = program.replace("SHARDED", '{mhlo.sharding = "{devices=[2,1]<=[2]}"}')
    program = program.replace("BOTH", "dense<[[0, 1]]> : tensor<1x2xi64>")
    channel = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"
    x = normal(4, 3)
    results = [x[:2] + x[2:], x[[0, 2, 1, 3]], x[:2], np.concatenate([0 * x[:2], x[:2] + 1])]
    return Case(program.replace("CHANNEL", channel), [x], results, ["x86-64-v2", "vmvx"])


def shards():
    """A weight that the module has for each process, and one that each cuts from a file."""
    constant, stored, x = normal(64, 64), normal(64, 64), normal(2, 64)
    program = f"""!W = tensor<64x32xf32>
!Y = tensor<2x32xf32>
module attributes {{mhlo.num_partitions = 2 : i32, tegula.partitioned}} {{
  func.func @main(%x: tensor<2x64xf32>, %w: !W SHARDED loc("w")) -> (!Y SHARDED, !Y SHARDED) {{
    %whole = stablehlo.constant dense<"0x{constant.tobytes().hex()}"> : tensor<64x64xf32>
    %id = stablehlo.partition_id : tensor<ui32>
    %zero = stablehlo.constant dense<0> : tensor<ui32>
    %width = stablehlo.constant dense<32> : tensor<ui32>
    %start = stablehlo.multiply %id, %width : tensor<ui32>
    %own = stablehlo.dynamic_slice %whole, %zero, %start, sizes = [64, 32]
      : (tensor<64x64xf32>, tensor<ui32>, tensor<ui32>) -> !W
    %y = stablehlo.dot %x, %own : (tensor<2x64xf32>, !W) -> !Y
    %z = stablehlo.dot %x, %w : (tensor<2x64xf32>, !W) -> !Y
    return %y, %z : !Y, !Y
  }}
}}
""".replace("SHARDED", '{mhlo.sharding = "{devices=[1,2]<=[2]}"}')
    flags = ("--parameters=parameters.safetensors", "--external-parameters")
    return Case(program, [x], [x @ constant, x @ stored], ["x86-64-v2"], flags, {"w": stored})


# By the format version that they need.
CASES = {
    "v1": [
        network,
        elements,
        strided_products,
        host_arithmetic,
        control_flow,
        state,
        random_draws,
        parameters,
        variants,
    ],
    "v2": [host_calls, printing, gpu_products, processes, shards],
}


def write_case(case):
    Path("program.mlir").write_text(case.program)
    arrays = {f"input_{number}": x for number, x in enumerate(case.inputs)}
    arrays |= {f"result_{number}": x for number, x in enumerate(case.results)}
    np.savez("call.npz", **arrays)
    if case.parameters:
        safetensors.numpy.save_file(case.parameters, "parameters.safetensors")

    for targets in case.targets:
        name = "all" if "," in targets else targets.replace(":", "-")
        flags = [*case.flags, *(f"--target={target}" for target in targets.split(","))]
        subprocess.run([TEGULA, "compile", "program.mlir", *flags, "-o", f"{name}.tgm"], check=True)


def write_package_module(path):
    """Containers, keywords and the names of dimensions, which the package keeps as metadata."""

    def function(batch, *, scale, mode):
        return {"sum": batch["a"] + batch["b"][0], "rest": (scale * batch["a"],)}

    x = normal(2, 3)
    options = {"kwargs": {"scale": np.float32(1), "mode": "plain"}, "dynamic": {"batch": ("rows",)}}
    tegula.compile(function, {"a": x, "b": [x]}, target="vmvx", **options).save(path)


def main(version):
    jax.config.update("jax_traceback_in_locations_limit", 0)
    folder = Path(__file__).resolve().parent / version
    for make in CASES[version]:
        if not (folder / make.__name__).exists():
            case = make()
            (folder / make.__name__).mkdir(parents=True)
            os.chdir(folder / make.__name__)
            write_case(case)
    if version == "v1" and not (folder / "package.tgm").exists():
        write_package_module(folder / "package.tgm")


if __name__ == "__main__":
    main(*sys.argv[1:])
