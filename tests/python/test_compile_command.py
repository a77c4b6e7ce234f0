"""How `tegula compile` ends: exit codes, messages, reproducers and progress."""

import os
import pty
import re
import select
import shlex
import subprocess

import numpy as np
import pytest

from harness import TEGULA, compile_program, tegula

DOUBLE = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.add %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""

# LLVM has no instruction for this division, and a kernel may call no library.
UNLINKABLE = """
func.func private @divide(%data: memref<?xi128>, %first: index, %end: index, %scratch: memref<?xi8>)
    attributes {tg.kernel = "map"} {
  %a = memref.load %data[%first] : memref<?xi128>
  %b = memref.load %data[%end] : memref<?xi128>
  %c = arith.divsi %a, %b : i128
  memref.store %c, %data[%first] : memref<?xi128>
  return
}
"""


def matmul_with(weights):
    shape = "x".join(map(str, weights.shape))
    rows, columns = weights.shape
    return f"""
    func.func @main(%x: tensor<3x{rows}xf32>) -> tensor<3x{columns}xf32> {{
      %w = stablehlo.constant dense<"0x{weights.tobytes().hex()}"> : tensor<{shape}xf32>
      %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
          : (tensor<3x{rows}xf32>, tensor<{shape}xf32>) -> tensor<3x{columns}xf32>
      return %y : tensor<3x{columns}xf32>
    }}"""


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ([], "-o FILE"),
        (["--frobnicate"], "frobnicate"),
        (["--compile-to=flow"], "expected imported, graph, dispatched, planned, kernel, or module"),
        (["--compile-from=kernel", "--compile-to=graph"], "earlier form"),
        (["--compile-to=graph", "--target=x86-64-v2", "--target=x86-64-v3"], "one target"),
        (["--compile-to=graph", "--input-shape=0=-1"], "0=-1"),
    ],
)
def test_bad_usage(tmp_path, flags, says):
    model = tmp_path / "model.mlir"
    model.write_text(DOUBLE)
    assert says in tegula("compile", model, *flags, exit_code=2).stderr


def test_a_module_never_replaces_its_model(tmp_path):
    model = tmp_path / "model.mlir"
    model.write_text(DOUBLE)
    (tmp_path / "link").symlink_to(model)
    for word, output in [(model, model), (f"double={model}", tmp_path / "link")]:
        assert "would replace" in tegula("compile", word, "-o", output, exit_code=2).stderr
    assert model.read_text() == DOUBLE


def test_a_device_is_no_model():
    assert "found a device" in tegula("opt", "/dev/null", exit_code=2).stderr


@pytest.mark.parametrize("weight_bytes", [1 << 17, 33 << 20])
def test_a_bug_leaves_a_reproducer_that_fails_again(tmp_path, monkeypatch, rng, weight_bytes):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    model, module = tmp_path / "model.mlir", tmp_path / "model.tgm"
    weights, weight_type = rng.bytes(weight_bytes).hex().upper(), f"tensor<{weight_bytes}xi8>"
    state = f'@state(dense<"0x{weights}"> : {weight_type}) : {weight_type}'
    model.write_text(f"ml_program.global private mutable {state}{UNLINKABLE}")
    first = tegula("compile", model, "--compile-from=kernel", "-o", module, exit_code=4).stderr
    assert "__divti3" in first
    assert not module.exists()

    path = re.search(r"reproducer (\S+)", first)[1]
    with open(path) as reproducer:
        words = shlex.split(reproducer.readline().removeprefix("// RUN: tegula"))
        is_whole = weights in reproducer.read()
    again = tegula(*[{"%s": path, "%t": module}.get(word, word) for word in words], exit_code=4)
    assert "__divti3" in again.stderr
    assert is_whole == (weight_bytes < 32 << 20)
    assert is_whole == ("made up" not in again.stderr)


def test_an_error_never_prints_weights(tmp_path, rng):
    model = tmp_path / "model.mlir"
    text = matmul_with(rng.standard_normal((64, 64), np.float32))
    model.write_text(text.replace("[1] x [0]", "[0] x [0]"))
    message = tegula("compile", model, "-o", tmp_path / "model.tgm", exit_code=2).stderr
    assert message.startswith(f"{model}:4:")
    assert len(message) < 500


def test_models_share_equal_weights(tmp_path, rng):
    weights = rng.standard_normal((512, 512), np.float32)
    model, module = tmp_path / "model.mlir", tmp_path / "both.tgm"
    model.write_text(matmul_with(weights))
    tegula("compile", f"first={model}", f"second={model}", "-o", module)
    assert weights.nbytes < module.stat().st_size < 1.5 * weights.nbytes


@pytest.mark.parametrize("targets", [["x86-64-v2", "x86-64-v4"], ["x86-64-v4", "x86-64-v2"]])
def test_each_target_packs_the_same_weights(tmp_path, rng, targets):
    x, weights = (rng.standard_normal(shape, np.float32) for shape in [(3, 70), (70, 90)])
    module = compile_program(tmp_path, matmul_with(weights), [f"--target={t}" for t in targets])
    (y,) = module.run([x], like=[x])
    np.testing.assert_allclose(y, x @ weights, atol=1e-4)


def test_a_terminal_shows_progress(tmp_path):
    terminal, compiler_side = pty.openpty()
    command = [TEGULA, "compile", "-", "-o", tmp_path / "model.tgm"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=compiler_side) as process:
        # The compiler waits for its model for as long as this takes.
        shown = b""
        while b"read-model" not in shown and select.select([terminal], [], [], 60)[0]:
            shown += os.read(terminal, 1000)
        process.communicate(DOUBLE.encode())
    os.close(terminal)
    os.close(compiler_side)
    assert process.returncode == 0
    assert re.search(rb"compiling, \d+ s: read-model", shown)
