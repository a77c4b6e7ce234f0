"""`cuda:sm_90a` under the emulated driver: products on warpgroups, fed by the copy engine."""

import json
import re

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from gpu_code import complaint_about_ptx, loops_of, ptx_of
from harness import Module, assert_matches, export, flatten, tegula
from machines import CUDA, HOPPER, emulated_cuda

BF16 = ml_dtypes.bfloat16
ORIENTATIONS = ["mk,kn->mn", "mk,nk->mn", "km,kn->mn", "km,nk->mn"]


def product(subscripts):
    return lambda a, b: jnp.einsum(subscripts, a, b, preferred_element_type=jnp.float32)


matmul = product("mk,kn->mn")


def small(rng, *shape, dtype=BF16):
    """Their products add up exactly."""
    return rng.integers(-4, 5, shape).astype(dtype)


def shapes_of(subscripts, **sizes):
    return [[sizes[x] for x in side] for side in subscripts.partition("->")[0].split(",")]


def factors(rng, subscripts, dtype=BF16, **sizes):
    return [small(rng, *shape, dtype=dtype) for shape in shapes_of(subscripts, **sizes)]


def compile_for_hopper(folder, function, *types, flags=()):
    module = HOPPER.compile(folder, export(function, *types, route="exported"), flags)
    # With so few multiprocessors, a workgroup does several blocks.
    module.runtime = emulated_cuda(multiprocessors=5, report=folder / "report.json")
    return module


def run(module, function, *arrays):
    """Compares with JAX, and gives the counts of all kernels together."""
    expected = flatten(jax.jit(function)(*arrays))
    assert_matches(module.run(arrays, expected), expected)
    kernels = json.loads((module.path.parent / "report.json").read_text())["kernels"].values()
    return {
        x: sum(counts[x] for counts in kernels) for x in ("boxes", "uncoalesced", "conflicting")
    }


def check(folder, function, *arrays):
    return run(compile_for_hopper(folder, function, *arrays), function, *arrays)


def schedules_of(module):
    return re.findall(r"warpgroups rows=(\d+) columns=(\d+)", module.path.read_text("latin-1"))


@pytest.mark.parametrize(
    ("subscripts", "dtype"), [*((x, BF16) for x in ORIENTATIONS), ("km,kn->mn", np.float16)]
)
def test_orientations_with_ragged_edges(tmp_path, rng, subscripts, dtype):
    """The depth goes round the ring of stages."""
    arrays = factors(rng, subscripts, dtype, m=72, n=136, k=584)
    counts = check(tmp_path, product(subscripts), *arrays)
    assert counts == {"boxes": 2 * 3 * 10 * 2, "uncoalesced": 0, "conflicting": 0}


@pytest.mark.parametrize(
    ("subscripts", "sizes", "block"),
    [
        ("bmk,bkn->bmn", {"b": 67, "m": 72, "n": 200}, ("128", "256")),
        pytest.param(
            "bkm,bnk->bmn", {"b": 67, "m": 72, "n": 200}, ("128", "256"), marks=pytest.mark.long
        ),
        ("bkm,bkn->bmn", {"b": 70, "m": 72, "n": 72}, ("128", "128")),
        ("bmk,bnk->bmn", {"b": 70, "m": 9, "n": 73}, ("64", "128")),
        ("bmk,bkn->bmn", {"b": 70, "m": 99, "n": 24}, ("128", "64")),
        # Its last band of blocks is not full.
        ("mk,kn->mn", {"m": 64 * 11, "n": 136}, ("64", "64")),
    ],
)
def test_each_shape_of_block(tmp_path, rng, subscripts, sizes, block):
    arrays = factors(rng, subscripts, k=72, **sizes)
    module = compile_for_hopper(tmp_path, product(subscripts), *arrays)
    assert schedules_of(module) == [block]
    assert run(module, product(subscripts), *arrays)["boxes"] > 0
    assert [complaint_about_ptx(text) for text in ptx_of(module.path).values()] == [None]


def test_epilogue(tmp_path, rng):
    def layer(x, w, bias, skip):
        return (jax.nn.gelu(matmul(x, w) / 32 + bias) + skip).astype(BF16)

    arrays = small(rng, 70, 64), small(rng, 64, 128), small(rng, 128), small(rng, 70, 128)
    module = compile_for_hopper(tmp_path, layer, *arrays)
    assert run(module, layer, *arrays) == {"boxes": 8, "uncoalesced": 0, "conflicting": 0}
    (ptx,) = ptx_of(module.path).values()
    assert set(re.findall(r"st\.global[.\w]*", ptx)) <= {"st.global.v4.b32", "st.global.v2.b64"}


def test_an_epilogue_that_is_long_or_gathers(tmp_path, rng):
    def layer(x, w, table):
        sums = matmul(x, w)
        return jax.nn.gelu(sums / 32, approximate=False), table[sums.astype(np.int32) % 9]

    arrays = small(rng, 70, 64), small(rng, 64, 136), small(rng, 9)
    assert check(tmp_path, layer, *arrays)["boxes"] > 0


def test_a_costly_epilogue_of_the_largest_block_does_not_spill(tmp_path):
    def layer(x, w, bias, skip):
        return jax.nn.gelu(x @ w + bias) + skip

    shapes = [(8, 1001, 1024), (1024, 4104), (4104,), (8, 1001, 4104)]
    module = compile_for_hopper(tmp_path, layer, *(jax.ShapeDtypeStruct(x, BF16) for x in shapes))
    assert schedules_of(module) == [("128", "256")]
    assert [complaint_about_ptx(text) for text in ptx_of(module.path).values()] == [None]


def constant(*shape):
    return small(np.random.default_rng(0), *shape)


VIEWS = {
    "packed weights": (lambda x: matmul(x, constant(72, 200)), [(40, 72)]),
    "packed weights of each batch": (
        lambda x: product("bmk,bnk->bmn")(x, constant(2, 100, 72)),
        [(2, 40, 72)],
    ),
    "slices": (lambda a, b: matmul(a[3:40, 8:80], b[1:73, 16:50]), [(50, 96), (80, 56)]),
    "every other row": (lambda a, b: matmul(a[::2], b), [(50, 32), (32, 24)]),
    "heads": (product("bqhd,bkhd->bhqk"), [(2, 20, 3, 16), (2, 30, 3, 16)]),
    "heads as depth": (product("bhsd,hdn->bsn"), [(3, 2, 16, 64), (2, 64, 24)]),
    "grouped heads": (
        lambda q, k: product("hqd,hkd->hqk")(q, jnp.repeat(k, 3, axis=0)),
        [(6, 20, 16), (2, 30, 16)],
    ),
    "one matrix twice": (lambda a: matmul(a, a.T), [(70, 24)]),
}


@pytest.mark.parametrize("name", VIEWS)
def test_the_copy_engine_follows_views(tmp_path, rng, name):
    function, shapes = VIEWS[name]
    assert check(tmp_path, function, *(small(rng, *x) for x in shapes))["boxes"] > 0


def convolve(x, w):
    numbers = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, w, (1, 1), "VALID", dimension_numbers=numbers, preferred_element_type=jnp.float32
    )


OUT_OF_REACH = {
    "odd strides": (matmul, [(19, 37), (37, 70)]),
    "an odd start": (lambda a, b: matmul(a[:, 3:35], b), [(20, 40), (32, 24)]),
    "short heads as depth": (product("hsd,hdn->sn"), [(3, 16, 24), (3, 24, 16)]),
    "windows": (convolve, [(1, 7, 9, 16), (3, 3, 16, 24)]),
}


@pytest.mark.parametrize("name", OUT_OF_REACH)
def test_what_the_copy_engine_cannot_reach_is_multiplied_as_on_sm_90(tmp_path, rng, name):
    function, shapes = OUT_OF_REACH[name]
    assert check(tmp_path, function, *(small(rng, *x) for x in shapes))["boxes"] == 0


def test_a_product_of_no_depth_is_zero(tmp_path):
    program = """
    func.func @main(%a: tensor<70x?xbf16>, %b: tensor<?x72xbf16>) -> tensor<70x72xf32> {
      %c = stablehlo.dot %a, %b : (tensor<70x?xbf16>, tensor<?x72xbf16>) -> tensor<70x72xf32>
      return %c : tensor<70x72xf32>
    }"""
    module = HOPPER.compile(tmp_path, program)
    assert schedules_of(module)
    zeros = [np.zeros((70, 72), np.float32)]
    assert_matches(module.run([np.ones((70, 0), BF16), np.ones((0, 72), BF16)], zeros), zeros)


def test_what_lies_beside_a_matrix_is_not_read(tmp_path, rng):
    a, b = np.full((40, 64), np.nan, BF16), np.full((64, 40), np.inf, BF16)
    a[:30, :24], b[:24, :20] = small(rng, 30, 24), small(rng, 24, 20)
    assert check(tmp_path, lambda a, b: matmul(a[:30, :24], b[:24, :20]), a, b)["boxes"] > 0


@pytest.mark.parametrize(
    "subscripts", ["bmk,bkn->bmn", pytest.param("bkm,bnk->bmn", marks=pytest.mark.long)]
)
def test_dynamic_sizes(tmp_path, rng, subscripts):
    """Threads do the copy engine's work in a launch whose strides are odd."""
    sizes = dict(zip("bmnk", jax.export.symbolic_shape("b, m, n, k"), strict=True))
    types = [jax.ShapeDtypeStruct(x, BF16) for x in shapes_of(subscripts, **sizes)]
    module = compile_for_hopper(tmp_path, product(subscripts), *types)
    assert [complaint_about_ptx(text) for text in ptx_of(module.path).values()] == [None]

    for b, m, n, k in [(2, 136, 8, 72), (1, 8, 144, 328), (5, 131, 3, 131), (1, 1, 1, 1)]:
        arrays = factors(rng, subscripts, b=b, m=m, n=n, k=k)
        assert (run(module, product(subscripts), *arrays)["boxes"] > 0) == (k % 8 == 0)


def test_a_long_sum_is_banked(tmp_path):
    """Each later term is lost beside the first, unless they are added up among themselves."""
    a = np.full((72, 40_000), 1 / 32, BF16)
    a[:, 0] = 2**24
    b = np.ones((40_000, 24), BF16)
    (depth,) = jax.export.symbolic_shape("depth")
    types = [jax.ShapeDtypeStruct(x, BF16) for x in [(72, depth), (depth, 24)]]
    module = compile_for_hopper(tmp_path, matmul, *types)
    assert schedules_of(module)
    (got,) = module.run([a, b], [np.zeros((72, 24), np.float32)])
    assert np.all(abs(got - (2**24 + 40_000 / 32)) <= 8192 / 32 + 2)


@pytest.mark.parametrize("subscripts", ORIENTATIONS[::3])
def test_the_inner_loop_of_a_large_product(tmp_path, subscripts):
    types = [jax.ShapeDtypeStruct((4096, 4096), BF16)] * 2
    module = compile_for_hopper(tmp_path, lambda *x: product(subscripts)(*x).astype(BF16), *types)
    (ptx,) = ptx_of(module.path).values()
    assert ptx.count("m64n256k16") == 4
    assert ptx.index("m64n256k16") < ptx.index("wgmma.wait_group.sync.aligned 1;")
    assert any("wgmma" in loop for loop in loops_of(ptx))
    assert not re.search(r"\b(div|rem)\.u64|bar\.sync.*bar\.sync", ptx, re.DOTALL)
    assert complaint_about_ptx(ptx) is None


def test_ptxas_can_complain_that_it_serializes(tmp_path):
    types = [jax.ShapeDtypeStruct((128, 256), BF16), jax.ShapeDtypeStruct((256, 128), BF16)]
    (ptx,) = ptx_of(compile_for_hopper(tmp_path, matmul, *types).path).values()
    first = re.search(r"wgmma\.mma_async\S* \{(%\w+)", ptx)[1]
    commit = "wgmma.commit_group.sync.aligned;"
    broken = ptx.replace(commit, f"{commit} add.f32 {first}, {first}, {first};")
    assert "serialized" in complaint_about_ptx(broken)


def test_only_a_gpu_of_just_that_version_takes_it(tmp_path, rng):
    arrays = factors(rng, "mk,kn->mn", m=16, n=16, k=16)
    module = CUDA.compile(
        tmp_path, export(matmul, *arrays), ["--target=cuda:sm_90a", "--target=cuda:sm_90"]
    )
    for capability in (80, 90, 100):
        module.runtime = emulated_cuda(capability=capability, report=tmp_path / "report.json")
        assert (run(module, matmul, *arrays)["boxes"] > 0) == (capability == 90)

    module = compile_for_hopper(tmp_path, matmul, *arrays)
    module.runtime = emulated_cuda(capability=100)
    with pytest.raises(AssertionError, match="needs sm_90a, and cuda:0 is sm_100"):
        module.run(arrays, [jax.eval_shape(matmul, *arrays)])


def test_its_kernel_form_can_be_read_back_but_not_for_another_target(tmp_path, rng):
    arrays = factors(rng, "mk,kn->mn", m=70, n=72, k=80)
    (tmp_path / "program.mlir").write_bytes(export(matmul, *arrays))
    form, resumed = tmp_path / "kernel.mlir", tmp_path / "resumed.tgm"
    target = "--target=cuda:sm_90a"
    tegula("compile", tmp_path / "program.mlir", target, "--compile-to=kernel", "-o", form)
    resume = ["compile", form, "--compile-from=kernel", "-o", resumed]
    tegula(*resume, target)
    assert run(Module(resumed, emulated_cuda(report=tmp_path / "report.json")), matmul, *arrays)[
        "boxes"
    ]
    assert "needs cuda:sm_90a" in tegula(*resume, "--target=cuda:sm_90", exit_code=2).stderr


def test_verify_profile_and_trace(tmp_path, rng):
    arrays = factors(rng, "mk,kn->mn", m=70, n=72, k=80)
    module = compile_for_hopper(tmp_path, matmul, *arrays, flags=["--trace-dispatches"])
    assert run(module, matmul, *arrays)["boxes"] > 0

    cuda = emulated_cuda()
    tegula("verify", tmp_path / "program.mlir", "--target=cuda:sm_90a", runtime=cuda)
    module = compile_for_hopper(tmp_path, matmul, *arrays)
    flags = [*module.input_flags(arrays), "--profile", "--seconds=0.05"]
    profile = tegula("bench", module.path, *flags, runtime=cuda)
    assert "warpgroups rows=64" in profile.stdout
