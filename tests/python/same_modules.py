"""Proves that a change only moves code: two builds must write the same module bytes.

    cp -a build/bin build/before    # before the change
    make check-same BEFORE=build/before

Each program is compiled for two targets, which take turns, or with --target for those named.
"""

import argparse
import hashlib
import itertools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from harness import ROOT, TEGULA, export
from programs import PROGRAMS, reduced
from test_narrow_weights import DEPTH, SPELLINGS
from test_random_programs import FAMILIES, generate

CACHE = ROOT / "build/same"
TARGETS = [
    "x86-64-v3",
    "cuda:sm_80",
    "aarch64+dotprod+i8mm+bf16+fp16fml",
    "vmvx",
    "x86-64-v4+avx512vnni+avx512bf16",
    "vulkan",
    "aarch64+dotprod",
]
FACTORS = [
    *((name, name, "float32") for name in ("float32", "bfloat16", "float16")),
    *((name, "int8", "int32") for name in ("int8", "uint8", "int16")),
]


def shaped(shape, dtype="float32"):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), dtype)


def exported(function, *arguments):
    return export(function, *arguments, route="artifact")


def product(spelling, rows, left, right, total):
    sizes = {"m": rows, "k": "384", "n": "203"}
    shapes = [",".join(sizes[axis] for axis in side) for side in spelling.split(",")]
    multiply = partial(jnp.einsum, f"{spelling}->mn", preferred_element_type=total)
    return exported(multiply, shaped(shapes[0], left), shaped(shapes[1], right))


def narrow_product(spelling, rows):
    weights = SPELLINGS[spelling][0](np.random.default_rng(0))
    return exported(lambda x: x @ weights(), shaped(f"{rows}, {DEPTH}"))


def attention(queries, keys, is_causal):
    attend = partial(jax.nn.dot_product_attention, is_causal=is_causal)
    return exported(attend, *(shaped(f"1, {length}, 4, 64") for length in (queries, keys, keys)))


def random_program(family, seed):
    with jax.enable_x64(family == "types"):
        program = generate(family, seed)
        return exported(program.function(), *(argument.type for argument in program.arguments))


def reduced_model(model, dtype):
    function, arguments = model(dtype)
    return exported(function, *arguments)


def listed_program(name):
    return exported(PROGRAMS[name].function, *PROGRAMS[name].symbolic_types())


def all_programs():
    """The arguments of each maker, whose first is the maker itself."""
    for spelling, rows, types in itertools.product(
        ["mk,kn", "mk,nk", "km,kn"], ["2", "101", "m"], FACTORS
    ):
        yield product, spelling, rows, *types
    yield from itertools.product([narrow_product], SPELLINGS, ["1", "5", "37"])
    yield from itertools.product([attention], ["1", "200"], ["200"], [False, True])
    yield from itertools.product([random_program], FAMILIES, range(3))
    yield from itertools.product([listed_program], PROGRAMS)
    for model in reduced.gpt2, reduced.bert, reduced.t5, reduced.resnet50:
        yield from itertools.product([reduced_model], [model], [np.float32, jnp.bfloat16])


def name_of(program):
    return re.sub(r"\W+", "-", " ".join(getattr(part, "__name__", str(part)) for part in program))


def digest_of(tegula, source, target):
    command = [tegula, "compile", source, f"--target={target}", "-o", "-"]
    return hashlib.sha256(subprocess.check_output(command)).hexdigest()


def differs(before, kept, source, target):
    earlier = kept / f"{source.stem} {target}"
    if not earlier.exists():
        earlier.write_text(digest_of(before / "tegula", source, target))
    if is_different := earlier.read_text() != digest_of(TEGULA, source, target):
        print(f"differs: {source} --target={target}", flush=True)
    return is_different


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", type=Path, help="the folder with the earlier build's commands")
    parser.add_argument("-k", default="", help="a pattern for the names of the programs")
    parser.add_argument("--target", action="append")
    options = parser.parse_args()

    compiler = (options.before / "tegula-compile").read_bytes()
    kept = CACHE / hashlib.sha256(compiler).hexdigest()[:16]
    kept.mkdir(parents=True, exist_ok=True)

    cases = []
    for number, program in enumerate(all_programs()):
        source = CACHE / f"{name_of(program)}.mlirbc"
        if re.search(options.k, source.stem):
            if not source.exists():
                source.write_bytes(program[0](*program[1:]))
            turn = [TARGETS[(2 * number + which) % len(TARGETS)] for which in range(2)]
            cases += [(source, target) for target in options.target or turn]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        different = sum(pool.map(lambda case: differs(options.before, kept, *case), cases))
    print(f"{different} of {len(cases)} modules differ")
    return 1 if different or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
