"""What a GPU's `Machine` decides: blocks, shared memory, split depth, wide accesses, and tuning."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gpu_code import find_complaints, ptx_of
from harness import assert_matches, export, flatten
from machines import CUDA, CUDA_EMULATOR, VULKAN, Machine, emulated_cuda
from test_gpu_kernels import BF16, ORIENTATIONS, factors, normal, product
from test_integer_products import schedules_of

# With its 16 multiprocessors, a problem that the emulator can run has large blocks.
SMALL_CUDA = Machine("cuda:sm_87", runtime=emulated_cuda())


def checked(folder, machine, function, *arrays, flags=(), tolerance=None):
    module = machine.compile(folder, export(function, *arrays), flags)
    expected = flatten(jax.jit(function)(*arrays))
    assert_matches(module.run(arrays, expected), expected, tolerance)
    assert find_complaints([module.path])[0] == []
    return module


def widths_of(module):
    """Of the loads and stores of global memory, in bytes."""
    found = re.findall(
        r"(?:ld|st)\.global(?:\.nc)?(?:\.v(\d))?\.\w(\d+)", "".join(ptx_of(module.path).values())
    )
    return {int(count or 1) * int(bits) // 8 for count, bits in found}


@pytest.mark.parametrize("subscripts", ORIENTATIONS)
def test_large_blocks_share_over_48_kibibytes(tmp_path, rng, subscripts):
    arrays = factors(rng, subscripts, BF16, m=504, n=1016, k=200)
    module = checked(tmp_path, SMALL_CUDA, product(subscripts), *arrays)
    assert "rows=128 columns=256" in schedules_of(module)
    assert ".extern .shared" in "".join(ptx_of(module.path).values())


@pytest.mark.parametrize("machine", [SMALL_CUDA, VULKAN], ids=str)
def test_tiles_go_down_bands(tmp_path, rng, machine):
    arrays = factors(rng, "mk,kn->", np.float32, m=380, n=1200, k=8)
    module = checked(tmp_path, machine, product("mk,kn->mn"), *arrays)
    assert re.search(r"band=[2-8]", schedules_of(module))


@pytest.mark.parametrize("machine", [CUDA, VULKAN], ids=str)
@pytest.mark.parametrize("depth", [4096, 4099])
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_narrow_product_splits_its_depth(tmp_path, rng, machine, depth, is_constant):
    x, weights = normal(rng, 16, depth), normal(rng, depth, 40) / 64

    def layer(x, given):
        return jnp.tanh(x @ (weights if is_constant else given))

    kernels = schedules_of(checked(tmp_path, machine, layer, x, weights))
    # Packed weights are cut only into equal parts.
    assert len(re.findall("block |elements ", kernels)) > 1 or (is_constant and depth == 4099)


@pytest.mark.parametrize("dtype", [np.float32, BF16, np.float16, np.int8])
def test_a_map_moves_16_bytes_at_once(tmp_path, rng, dtype):
    arrays = [
        rng.integers(-9, 9, shape).astype(dtype) for shape in [(520, 136), (136,), (520, 136)]
    ]

    def function(x, row, y):
        return x * row + y, x - y

    module = checked(tmp_path, SMALL_CUDA, function, *arrays)
    assert widths_of(module) == {8 if dtype == np.int8 else 16}
    assert "neighbours=1" not in schedules_of(checked(tmp_path, VULKAN, function, *arrays))


def test_neighbours_that_are_not_aligned_go_one_by_one(tmp_path, rng):
    module = checked(tmp_path, SMALL_CUDA, lambda x: x[1:] + x[:-1], normal(rng, 40001))
    assert widths_of(module) == {4}


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_a_layer_moves_16_bytes_at_once(tmp_path, rng, dtype):
    arrays = [
        normal(rng, *shape, dtype=dtype) for shape in [(512, 64), (64, 512), (512,), (512, 512)]
    ]
    module = checked(tmp_path, SMALL_CUDA, lambda x, w, b, y: jax.nn.relu(x @ w + b) + y, *arrays)
    assert widths_of(module) == {16}


def test_every_f32_near_a_tie_rounds_to_bf16_as_on_a_cpu(tmp_path):
    highs = np.arange(0, 1 << 16, 7, dtype=np.uint32) << 16
    x = (highs[:, None] | np.uint32([0, 0x7FFF, 0x8000, 0x8001])).view(np.float32)
    module = CUDA.compile(tmp_path, export(lambda x: x.astype(BF16), x))
    with np.errstate(invalid="ignore"):
        expected = x.astype(BF16)
    (got,) = module.run([x], [expected])
    np.testing.assert_array_equal(got.astype(np.float32), expected.astype(np.float32))
    assert "cvt.rn.bf16x2" in "".join(ptx_of(module.path).values())


@pytest.mark.parametrize("machine", [CUDA, VULKAN], ids=str)
def test_tuning(tmp_path, rng, machine, monkeypatch):
    """Which schedule wins is a matter of time, so the file is then made to name another."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(CUDA_EMULATOR))
    arrays, file = factors(rng, "mk,kn->", np.float32, m=64, n=64, k=16), tmp_path / "tuning.json"
    function = product("mk,kn->mn")
    checked(tmp_path, machine, function, *arrays, flags=["--tune", f"--tuning={file}"])

    ((key, schedule),) = json.loads(file.read_text())["schedules"].items()
    for side, neighbours in [(32, 2), (64, 4)]:
        wanted = re.sub(r"(rows|columns)=\d+", rf"\1={side}", schedule)
        wanted = re.sub(r"neighbours=\d", f"neighbours={neighbours}", wanted)
        file.write_text(json.dumps({"schedules": {key: wanted}}))
        module = checked(tmp_path, machine, function, *arrays, flags=[f"--tuning={file}"])
        assert schedules_of(module) == wanted


def test_tanh_has_no_division_and_stays_within_4_ulp(tmp_path):
    x = np.arange(0, 1 << 32, 100_003, dtype=np.uint64).astype(np.uint32).view(np.float32)
    x = np.append(x, np.float32([np.inf, -np.inf, -0.0]))
    module = CUDA.compile(tmp_path, export(jnp.tanh, x))
    with np.errstate(invalid="ignore"):
        exact = np.tanh(x.astype(np.float64)).astype(np.float32)
    (got,) = module.run([x], [exact])

    assert "div.rn" not in "".join(ptx_of(module.path).values())
    np.testing.assert_array_equal(np.isnan(got), np.isnan(x))
    distance = got.view(np.int32).astype(np.int64) - exact.view(np.int32)
    assert np.abs(distance[~np.isnan(x)]).max() <= 3


@pytest.mark.parametrize(
    "subscripts", ["mk,kn->mn", pytest.param("km,nk->mn", marks=pytest.mark.long)]
)
def test_matrices_of_odd_sizes_are_loaded_in_groups(tmp_path, rng, subscripts):
    arrays = factors(rng, subscripts, BF16, m=503, n=1015, k=201)
    module = checked(tmp_path, SMALL_CUDA, product(subscripts), *arrays)
    assert "rows=128 columns=256" in schedules_of(module)

    (ptx,) = ptx_of(module.path).values()
    assert {block.count("ld.global") for block in re.split(r"(?m)^\$\w+:", ptx)} <= {0, 8, 16}
