"""The custom calls that JAX emits outside linear algebra, and the ops that it rarely does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from harness import assert_matches, check_against_jax, compile_program, export, flatten, tensor_type


def compile_call(folder, target, function, *arguments, platform="cpu"):
    """Compiles an export, after making sure that it holds the call under test."""
    text = export(function, *arguments, route="exported", platform=platform).decode()
    assert f"custom_call @{target}(" in text
    return compile_program(folder, text)


def check_run(module, function, *inputs, tolerance=None):
    expected = flatten(jax.jit(function)(*inputs))
    assert_matches(module.run(inputs, expected), expected, tolerance)


def symbolic(shape, dtype="float32"):
    sizes = jax.export.symbolic_shape(shape, constraints=["n >= 4"])
    return jax.ShapeDtypeStruct(sizes, dtype)


DYNAMIC_SHAPES = [(1, 4), (3, 11), (6, 70)]


def compile_mhlo_call(folder, name, operand, results, attributes=""):
    """Writes the call as JAX did up to 0.9. Later versions wrap the op in a composite instead."""
    names = ", ".join(f"%y{i}" for i in range(len(results)))
    types = ", ".join(map(tensor_type, results))
    text = f"""
        func.func @main(%x: {tensor_type(operand)}) -> ({types}) {{
          {names} = stablehlo.custom_call @mhlo.{name}(%x)
              {{mhlo.attributes = {{{attributes}}}, mhlo.version = 1 : i64}}
              : ({tensor_type(operand)}) -> ({types})
          return {names} : {types}
        }}"""
    return compile_program(folder, text)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize(
    "name", ["erf", "tan", "asin", "acos", "asinh", "acosh", "atanh", "sinh", "cosh"]
)
def test_elementwise(tmp_path, rng, name, dtype):
    x = rng.uniform(-1.5, 3, (3, 19)).astype(jnp.dtype(dtype))
    results = check_against_jax(tmp_path, getattr(lax, name), x, route="exported")
    assert_matches(compile_mhlo_call(tmp_path, name, x, results).run([x], results), results)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32", "uint8"])
@pytest.mark.parametrize(("shape", "k"), [((40,), 1), ((2, 3, 37), 5), ((4, 9), 9)])
def test_top_k_keeps_ties_in_order(tmp_path, rng, shape, k, dtype):
    x = rng.integers(1, 12, shape).astype(jnp.dtype(dtype))
    results = check_against_jax(tmp_path, lambda x: lax.top_k(x, k), x, route="exported")
    module = compile_mhlo_call(tmp_path, "topk", x, results, f"k = {k} : i64, largest = true")
    assert_matches(module.run([x], results), results, tolerance=0)


@pytest.mark.parametrize("platform", ["cpu", "tpu"])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("select", [lax.approx_max_k, lax.approx_min_k])
def test_approximate_top_k_is_exact(tmp_path, rng, select, axis, platform):
    def function(x):
        return select(x, 4, reduction_dimension=axis)

    x = rng.normal(size=(6, 5, 150)).astype(np.float32)
    module = compile_call(tmp_path, "ApproxTopK", function, x, platform=platform)
    check_run(module, function, x, tolerance=0)


DYNAMIC_CALLS = {
    "top_k": lambda x: lax.top_k(x, x.shape[1] - 2),
    "approx_top_k": lambda x: lax.approx_max_k(x, x.shape[1] - 2),
    "reduce_window/cumulative": lambda x: lax.cumsum(x, 1, reverse=True),
    "reduce_window/sliding": lambda x: lax.reduce_window(
        x, -jnp.inf, lax.max, (1, x.shape[1] - 2), (1, 1), "VALID"
    ),
    "reduce_window/padded": lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 3), (1, 2), "SAME"),
    "rng_bit_generator": lambda x: lax.rng_bit_generator(jnp.arange(4, dtype="uint32"), x.shape),
}


@pytest.mark.parametrize("name", DYNAMIC_CALLS)
def test_dynamic(tmp_path, rng, name):
    function, target = DYNAMIC_CALLS[name], f"stablehlo.dynamic_{name.partition('/')[0]}"
    module = compile_call(tmp_path, target, function, symbolic("m, n"))
    for shape in DYNAMIC_SHAPES:
        check_run(module, function, rng.normal(size=shape).astype(np.float32))


def test_top_k_of_a_dynamic_batch(tmp_path, rng):
    def function(x):
        return lax.top_k(x, 3), lax.approx_min_k(x, 2)

    module = compile_program(tmp_path, export(function, symbolic("m, n"), route="artifact"))
    for shape in DYNAMIC_SHAPES:
        check_run(module, function, rng.normal(size=shape).astype(np.float32))


@pytest.mark.parametrize("shape", [(), (7,), (3, 5, 9), (6, 4)])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
@pytest.mark.parametrize("algorithm", ["RNG_PHILOX", "RNG_THREE_FRY"])
def test_random_bits_are_exact(tmp_path, rng, algorithm, dtype, shape):
    def function(state):
        return lax.rng_bit_generator(state, shape, dtype, lax.RandomAlgorithm[algorithm])

    # The counter starts just below a carry out of its low word.
    state = np.array([rng.integers(2**63), 2**32 - 2], np.uint64)
    check_against_jax(tmp_path, function, state)


def test_batched_philox_keys(tmp_path, rng):
    def function(words):
        keys = jax.random.wrap_key_data(words, impl="rbg")
        draw = jax.vmap(lambda key: jax.random.normal(key, (5, 3)))
        return draw(keys), lax.map(lambda key: jax.random.bits(key, (9,)), keys)

    check_against_jax(tmp_path, function, rng.integers(2**32, size=(3, 4), dtype=np.uint32))
