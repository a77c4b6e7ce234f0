"""The switches of `tegula compile` for debugging: each does what it says, and breaks nothing."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import assert_matches, check_against_jax, compile_program, export, flatten, tegula

SWITCHES = ("--no-fusion", "--no-data-tiling", "--no-constant-evaluation")

CHAIN = """
func.func @main(%x: tensor<?x2xf32> {tf.aliasing_output = 0 : i32}, %w: tensor<2x2xf32>)
    -> tensor<?x2xf32> {
  %0 = stablehlo.dot %x, %w : (tensor<?x2xf32>, tensor<2x2xf32>) -> tensor<?x2xf32>
  %1 = stablehlo.dot %0, %w : (tensor<?x2xf32>, tensor<2x2xf32>) -> tensor<?x2xf32> loc("second")
  %2 = stablehlo.negate %1 : tensor<?x2xf32>
  return %2 : tensor<?x2xf32>
}
"""
CHAIN_INPUTS = ("--input=1x2xf32=1,2", "--input=2x2xf32=1,2,3,4")


@pytest.fixture(scope="module")
def network():
    """A program with something for every switch to leave out, its input and its result."""
    rng = np.random.default_rng(0)
    filters = rng.normal(size=(32, 32, 3, 3)).astype("float32") / 16
    weights = rng.normal(size=(48, 32)).astype("float32") / 8

    def forward(x):
        features = jax.nn.relu(jax.lax.conv(x, filters, (1, 1), "SAME")).reshape(32, -1).T
        q = features @ jnp.exp(jnp.asarray(weights) - 2).T
        return jax.nn.softmax(q @ q.T / 64) @ q

    x = rng.normal(size=(1, 32, 8, 8)).astype("float32")
    return export(forward, x), x, flatten(forward(x))


def text_of(folder, program, form, *flags):
    (folder / "source.mlir").write_bytes(program)
    return tegula("compile", folder / "source.mlir", f"--compile-to={form}", *flags).stdout


@pytest.mark.parametrize("flags", [*[(switch,) for switch in SWITCHES], SWITCHES], ids=" ".join)
def test_results_stay_right(tmp_path, network, flags):
    program, x, expected = network
    assert_matches(compile_program(tmp_path, program, flags).run([x], expected), expected)


def test_no_fusion_leaves_one_computing_op_in_each_kernel(tmp_path, network):
    def most_in_a_kernel(*flags):
        kernels = text_of(tmp_path, network[0], "dispatched", *flags).split("func.func")
        computes = re.compile(r"arith\.(add|sub|div|maximum)f|math\.exp")
        generics = [kernel.split("linalg.generic")[1:] for kernel in kernels]
        return max(sum(bool(computes.search(op)) for op in ops) for ops in generics)

    assert most_in_a_kernel() > 1
    assert most_in_a_kernel("--no-fusion") == 1


def test_no_fusion_keeps_a_product_apart_from_its_sum(tmp_path):
    program = export(lambda x, y: x * y + y, *np.ones((2, 8), "float32"))
    assert "math.fma" in text_of(tmp_path, program, "graph")
    assert "math.fma" not in text_of(tmp_path, program, "graph", "--no-fusion")


def test_no_data_tiling_keeps_the_layouts(tmp_path, network):
    assert "tg.encoding" in text_of(tmp_path, network[0], "graph")
    plain = text_of(tmp_path, network[0], "graph", "--no-data-tiling")
    assert "tg.encoding" not in plain
    assert re.search(r"arith.constant .* : tensor<32x32x3x3xf32>", plain)


def test_no_constant_evaluation_leaves_the_work_in_the_function(tmp_path, network):
    # One exponential is the softmax's, and the other is of constants.
    assert text_of(tmp_path, network[0], "graph").count("math.exp") == 1
    assert text_of(tmp_path, network[0], "graph", SWITCHES[2]).count("math.exp") == 2


def test_switches_hold_with_loops_and_updates(tmp_path, rng):
    def function(x, index):
        _, rows = jax.lax.scan(lambda c, row: (c + row, jnp.tanh(c) * row), x[0], x)
        return jnp.sort(jnp.pad(rows.at[index].add(1), 1), axis=1)

    x = rng.normal(size=(5, 19)).astype("float32")
    check_against_jax(tmp_path, function, x, np.int32([3, 0, 3]), compile_flags=SWITCHES)


@pytest.mark.parametrize(
    ("flags", "printed"),
    [
        (["--break-dispatch=0"], "7 10"),
        (["--break-dispatch=main:1"], "-37 -54"),
        (["--break-dispatch=1", "--no-fusion"], "37 54"),
        (["--break-dispatch=0", "--memory-budget=1MiB", "--max-input-shape=0=4x2"], "7 10"),
    ],
)
def test_break_dispatch(tmp_path, flags, printed):
    module = compile_program(tmp_path, CHAIN, flags).path
    assert tegula("run", module, *CHAIN_INPUTS).stdout == f"result[0]: 1x2xf32=[{printed}]\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--break-dispatch=2"], "a number below 2"),
        (["--break-dispatch=other:0"], "functions main, got 'other'"),
        (["--break-dispatch=main"], "expected FUNCTION:NUMBER"),
        (["--break-dispatch=0", "--target=host", "--target=x86-64-v2"], "one target"),
        (["--no-fusion", "--compile-from=planned"], "resumes after"),
        (["--dump-forms=/dev/null/forms"], "cannot make the folder"),
    ],
)
def test_refusals(tmp_path, flags, message):
    (tmp_path / "chain.mlir").write_text(CHAIN)
    command = ("compile", tmp_path / "chain.mlir", "-o", tmp_path / "chain.tgm", *flags)
    assert message in tegula(*command, exit_code=2).stderr


def test_a_loop_is_traced_in_each_round_and_cannot_be_broken(tmp_path):
    def function(x, count):
        return jax.lax.fori_loop(0, count, lambda _, c: c @ c, x)

    program = export(function, np.ones((2, 2), "float32"), np.int32(0))
    module = compile_program(tmp_path, program, ["--trace-dispatches"]).path
    trace = tegula("run", module, "--input=2x2xf32=1", "--input=i32=3").stderr
    assert re.findall(r"outputs ===\n2x2xf32=\[(\d+)", trace) == ["2", "8", "128"]

    command = ("compile", tmp_path / "program.mlir", "-o", module, "--break-dispatch=0")
    assert "in a loop" in tegula(*command, exit_code=2).stderr


def test_trace_dispatches(tmp_path):
    module = compile_program(tmp_path, CHAIN, ["--trace-dispatches"]).path
    process = tegula("run", module, *CHAIN_INPUTS)
    assert process.stdout == "result[0]: 1x2xf32=[-37 -54]\n"

    blocks = re.findall(r"=== (\w+)::.* (\w+) ===\n((?:.+\n)*)", process.stderr)
    weights = "2x2xf32=[1 2][3 4]"
    assert [(name, side, set(tensors.splitlines())) for name, side, tensors in blocks] == [
        ("main_dispatch_0", "inputs", {"1x2xf32=[1 2]", weights}),
        ("main_dispatch_0", "outputs", {"1x2xf32=[7 10]"}),
        ("main_dispatch_1", "inputs", {"1x2xf32=[7 10]", weights}),
        ("main_dispatch_1", "outputs", {"1x2xf32=[-37 -54]"}),
    ]
    assert "(second)" in process.stderr
    assert tegula("run", compile_program(tmp_path, CHAIN).path, *CHAIN_INPUTS).stderr == ""


def test_each_dumped_form_resumes_to_the_same_result(tmp_path):
    compile_program(tmp_path, CHAIN, [f"--dump-forms={tmp_path}/new/forms"])
    dumps = sorted((tmp_path / "new/forms").iterdir())
    assert [dump.stem for dump in dumps] == ["dispatched", "graph", "imported", "kernel", "planned"]
    for dump in dumps:
        tegula("compile", dump, f"--compile-from={dump.stem}", "-o", tmp_path / "resumed.tgm")
        assert "[-37 -54]" in tegula("run", tmp_path / "resumed.tgm", *CHAIN_INPUTS).stdout


def test_demotion(tmp_path, rng):
    weights = rng.normal(size=(40, 8))

    def function(x, index):
        picked = (x @ weights)[index]
        largest = jnp.max(index, initial=np.iinfo(np.int64).min)
        return jnp.fft.fft(picked) * (1 + 2j), jnp.argsort(picked[0]), largest

    x, index = rng.normal(size=(5, 40)), np.int64([-4, -2])
    with jax.enable_x64():
        program = export(function, x, index)
        wide = flatten(function(x, index))

    expected = [wide[0].astype("complex64"), wide[1].astype("int32"), wide[2].astype("int32")]
    module = compile_program(tmp_path, program, ["--demote-f64", "--demote-i64"])
    assert_matches(module.run([x.astype("float32"), index.astype("int32")], expected), expected)

    module = compile_program(tmp_path, program, ["--demote-f64"])
    (described,) = json.loads(tegula("inspect", module.path, "--json").stdout)["functions"]
    assert [argument["type"] for argument in described["arguments"]] == ["5x40xf32", "2xi64"]


def test_demotion_of_linalg_drops_conversions(tmp_path):
    program = """
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf64> {
      %scale = arith.constant dense<0.1> : tensor<2xf64>
      %0 = arith.extf %x : tensor<2xf32> to tensor<2xf64>
      %1 = arith.mulf %0, %scale : tensor<2xf64>
      return %1 : tensor<2xf64>
    }"""
    module = compile_program(tmp_path, program, ["--demote-f64"]).path
    assert tegula("run", module, "--input=2xf32=1,2").stdout == "result[0]: 2xf32=0.1 0.2\n"


def test_demotion_refuses_what_is_already_imported(tmp_path):
    (tmp_path / "form.mlir").write_text(text_of(tmp_path, CHAIN.encode(), "imported"))
    process = tegula("opt", tmp_path / "form.mlir", "--demote-i64", exit_code=2)
    assert "only StableHLO and linalg" in process.stderr


def test_demotion_refuses_to_change_what_bits_mean(tmp_path):
    (tmp_path / "bits.mlir").write_text("""
    func.func @main(%x: tensor<f64>) -> tensor<i64> {
      %0 = stablehlo.bitcast_convert %x : (tensor<f64>) -> tensor<i64>
      return %0 : tensor<i64>
    }""")
    command = ("compile", tmp_path / "bits.mlir", "-o", tmp_path / "bits.tgm", "--demote-f64")
    assert "cannot be demoted" in tegula(*command, "--demote-i64", exit_code=2).stderr
    assert "cannot be demoted" in tegula(*command, exit_code=2).stderr
