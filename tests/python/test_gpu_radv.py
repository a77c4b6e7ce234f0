"""What Mesa's compiler for AMD's GPUs makes of Vulkan's kernels. Nothing runs."""

import re
import struct
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gpu_code import complaints_of_radv, find_complaints, instructions_of, spirv_of
from harness import export
from machines import VULKAN
from radv import compile_with_radv


def compiled(folder, function, *shapes, dtype=np.float32):
    types = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    return VULKAN.compile(folder, export(function, *types)).path


def instructions_for_amd(module):
    reports = compile_with_radv(spirv_of(module), listings=True)
    text = "".join(report["listings"]["Assembly"] for report in reports)
    return re.findall(r"^\t(\w+)", text, re.MULTILINE)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int16])
def test_a_map_moves_16_bytes_at_once_and_counts_in_32_bits(tmp_path, dtype):
    names = instructions_for_amd(compiled(tmp_path, jnp.add, (999, 3072), (3072,), dtype=dtype))
    moves = {name for name in names if name.startswith("global_")}
    assert moves == {"global_load_dwordx4", "global_store_dwordx4"}
    assert not [name for name in names if re.match(r"v_.*(64|_co_ci_)", name.removesuffix("_e64"))]


def test_a_product_is_mostly_fused_multiply_adds(tmp_path):
    names = instructions_for_amd(compiled(tmp_path, jnp.matmul, (1024, 768), (768, 3072)))
    assert sum(name.startswith("v_fma") for name in names) > len(names) / 3
    assert not [name for name in names if name.startswith("v_mul_f32")]


def test_f16_is_widened_by_one_instruction(tmp_path):
    module = compiled(tmp_path, lambda x: x.astype(np.float32), (2**20,), dtype=np.float16)
    names = instructions_for_amd(module)
    assert any(name.startswith("v_cvt_f32_f16") for name in names)
    assert not [name for name in names if name.startswith("v_cndmask")]


def test_a_rejected_kernel_is_a_complaint_and_hides_no_other(tmp_path):
    (good,) = spirv_of(compiled(tmp_path, jnp.exp, (9,)))
    *_, (_, place, _), _ = instructions_of(good)
    bad = good[:place] + struct.pack("<H", 0xFFFE) + good[place + 2 :]

    complaints = complaints_of_radv([good, bad, good, bad])
    assert complaints[::2] == [None, None]
    assert all("RADV rejects map_" in text for text in complaints[1::2])


# It indexes an array of its own, which is too large for registers.
CROWDED = """
OpCapability Shader
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "main" %thread %shared
OpExecutionMode %main LocalSize 64 1 1
OpName %main "{name}"
OpDecorate %thread BuiltIn LocalInvocationIndex
%void = OpTypeVoid
%signature = OpTypeFunction %void
%int = OpTypeInt 32 0
%length = OpConstant %int 1000
%array = OpTypeArray %int %length
%to_array = OpTypePointer Function %array
%to_element = OpTypePointer Function %int
%to_input = OpTypePointer Input %int
%to_shared = OpTypePointer Workgroup %int
%thread = OpVariable %to_input Input
%shared = OpVariable %to_shared Workgroup
%main = OpFunction %void None %signature
%start = OpLabel
%own = OpVariable %to_array Function
%first = OpLoad %int %thread
%second = OpLoad %int %shared
%written = OpAccessChain %to_element %own %first
%read = OpAccessChain %to_element %own %second
OpStore %written %second
%value = OpLoad %int %read
OpStore %shared %value
OpReturn
OpFunctionEnd
"""


@pytest.mark.parametrize("name", ["contraction_3", "attention_0", "sort_1"])
def test_spills_are_a_complaint_in_products(tmp_path, name):
    path = tmp_path / "crowded.tgm"
    command = ["spirv-as", "--target-env", "spv1.5", "-", "-o", path]
    subprocess.run(command, input=CROWDED.format(name=name), text=True, check=True)
    code = path.read_bytes()
    path.write_bytes(code[:8] + bytes(4) + code[12:])  # Tegula names no generator.

    complaints, count = find_complaints([path])
    assert count == 1
    assert [f"{name} spills on RADV" in x for x in complaints] == [True] * (name != "sort_1")
