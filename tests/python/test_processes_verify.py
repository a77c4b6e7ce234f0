"""`tegula verify` plays all processes of a program in one, and must name a fault in any of them."""

import re

import numpy as np
import pytest

import processes
from exchange_programs import all_reduce, every_kind, groups, module_of, moves, overlapped, rows_of
from harness import TEGULA, tegula
from machines import CUDA
from test_verify import KERNEL, PLAN, verify_with_fault


def write(folder, program):
    (folder / "model.mlir").write_text(program)
    return folder / "model.mlir"


@pytest.mark.parametrize("count", [2, 3])
def test_every_kind_of_exchange_has_no_fault(tmp_path, count):
    process = tegula("verify", write(tmp_path, every_kind(count)))
    assert process.stdout.count(f" of {count} processes\n") == 4
    assert "too sensitive" not in process.stdout


def test_a_gpu_is_verified_too(tmp_path):
    model = write(tmp_path, module_of(2, overlapped(2)))
    process = tegula("verify", model, "--target=cuda:sm_80", runtime=CUDA.runtime)
    assert "no fault in 10 launches and 1 result of 2 processes" in process.stdout


def test_under_mpiexec_the_first_process_does_it_all(tmp_path):
    process = processes.run(2, TEGULA, "verify", write(tmp_path, module_of(2, overlapped(2))))
    assert process.stdout.count("no fault") == 1


def test_inputs_and_expected_outputs_are_whole_arrays(tmp_path):
    x = np.arange(32, dtype=np.float32).reshape(2, 4, 4) % 5
    total = sum((shard + rank) @ shard for rank, shard in enumerate(x))
    expected = (total - np.sort(np.sort(x, axis=1), axis=2)).reshape(8, 4)
    np.save(tmp_path / "x.npy", x.reshape(8, 4))
    np.save(tmp_path / "y.npy", expected)
    model = write(tmp_path, module_of(2, overlapped(2)))
    flags = [f"--input=@{tmp_path}/x.npy", f"--expected-output=@{tmp_path}/y.npy"]
    tegula("verify", model, *flags)

    expected[5, 0] += 1
    np.save(tmp_path / "y.npy", expected)
    assert "rank 1: result 0" in tegula("verify", model, *flags, exit_code=1).stderr


@pytest.mark.parametrize(
    "fault, culprit, message",
    [
        ("missing-tile", KERNEL, r"rank 0, launch \d \(kernel contraction.*wrong result 0"),
        ("written-while-sent", PLAN, "the finish of a gather: what it sends .* has changed"),
        ("written-while-received", PLAN, "gather: its buffer was written while it was being rec"),
        ("wrong-rank", "bind-rank", "changes the answer: rank 0, result 0"),
        ("wrong-groups", "plan-memory", "changes the answer: rank 0, result 0"),
    ],
)
def test_a_planted_fault_is_named(tmp_path, fault, culprit, message):
    function = moves(2, "main") if fault == "wrong-groups" else overlapped(2)
    model = write(tmp_path, module_of(2, function))
    stderr = verify_with_fault(fault, "verify", model, f"--reproducer={tmp_path}/small")
    assert f"a bug in Tegula ({culprit})" in stderr
    assert re.search(message, stderr), stderr


def test_a_joined_loop_is_checked_by_what_it_sends(tmp_path):
    type = "tensor<1x4xf32>"
    program = f"""
    func.func @main(%x: {type} {rows_of(2)}) -> {type} {{
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %most = stablehlo.constant dense<100> : tensor<i32>
      %end:2 = stablehlo.while(%i = %zero, %v = %x) : tensor<i32>, {type} cond {{
        %more = stablehlo.compare LT, %i, %most : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %turned = stablehlo.reverse %v, dims = [1] : {type}
        %added = stablehlo.add %turned, %x : {type}
        %next = stablehlo.add %i, %one : tensor<i32>
        stablehlo.return %next, %added : tensor<i32>, {type}
      }}
      %sum = {all_reduce("%end#1", type, "f32", [[0, 1]])}
      return %sum : {type}
    }}"""
    model = write(tmp_path, module_of(2, program))
    tegula("verify", model)
    stderr = verify_with_fault("lost-variable", "verify", model)
    assert "rank 0, with its loops joined, the module sends something else" in stderr


@pytest.mark.parametrize(
    "pairs, message",
    [
        ([[0, 1]], "rank 1: it waits for rank 0 at an exchange that rank 0 will never reach"),
        ([[1, 0]], "rank 1 makes an exchange that rank 0 does not"),
    ],
)
def test_processes_that_take_different_paths_are_bad_input(tmp_path, pairs, message):
    type = "tensor<3xf32>"
    program = f"""
    func.func @main(%x: {type}) -> {type} {{
      %id = stablehlo.partition_id : tensor<ui32>
      %rank = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>
      %y = "stablehlo.case"(%rank) ({{
        stablehlo.return %x : {type}
      }}, {{
        %got = "stablehlo.collective_permute"(%x) {{{groups(pairs, "source_target_pairs")}}}
          : ({type}) -> {type}
        stablehlo.return %got : {type}
      }}) : (tensor<i32>) -> {type}
      return %y : {type}
    }}"""
    assert message in tegula("verify", write(tmp_path, module_of(2, program)), exit_code=2).stderr
