"""Vulkan's cooperative matrices, on a lavapipe that has them, and on Debian's, which has not."""

import json
import struct
import subprocess

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import new_vulkan
from gpu_code import find_complaints, has_matrices, spirv_of
from harness import ROOT, TEGULA, assert_matches, compile_program, export, flatten, tegula
from machines import VULKAN, Machine
from radv import compile_with_radv
from test_gpu_kernels import ORIENTATIONS, factors, normal, product

F16 = np.float16

needs_new_vulkan = pytest.mark.skipif(
    not new_vulkan.IS_INSTALLED, reason="`make new-vulkan` has not installed a newer Mesa"
)


def new_lavapipe():
    settings = new_vulkan.lavapipe_settings()
    return ("env", *map("=".join, settings.items()), ROOT / "tests/validated", TEGULA)


def old_lavapipe():
    return ("env", f"VK_ICD_FILENAMES={new_vulkan.OLD_LAVAPIPE}", *VULKAN.runtime)


MATRICES = Machine("vulkan:matrices", runtime=new_lavapipe())


def check(
    folder,
    function,
    *arrays,
):
    """Compares with JAX, in a module that has no other code than that with matrices."""
    expected = flatten(jax.jit(function)(*arrays))
    module = MATRICES.compile(folder, export(function, *arrays))
    assert any(map(has_matrices, spirv_of(module.path)))
    assert_matches(module.run(arrays, expected), expected)
    return module


def variants_of(module):
    return json.loads(tegula("inspect", module.path, "--json").stdout)["variants"]


@needs_new_vulkan
@pytest.mark.parametrize("subscripts", ORIENTATIONS)
@pytest.mark.parametrize("sizes", [{"m": 72, "n": 136, "k": 104}, {"m": 19, "n": 70, "k": 37}])
def test_products(tmp_path, rng, subscripts, sizes):
    module = check(tmp_path, product(subscripts), *factors(rng, subscripts, F16, **sizes))
    assert find_complaints([module.path])[0] == []


@needs_new_vulkan
def test_the_largest_block_with_an_epilogue(tmp_path, rng):
    def layer(x, w, bias):
        return jax.nn.relu(product("bmk,kn->bmn")(x, w) + bias).astype(F16)

    arrays = normal(rng, 16, 256, 40, dtype=F16), normal(rng, 40, 120, dtype=F16), normal(rng, 120)
    (variant,) = variants_of(check(tmp_path, layer, *arrays))
    assert "rows=128 columns=128 multiplier=cooperative" in variant["schedules"][0]


@needs_new_vulkan
def test_dynamic_sizes(tmp_path, rng):
    program = """
    func.func @main(%a: tensor<?x?xf16>, %b: tensor<?x?xf16>) -> tensor<?x?xf32> {
      %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
          : (tensor<?x?xf16>, tensor<?x?xf16>) -> tensor<?x?xf32>
      return %0 : tensor<?x?xf32>
    }"""
    module = MATRICES.compile(tmp_path, program)
    assert any(map(has_matrices, spirv_of(module.path)))
    for rows, depth, columns in [(70, 33, 131), (5, 0, 7), (0, 9, 7), (3, 16400, 2)]:
        a, b = (rng.integers(-3, 4, x).astype(F16) for x in [(rows, depth), (depth, columns)])
        expected = [a.astype(np.float32) @ b.astype(np.float32)]
        assert_matches(module.run([a, b], expected), expected, tolerance=0)


@needs_new_vulkan
def test_a_long_sum_of_equal_terms(tmp_path):
    types = [jax.ShapeDtypeStruct(jax.export.symbolic_shape("8, k"), F16)] * 2
    module = MATRICES.compile(tmp_path, export(product("mk,nk->mn"), *types, route="exported"))
    x = np.full((8, 40_000), 1.1, F16)
    expected = [np.full((8, 8), 40_000 * float(x[0, 0]) ** 2, np.float32)]
    assert_matches(module.run([x, x], expected), expected, tolerance=1e-5)


@needs_new_vulkan
def test_denormals_infinities_and_nans(tmp_path):
    """Those of the last step must not spread, though it is read again in the place of padding."""
    a, b = np.ones((9, 40), F16), np.ones((40, 10), F16)
    a[0], b[:, 0], a[1, -1], a[2, -1], b[-1, 3] = 2.0**-24, 2.0**-20, np.inf, np.nan, -np.inf
    module = check(tmp_path, product("mk,kn->mn"), a, b)
    (got,) = module.run([a, b], [np.empty((9, 10), np.float32)])
    assert (got[0, 0], got[0, 1], got[1, 1]) == (40 * 2.0**-44, 40 * 2.0**-24, np.inf)


@needs_new_vulkan
def test_convolution(tmp_path, rng):
    weights = normal(rng, 3, 3, 16, 40, dtype=F16)

    def convolve(x):
        numbers = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x, weights, (2, 1), "SAME", None, None, numbers, preferred_element_type=jnp.float32
        )

    check(tmp_path, convolve, normal(rng, 2, 9, 11, 16, dtype=F16))


@needs_new_vulkan
@pytest.mark.parametrize("width", [20, pytest.param(80, marks=pytest.mark.long)])
def test_attention(tmp_path, rng, width):
    def causal(q, k, v):
        scores = jnp.where(jnp.tri(37, 70, 33, bool), q @ k.swapaxes(-1, -2), -np.inf)
        return jax.nn.softmax(scores) @ v

    arrays = [normal(rng, 1, 2, length, width, dtype=F16) / F16(3) for length in (37, 70, 70)]
    module = check(tmp_path, causal, *arrays)
    (variant,) = variants_of(module)
    schedules = dict(zip(variant["kernels"], variant["schedules"], strict=True))
    (schedule,) = (schedules[name] for name in schedules if name.startswith("attention"))
    assert schedule.count("multiplier=cooperative") == 2
    assert find_complaints([module.path])[0] == []


@needs_new_vulkan
@pytest.mark.long
@pytest.mark.parametrize("weigh", [jax.nn.softmax, lambda x: jax.nn.relu(x) / x.max(-1)[:, None]])
def test_attention_under_a_mask_of_values(tmp_path, rng, weigh):
    def attend(q, k, v, mask):
        return weigh(jnp.where(mask, q @ k.T, -np.inf)) @ v

    arrays = [normal(rng, length, 72, dtype=F16) / F16(4) for length in (40, 200, 200)]
    check(tmp_path, attend, *arrays, np.arange(200) % 128 < 50)


@needs_new_vulkan
def test_an_epilogue_that_stores_bytes(tmp_path, rng):
    a, b = (rng.integers(-2, 3, shape).astype(F16) for shape in [(40, 24), (24, 64)])
    check(tmp_path, lambda a, b: product("mk,kn->mn")(a, b).astype(np.int8), a, b)


@pytest.fixture
def layer(tmp_path, rng):
    """A module for plain `vulkan`, its input and its result."""
    weights, x = normal(rng, 256, 512, dtype=F16), normal(rng, 16, 256, dtype=F16)
    module = VULKAN.compile(tmp_path, export(lambda x: product("mk,kn->mn")(x, weights), x))
    return module, x, x.astype(np.float32) @ weights.astype(np.float32)


@pytest.mark.parametrize(
    ("runtime", "target"),
    [
        (old_lavapipe(), "vulkan"),
        pytest.param(new_lavapipe(), "vulkan:matrices", marks=needs_new_vulkan),
    ],
    ids=["without", "with"],
)
def test_one_module_runs_on_devices_with_and_without(tmp_path, layer, runtime, target):
    module, x, expected = layer
    module.runtime = runtime
    assert_matches(module.run([x], [expected]), [expected])

    flags = module.input_flags([x])
    done = tegula("run", module.path, *flags, "--print-statistics", runtime=runtime)
    assert f"variant: {target}\n" in done.stderr
    tegula("verify", tmp_path / "program.mlir", "--target=vulkan", *flags, runtime=runtime)


def test_the_variants_share_their_weights(layer):
    module, *_ = layer
    variants = [(x["target"], "cooperativeMatrix" in x["features"]) for x in variants_of(module)]
    assert variants == [("vulkan:matrices", True), ("vulkan", False)]
    assert module.path.stat().st_size < 1.5 * (256 * 512 * 2)


@pytest.mark.parametrize(
    ("target", "dtype", "rows"),
    [
        ("vulkan", np.float32, 64),
        ("vulkan", ml_dtypes.bfloat16, 64),
        ("vulkan", F16, 1),
        ("vulkan:plain", F16, 64),
    ],
)
def test_no_second_variant_without_a_use(tmp_path, target, dtype, rows):
    types = [jax.ShapeDtypeStruct(shape, dtype) for shape in [(rows, 64), (64, 64)]]
    module = compile_program(tmp_path, export(jnp.matmul, *types), [f"--target={target}"])
    assert [x["target"] for x in variants_of(module)] == [target]
    assert not any(map(has_matrices, spirv_of(module.path)))


def test_a_device_without_matrices_is_refused_by_name(tmp_path, layer):
    _, x, _ = layer
    module = MATRICES.compile(tmp_path, (tmp_path / "program.mlir").read_bytes())
    done = tegula("run", module.path, *module.input_flags([x]), exit_code=3, runtime=old_lavapipe())
    assert "needs cooperativeMatrix, which vulkan:0 lacks" in done.stderr


@pytest.mark.long
@pytest.mark.parametrize(
    ("runtime", "tuned"),
    [(old_lavapipe(), 1), pytest.param(new_lavapipe(), 2, marks=needs_new_vulkan)],
    ids=["without", "with"],
)
def test_tuning_takes_the_variants_that_the_device_can_run(tmp_path, layer, runtime, tuned):
    words = ["compile", tmp_path / "program.mlir", "--target=vulkan", "-o", layer[0].path]
    assert tegula(*words, "--tune", runtime=runtime).stderr.count("--tune:") == tuned
    assert tegula(*words, f"--tuning={layer[0].path}.tuning").stderr == ""


def large_product(folder, subscripts, depth):
    sizes = {"m": 4096, "n": 4096, "k": depth}
    sides = subscripts.partition("->")[0].split(",")
    types = [jax.ShapeDtypeStruct([sizes[x] for x in side], F16) for side in sides]
    return MATRICES.compile(folder, export(product(subscripts), *types, route="exported"))


@needs_new_vulkan
@pytest.mark.parametrize(
    ("subscripts", "depth"),
    [*((x, 4096) for x in ORIENTATIONS), ("mk,kn->mn", jax.export.symbolic_shape("k")[0])],
    ids=str,
)
def test_amd_multiplies_on_its_matrix_units(tmp_path, subscripts, depth):
    (code,) = spirv_of(large_product(tmp_path, subscripts, depth).path)
    (report,) = compile_with_radv([code], listings=True, is_new=True)
    assembly = report["listings"]["Assembly"]
    assert "v_wmma_f32_16x16x16_f16" in assembly
    assert "global_load_b128" in assembly
    assert not isinstance(depth, int) or "global_load_u16" not in assembly
    assert report["statistics"]["Scratch size"] == 0


@needs_new_vulkan
@pytest.mark.parametrize("layout", [(8, 16, 16, 4, 4), (8, 8, 16, 4, 8), (16, 8, 8, 2, 4)], ids=str)
def test_shapes_that_are_not_square_are_valid(tmp_path, layout):
    (code,) = spirv_of(large_product(tmp_path, "mk,kn->mn", 4096).path)
    values = " ".join(f"{number}:{value}" for number, value in enumerate(layout))
    steps = ["--freeze-spec-const", "--fold-spec-const-op-composite", "--validate-after-all"]
    command = [new_vulkan.LAVAPIPE / "bin/spirv-opt", "--target-env=vulkan1.2", "-", "-o", "-"]
    command += ["--set-spec-const-default-value", values, *steps]
    done = subprocess.run(command, input=code, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(struct.pack("<I", 0x07230203))
