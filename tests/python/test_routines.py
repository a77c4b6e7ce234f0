"""A math function that a kernel uses often is written once, and called."""

import re

import jax.numpy as jnp
import numpy as np
import pytest

from harness import assert_matches, compile_program, export, tegula
from machines import ARM, CUDA, HOST, V2, VMVX

FUNCTIONS = {
    "sin": jnp.sin,
    "tan": jnp.tan,
    "tanh": jnp.tanh,
    "log1p": lambda x: jnp.log1p(jnp.abs(x)),
    "atan2": lambda x: jnp.arctan2(x, 1 - x),
    "remainder": lambda x: jnp.fmod(x, 0.75),
}


def chain(function, length):
    def apply(x):
        for step in range(length):
            x = function(x) * (0.2 + step / 400) + 0.1
        return x

    return apply


def kernel_form(folder, function, *arguments):
    (folder / "model").write_bytes(export(function, *arguments))
    return tegula("compile", folder / "model", "--compile-to=kernel").stdout


@pytest.mark.parametrize("name", FUNCTIONS)
def test_another_use_costs_only_a_call(tmp_path, name):
    x = np.zeros(1000, np.float32)
    short, long = (
        compile_program(tmp_path, export(chain(FUNCTIONS[name], length), x)).path.stat().st_size
        for length in (20, 120)
    )
    plain_short, plain_long = (
        compile_program(tmp_path, export(chain(jnp.square, length), x)).path.stat().st_size
        for length in (20, 120)
    )
    # Written out, the shortest of these takes over 300 bytes.
    assert (long - short) - (plain_long - plain_short) < 100 * 250


def test_a_few_uses_are_written_out(tmp_path):
    form = kernel_form(tmp_path, chain(jnp.sin, 3), np.zeros(64, np.float32))
    assert set(re.findall(r"call @math\.(\w+)", form)) == {"reduce_huge_angle"}


def test_kernels_share_their_routines(tmp_path):
    def twice(x, y):
        return chain(jnp.cos, 10)(x), chain(jnp.cos, 11)(y)

    form = kernel_form(tmp_path, twice, np.zeros(1024, np.float32), np.zeros(2048, np.float32))
    assert form.count("tg.kernel =") == 2
    assert len(re.findall(r"func\.func private @math\.cos", form)) == 1

    (tmp_path / "form.mlir").write_text(form)
    tegula("compile", tmp_path / "form.mlir", "--compile-from=kernel", "-o", tmp_path / "m.tgm")


@pytest.mark.parametrize("machine", [HOST, V2, ARM, VMVX, CUDA], ids=str)
def test_results(tmp_path, rng, machine):
    def function(x):
        calls = [chain(each, 9)(x) for each in FUNCTIONS.values() if each is not jnp.tan]
        return [*calls, sum(jnp.sin(x * 2.0**power) for power in range(0, 100, 10))]

    x = rng.normal(size=77).astype(np.float32)
    expected = [np.asarray(each) for each in function(jnp.asarray(x))]
    assert_matches(machine.compile(tmp_path, export(function, x)).run([x], expected), expected)
