"""`tegula run`, `bench` and `inspect` as a user meets them: flags, files, messages, exit codes."""

import json
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest

import harness
from harness import RAW_TYPES, TEGULA, compile_program, tegula

SUM_AND_NEGATION = """
func.func @main(%x: tensor<2x2xf32>, %y: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %sum = stablehlo.add %x, %y : tensor<2x2xf32>
  %negation = stablehlo.negate %x : tensor<2x2xf32>
  return %sum, %negation : tensor<2x2xf32>, tensor<2x2xf32>
}
"""
INPUTS = ("--input=2x2xf32=1,2,3,4", "--input", "2x2xf32=10")
PRINTED = "result[0]: 2x2xf32=[11 12][13 14]\nresult[1]: 2x2xf32=[-1 -2][-3 -4]\n"


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("commands"), SUM_AND_NEGATION).path


def identity(folder, tensor_type):
    text = f"func.func @main(%x: {tensor_type}) -> {tensor_type} {{ return %x : {tensor_type} }}"
    return compile_program(folder, text).path


def test_prints_results(module):
    assert tegula("run", module, *INPUTS).stdout == PRINTED
    assert tegula("run", *INPUTS, "--threads=3", "--no-checksum", module).stdout == PRINTED


@pytest.mark.parametrize("name", ["program.mlir", "program.tgm"])
def test_runs_a_model_or_a_module_from_a_file_or_a_pipe(module, name):
    path = module.with_name(name)
    assert tegula("run", path, *INPUTS).stdout == PRINTED

    piped = subprocess.run(
        [TEGULA, "run", "-", *INPUTS], input=path.read_bytes(), capture_output=True, check=True
    )
    assert piped.stdout.decode() == PRINTED


def test_drops_prints_and_appends_outputs(module, tmp_path):
    dropped = tegula("run", module, "--output=", *INPUTS, "--output", "-")
    assert dropped.stdout == PRINTED.splitlines(keepends=True)[1]

    both = tmp_path / "both.npy"
    assert tegula("run", module, *INPUTS, f"--output=@{both}", f"--output=+{both}").stdout == ""
    with both.open("rb") as file:
        assert np.load(file).tolist() == [[11, 12], [13, 14]]
        assert np.load(file).tolist() == [[-1, -2], [-3, -4]]
    assert "result[0]: 2x2xf32=[10 10][10 10]" in tegula("run", module, f"--input=*{both}").stdout


def test_prints_a_long_result_in_full_only_when_asked(tmp_path):
    command = ("run", identity(tmp_path, "tensor<?xi8>"), "--input=2000xi8=7")
    assert tegula(*command).stdout.count("7") == 1024
    assert tegula(*command, "--output=-").stdout.count("7") == 2000


def test_compares_with_expected_outputs(module):
    flags = (*INPUTS, "--expected-output=2x2xf32=11,12,13,14.5", "--expected-output=2x2xf32=-2.5")
    failed = tegula("run", module, *flags, exit_code=1)
    assert "result 0: at [1, 1] expected 14.5, got 14 (1 of 4 differ)" in failed.stderr
    assert "result 1: at [0, 0] expected -2.5, got -1 (4 of 4 differ)" in failed.stderr
    tegula("run", module, *flags, "--atol=1.5")
    tegula("run", module, *flags, "--rtol=0.7")


@pytest.mark.parametrize("name", RAW_TYPES)
def test_narrow_types_agree_with_ml_dtypes(tmp_path, name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    bits = (ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo)(dtype).bits
    every_value = np.arange(0, 2**bits, 1 if bits <= 8 else 97).astype(f"u{dtype.itemsize}")
    array = every_value.view(dtype)
    tensor_type = harness.tensor_type(array)
    path = identity(tmp_path, tensor_type)

    np.save(tmp_path / "x.npy", array)
    printed = tegula("run", path, f"--input=@{tmp_path}/x.npy", "--output=-").stdout
    shown = np.array(printed.split("=")[1].split(), np.float64)
    with np.errstate(invalid="ignore"):
        exact = array.astype(np.float64)
        np.testing.assert_array_equal(shown.astype(dtype).astype(np.float64), exact)

        written_out = " ".join(f"{value:.17g}" for value in exact)
        spec = tensor_type.removeprefix("tensor<").removesuffix(">")
        tegula("run", path, f"--input={spec}={written_out}", f"--output=@{tmp_path}/y.npy")
        result = np.load(tmp_path / "y.npy").view(dtype)
        np.testing.assert_array_equal(result.astype(np.float64), exact)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "expected 2 inputs, got 0"),
        (("--input=2x2xf32", "--input=2x2xf64"), "argument 1: expected 2x2xf32, got 2x2xf64"),
        ((*INPUTS, "--output=-"), "expected 2 outputs, got 1"),
        ((*INPUTS, "--output=a.npy", "--output="), "output 0: expected @FILE"),
        ((*INPUTS, "--function=other"), "no function 'other'; the module has: main"),
        ((*INPUTS, "--threads=0"), "--threads"),
        ((*INPUTS, "--cpus=100000"), "CPU 100000"),
        ((*INPUTS, "--atol=-1"), "--atol"),
        ((*INPUTS, "--device=abacus"), "abacus"),
        ((*INPUTS, "--frobnicate"), "--frobnicate"),
        ((*INPUTS, "--input"), "--input"),
    ],
)
def test_refuses_bad_usage(module, flags, message):
    assert message in tegula("run", module, *flags, exit_code=2).stderr


def test_help_and_version():
    assert tegula("--version").stdout.startswith("tegula ")
    for command in ("compile", "opt", "run", "bench", "inspect"):
        assert command in tegula("--help").stdout
        assert f"tegula {command}" in tegula(command, "--help").stdout
    assert "no command 'fly'" in tegula("fly", exit_code=2).stderr
    assert "--help" in tegula(exit_code=2).stderr


def test_runs_modules_without_the_compiler(module, tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "TEGULA", shutil.copy(TEGULA, tmp_path))
    assert tegula("run", module, *INPUTS).stdout == PRINTED
    refused = tegula("run", module.with_suffix(".mlir"), *INPUTS, exit_code=3)
    assert "the compiler is not installed" in refused.stderr


def test_inspect(module, tmp_path):
    (function,) = json.loads(tegula("inspect", module, "--json").stdout)["functions"]
    assert function["name"] == "main"
    assert [argument["shape"] for argument in function["arguments"]] == [[2, 2], [2, 2]]
    assert function["peak_bytes"] >= 4 * 16
    assert (
        tegula("inspect", module, "--disassemble").stdout.count("launch") == function["dispatches"]
    )

    dynamic = json.loads(tegula("inspect", identity(tmp_path, "tensor<?xi8>"), "--json").stdout)
    assert dynamic["functions"][0]["results"][0]["shape"] == [None]
    assert dynamic["functions"][0]["peak_bytes"] is None


def test_bench(module):
    command = ("bench", module, *INPUTS, "--seconds=0.01", "--threads=2", "--profile")
    report = json.loads(tegula(*command, "--json").stdout)
    assert 0 < report["min_ms"] <= report["median_ms"]
    assert report["runs"] >= 1
    assert report["threads"] == 2
    assert report["stable"] in (True, False)

    kernels = report["profile"]["kernels"]
    (function,) = json.loads(tegula("inspect", module, "--json").stdout)["functions"]
    assert sum(kernel["launches"] for kernel in kernels) == function["dispatches"]
    assert kernels[0]["name"] in tegula(*command).stdout
