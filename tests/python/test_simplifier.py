"""Programs whose loops, sizes and constants the simplifier rewrites, against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from harness import assert_matches, check_against_jax, compile_program, export, flatten, tegula

TABLE = np.arange(-30, 30, dtype=np.float32).reshape(6, 10) / 7
ORDER = np.array([3, 0, 5, 1, 4, 2], np.int32)


def rotating_counters(x, n):
    def step(_, state):
        a, b, c, y = state
        return b, c, a + 1, y + lax.dynamic_index_in_dim(x, a, keepdims=False)

    return lax.fori_loop(0, n, step, (n, jnp.int32(1), jnp.int32(-2), x[0]))


def wrapping_counters(x, n):
    def step(state):
        i, small, seed, y = state
        row = lax.dynamic_index_in_dim(x, (seed >> 29).astype(jnp.int32), keepdims=False)
        return i + 1, small * 37 + 11, seed * jnp.uint32(1664525) + 12345, y + row * small

    start = (jnp.int32(0), jnp.int8(3), n.astype(jnp.uint32), x[0])
    return lax.while_loop(lambda state: (state[0] < 20) & (state[1] != 0), step, start)


def dividing_counters(x, n):
    def step(i, state):
        y, total = state
        offset = lax.div(total, i - 2) + lax.rem(n, i - 3) + (n << (i * 9)) % 5
        return y + lax.dynamic_slice_in_dim(x, offset, 1)[0], total + offset

    return lax.fori_loop(0, n, step, (x[0], jnp.int32(7)))


def nested_loops(x, n):
    def outer(i, y):
        return lax.fori_loop(i, n, lambda j, z: z.at[j].add(x[i] * (j - i)), y)

    return lax.fori_loop(0, n, outer, jnp.zeros_like(x))


def loop_that_never_runs(x, n):
    return lax.fori_loop(n, 0, lambda i, state: (x, state[1] + 1, state[2]), (-x, n, x + 1))


def branches_on_a_table(x, n):
    def step(i, y):
        branches = [lambda z: z, lambda z: z * TABLE[1], lambda z: x[2] - z]
        return lax.switch(jnp.asarray(ORDER)[i] % 3, branches, y)

    return lax.fori_loop(0, n, step, x[0])


def constants_in_a_loop(x, n):
    def step(i, y):
        table = jnp.asarray(TABLE)
        return jnp.tanh(y @ (table.T @ table) / 100) + jnp.sort(table[ORDER], axis=0)[i]

    return lax.fori_loop(0, n, step, x)


def constants_kept_and_stored(x, n):
    wide = jnp.broadcast_to(jnp.asarray(TABLE[0]) * 2, x.shape)
    return x * wide, wide.sum(0), wide, jnp.cumsum(jnp.arange(10)) + n


def uniform_operands(x, n):
    fill = jnp.full((10, 4), n, jnp.float32)
    turn = jnp.full(x.shape, 2 - 1j, jnp.complex64)
    return x @ fill, fill.sum(0), fill.T[1:3], turn * x, jnp.argmax(jnp.ones_like(x), 1)


@pytest.mark.parametrize(
    "function",
    [
        rotating_counters,
        wrapping_counters,
        dividing_counters,
        nested_loops,
        loop_that_never_runs,
        branches_on_a_table,
        constants_in_a_loop,
        constants_kept_and_stored,
        uniform_operands,
    ],
)
def test_matches_jax(tmp_path, rng, function):
    check_against_jax(tmp_path, function, rng.standard_normal((6, 10), np.float32), np.int32(5))


def recurrence(x, y):
    def step(state, row):
        state = jnp.tanh(state @ TABLE.T @ TABLE / 100 + row)
        return state, state[:, :3]

    return lax.scan(step, y[0], x)


def regrouping(x, y):
    rows = (x * y).reshape(-1, 10)
    return jnp.concatenate([rows, rows[::-1]]).reshape(x.shape[0], -1) / x.shape[1]


def choosing(x, y):
    return lax.cond(x.sum() > 0, lambda: x + y, lambda: jnp.zeros_like(y).at[0].set(x[-1]))


@pytest.mark.parametrize("function", [recurrence, regrouping, choosing])
@pytest.mark.parametrize(
    "shapes",
    [[], ["0=3x7x10"], ["1=3x7x10"], ["0=3x?x10", "1=?x7x10"], ["1=?x7x10"]],
    ids=["dynamic", "first", "second", "halves", "partly"],
)
def test_input_shapes_spread(tmp_path, rng, function, shapes):
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("a, b, 10"), np.float32)
    program = export(function, symbolic, symbolic, route="exported")
    inputs = [rng.standard_normal((3, 7, 10), np.float32) for _ in range(2)]
    expected = flatten(function(*map(jnp.asarray, inputs)))

    flags = [f"--input-shape={shape}" for shape in shapes]
    assert_matches(compile_program(tmp_path, program, flags).run(inputs, expected), expected)

    text = tegula("compile", tmp_path / "program.mlir", *flags, "--compile-to=graph").stdout
    generics = [line for line in text.splitlines() if "linalg.generic" in line]
    assert any("?" in generic for generic in generics) == (shapes in ([], ["1=?x7x10"]))
