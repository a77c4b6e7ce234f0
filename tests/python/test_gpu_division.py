"""Quotients and roots are correctly rounded on GPUs, so that an index made of one is right."""

import re
import struct

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gpu_code import ptx_of, spirv_of
from harness import export
from machines import CUDA, VULKAN
from test_math import landmarks, random_bits

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOAT_DIVISION, EXTENDED_INSTRUCTION = 136, 12
ROOTS = {31, 32}


def compile_for(machine, folder, x):
    with jax.enable_x64(x.dtype == np.float64):
        return machine.compile(folder, export(lambda x, y: (x / y, jnp.sqrt(x)), x, x))


def inexact_instructions(code):
    words, start = struct.unpack(f"<{len(code) // 4}I", code), 5
    while start < len(words):
        count, opcode = divmod(words[start], 1 << 16)
        if opcode == FLOAT_DIVISION or (
            opcode == EXTENDED_INSTRUCTION and words[start + 4] in ROOTS
        ):
            yield opcode
        start += count


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vulkan_does_without_its_own_instructions(tmp_path, rng, dtype):
    """A device may get those wrong by some ULP, though lavapipe does not."""
    count = 50000
    whole = rng.integers(1, 4000, (2, count)).astype(dtype)
    pairs = [
        [x.ravel() for x in np.meshgrid(landmarks(dtype), landmarks(dtype))],
        random_bits(rng, dtype, 2 * count).reshape(2, count),
        [whole[0] * whole[1], whole[1]],
        [np.nextafter(whole[0] ** 2, whole[1] ** 2), whole[0]],
        [whole[0] * np.finfo(dtype).smallest_subnormal, whole[1] % 8],
    ]
    x, y = np.concatenate(pairs, 1)
    module = compile_for(VULKAN, tmp_path, x)

    kernels = spirv_of(module.path)
    assert kernels
    assert not [opcode for code in kernels for opcode in inexact_instructions(code)]
    for got, want in zip(module.run([x, y], [x, x]), [x / y, np.sqrt(x)], strict=True):
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cuda_asks_for_rounding_to_nearest(tmp_path, dtype):
    ptx = "".join(ptx_of(compile_for(CUDA, tmp_path, np.ones(9, dtype)).path).values())
    assert set(re.findall(r"\b((?:div|sqrt|rcp)\S*)\.f\d\d", ptx)) == {"div.rn", "sqrt.rn"}
