"""Each program in programs/ must match JAX by all four export routes."""

import functools

import jax
import pytest

from harness import ROUTES, assert_matches, compile_program, export, flatten, needs_x64
from programs import PROGRAMS


@functools.cache
def examples(name):
    """Pairs of inputs and JAX's results."""
    program = PROGRAMS[name]
    return [(x, flatten(jax.jit(program.function)(*x))) for x in program.input_sets()]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_program(tmp_path, name, route):
    program = PROGRAMS[name]
    first_inputs = next(program.input_sets())
    # Symbolic sizes exist only in jax.export.
    symbolic = program.is_symbolic and route != "lowered"

    with jax.enable_x64(needs_x64(first_inputs)):
        arguments = program.symbolic_types() if symbolic else first_inputs
        module = compile_program(tmp_path, export(program.function, *arguments, route=route))
        pairs = examples(name) if symbolic else examples(name)[:1]

    for inputs, expected in pairs:
        assert_matches(module.run(inputs, expected), expected, program.tolerance)
