"""Donated arguments: results are right, and made in place only where the caller allows it."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import check_against_jax, compile_program, export, tegula
from tegula import load


def update_row(x, y):
    return jax.lax.dynamic_update_slice(x, y[:1], (y[0, 0].astype(jnp.int32), 0))


def train(x, y):
    return x - 0.1 * jax.grad(lambda x: jnp.tanh(y @ x).sum())(x)


PROGRAMS = {
    "elementwise": lambda x, y: 2 * x + y,
    "update": update_row,
    "old_value_read_later": lambda x, y: (update_row(x, y), x @ update_row(x, y)),
    "old_value_returned": lambda x, y: (x + 1, x),
    "returned_twice": lambda x, y: (x * y, x * y),
    "siblings": lambda x, y: (x + y, x - y),
    "swap": lambda x, y: (y, x),
    "unchanged": lambda x, y: (x, y + x),
    "unread": lambda x, y: y + 1,
    "transpose": lambda x, y: x.T + x,
    "other_transposed": lambda x, y: x + y.T,
    "reverse": lambda x, y: x[::-1] + 1,
    "product": lambda x, y: x @ y + x,
    "training": train,
    "softmax": lambda x, y: jax.nn.softmax(x),
    "loop": lambda x, y: jax.lax.fori_loop(0, 3, lambda _, c: (c[1] + 1, c[0] * x), (x, y)),
    "branch": lambda x, y: jax.lax.cond(y[0, 0] > 0, lambda: (x + y, x), lambda: (y, x.T)),
}


@pytest.mark.filterwarnings("ignore:Some donated buffers")
@pytest.mark.parametrize("name", PROGRAMS)
def test_results_are_right(tmp_path, rng, name):
    x, y = rng.standard_normal((2, 67, 67), np.float32)
    check_against_jax(tmp_path, PROGRAMS[name], x, y, donate=(0, 1))
    np.testing.assert_array_equal(np.load(tmp_path / "input_0.npy"), x)


@pytest.mark.parametrize("function", [update_row, PROGRAMS["elementwise"]])
def test_an_update_needs_no_memory_of_its_own(tmp_path, function):
    x = np.zeros((256, 256), np.float32)
    module = compile_program(tmp_path, export(function, x, x), ["--donate=0"])
    described = json.loads(tegula("inspect", module.path, "--json").stdout)["functions"][0]
    assert described["results"][0]["donor"] == 0
    assert described["peak_bytes"] < 2.1 * x.nbytes


@pytest.mark.parametrize("shape", ["100", "n"])
def test_the_package_overwrites_only_what_is_spare(tmp_path, shape):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), jnp.float32)
    program = export(lambda x, y: x + y[::-1], spec, spec, route="artifact")
    mine = np.arange(100, dtype=np.float32)
    module = load(compile_program(tmp_path, program, ["--donate=0"]).path)
    first = module(mine, mine)  # It is needed as the other argument too.
    np.testing.assert_array_equal(mine, np.arange(100))

    assert module(first, mine) is first
    np.testing.assert_array_equal(first, 99 + mine[::-1])


@pytest.mark.parametrize(
    ("word", "message"), [("1", "no result of that type"), ("cache", "no function has an argument")]
)
def test_a_donation_that_cannot_be_made_is_refused(tmp_path, word, message):
    x = np.zeros((4, 4), np.float32)
    source = tmp_path / "program.mlir"
    source.write_bytes(export(jnp.add, x, x[0]))
    refusal = tegula("compile", source, "--donate", word, "-o", tmp_path / "m.tgm", exit_code=2)
    assert message in refusal.stderr
