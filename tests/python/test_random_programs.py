"""Random programs must compute what JAX does. A failure is reported as its smallest part.

pytest tests/python/test_random_programs.py --seeds=500 --first-seed=1000 -k fusion
"""

import random

import jax
import pytest

from harness import ROUTES, assert_matches, export, flatten
from machines import HOST
from random_numerics import check_case, draw_extreme, draw_long
from random_operations import ALIASING, CONVOLUTIONS, EVERYTHING, FUSIBLE
from random_program import Builder

COMMON_TYPES = ["float32", "float32", "int32"]
ALL_TYPES = [
    *("bool", "int4", "int8", "int16", "int32", "int64"),
    *("uint4", "uint8", "uint16", "uint32", "uint64"),
    *("float8_e4m3fn", "float8_e5m2", "bfloat16", "float16", "float32", "float64"),
    *("complex64", "complex128"),
]

# Large enough for several tiles, cache blocks and threads.
LARGE_SIZES = (3, 12, 48, 64, 97, 128, 200, 257, 515, 1100)
IMAGE_SIZES = (7, 14, 16, 19, 32, 32, 48, 64, 64, 70)

# The operations of each family, and the options of its Builder.
FAMILIES = {
    "fusion": (FUSIBLE, {"dtypes": ["float32"]}),
    "large": (FUSIBLE, {"dtypes": ["float32"], "sizes": LARGE_SIZES}),
    "convolutions": (CONVOLUTIONS, {"dtypes": ["float32"], "sizes": IMAGE_SIZES}),
    "operations": (EVERYTHING, {"dtypes": COMMON_TYPES}),
    "types": (EVERYTHING, {"dtypes": ALL_TYPES}),
    "empty": (EVERYTHING, {"dtypes": COMMON_TYPES, "empty_axes": True}),
    "aliasing": (ALIASING, {"dtypes": COMMON_TYPES}),
    "dynamic": (EVERYTHING | FUSIBLE, {"dtypes": COMMON_TYPES, "symbolic": True}),
}


def generate(family, seed):
    operations, options = FAMILIES[family]
    builder = Builder(f"{family} {seed}", **options)
    return builder.grow(operations, builder.randint(6, 24))


def tolerance_of(value):
    if value.exact:
        return 0
    return 1e-9 if value.dtype.name in ("float64", "complex128") else 1e-3


def check(folder, program, seed, machine=HOST):
    choices = random.Random(seed)
    route = choices.choice(ROUTES[1:] if program.sizes else ROUTES)
    threads = choices.randint(1, 3)
    donate = tuple(i for i in range(len(program.arguments)) if choices.random() < 0.2)

    types = [argument.type for argument in program.arguments]
    module = machine.compile(folder, export(program.function(), *types, route=route, donate=donate))
    actual = module.run(
        [argument.array for argument in program.arguments],
        like=[result.array for result in program.results],
        flags=[f"--threads={threads}"],
    )
    for got, result in zip(actual, program.results, strict=True):
        assert_matches([got], [result.array], tolerance_of(result))


def failure(folder, program, seed):
    try:
        check(folder, program, seed)
    except AssertionError as error:
        return str(error)
    return None


@pytest.mark.filterwarnings("ignore:Some donated buffers were not usable")
@pytest.mark.parametrize("family", FAMILIES)
def test_random_program(tmp_path, family, program_seed):
    with jax.enable_x64(family == "types"):
        program = generate(family, program_seed)
        if first_failure := failure(tmp_path, program, program_seed):
            smallest = program.shrink(lambda part: failure(tmp_path, part, program_seed))
            reason = failure(tmp_path, smallest, program_seed) or first_failure
            pytest.fail(f"{smallest}\n\n{reason}\nThe files are in {tmp_path}", pytrace=False)


@pytest.mark.parametrize("draw", [draw_long, draw_extreme], ids=["long", "extreme"])
def test_random_program_against_f64(tmp_path, draw, program_seed):
    check_case(tmp_path, draw(program_seed), HOST)


def test_shrinking_keeps_only_the_failing_line():
    program = generate("fusion", 0)
    culprit = [value for value in program.values if value.is_computed][2]

    smallest = program.shrink(lambda part: culprit in part.values)

    assert [value for value in smallest.values if value.is_computed] == [culprit]
    results = smallest.function()(*(argument.array for argument in smallest.arguments))
    assert_matches(flatten(results), [culprit.array])
