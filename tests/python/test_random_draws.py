"""Numbers that a program draws without a key: independent unless they are seeded."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import harness
import tegula
from machines import CUDA, VMVX, VULKAN
from test_package_calls import run_python

DRAW = """!T = tensor<8xi32>
func.func @main() -> !T {
  %low = stablehlo.constant dense<0> : tensor<i32>
  %high = stablehlo.constant dense<2000000000> : tensor<i32>
  %shape = stablehlo.constant dense<8> : tensor<1xi64>
  %0 = stablehlo.rng %low, %high, %shape, distribution = UNIFORM
    : (tensor<i32>, tensor<i32>, tensor<1xi64>) -> !T
  return %0 : !T
}"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("draw") / "draw.tgm"
    tegula.compile({"main": DRAW, "twin": DRAW}).save(path)
    return path


def are_all_different(draws):
    return len(np.unique(draws)) == np.size(draws)


def run(module, *flags):
    return module.run([], [np.zeros(8, np.int32)], flags)[0]


def test_sessions_functions_and_processes_draw_their_own(path):
    module = tegula.load(path)
    draws = [module(), module(), module["twin"](), module.clone()(), tegula.load(path)()]
    assert are_all_different([*draws, run(harness.Module(path)), run(harness.Module(path))])


def test_forked_children_draw_their_own(path):
    script = """
import os, sys, tegula
module = tegula.load(sys.argv[1], threads=1)
module()
for _ in range(2):
    if os.fork() == 0:
        print(*module(), flush=True)
        os._exit(0)
    os.wait()
print(*module())
"""
    assert len(set(run_python(script, path).split())) == 3 * 8


def test_a_seed_decides_all_that_follows(path):
    def sequence(module):
        return [module(), module["twin"](), module()]

    module = tegula.load(path, seed=0)
    expected = sequence(module)
    module.seed(0)
    assert_array_equal(sequence(module), expected)
    assert_array_equal(sequence(module.clone(seed=0)), expected)
    assert_array_equal(run(harness.Module(path), "--seed=0"), expected[0])

    others = [module.clone(), module.clone(seed=1), module.clone(seed=2**64 - 1)]
    assert are_all_different([expected, *map(sequence, others)])


@pytest.mark.parametrize("machine", [VMVX, CUDA, VULKAN], ids=str)
def test_a_seed_means_the_same_on_every_target(tmp_path, machine):
    expected = tegula.compile(DRAW, seed=7)()
    assert_array_equal(run(machine.compile(tmp_path, DRAW), "--seed=7"), expected)


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5])
def test_a_seed_is_never_narrowed(path, seed):
    with pytest.raises(tegula.InputError, match="seed"):
        tegula.load(path, seed=seed)
    assert "--seed" in harness.tegula("run", path, f"--seed={seed}", exit_code=2).stderr


def test_verify_draws_what_its_reference_does(tmp_path):
    (tmp_path / "draw.mlir").write_text(DRAW)
    harness.tegula("verify", tmp_path / "draw.mlir")
