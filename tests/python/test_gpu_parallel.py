"""Reductions, scans, sorts and scatters that many threads of a GPU share give the CPU's results."""

import json
import re

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import onnx
import pytest
from jax import lax

from gpu_code import find_complaints, ptx_of
from harness import assert_matches, export, tegula
from machines import CUDA, GPUS, HOST, VULKAN, emulated_cuda
from onnx_harness import single_node

BF16 = ml_dtypes.bfloat16


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def shaped(shapes, arrays):
    return jax.export.symbolic_args_specs(list(arrays), shapes)


def check(folder, function, *calls, shapes=None, machines=GPUS, tolerance=0, flags=()):
    """Compares each call with a module for the CPU. Gives the schedules of the last machine."""
    program = export(
        function, *(shaped(shapes, calls[0]) if shapes else calls[0]), route="exported"
    )
    likes = [jax.tree.leaves(jax.eval_shape(function, *arrays)) for arrays in calls]
    return compare(folder, program, calls, likes, machines, tolerance, flags)


def compare(folder, program, calls, likes, machines=GPUS, tolerance=0, flags=()):
    module = HOST.compile(folder, program)
    expected = [module.run(arrays, like) for arrays, like in zip(calls, likes, strict=True)]
    for machine in machines:
        module = machine.compile(folder, program, flags)
        for arrays, results in zip(calls, expected, strict=True):
            assert_matches(module.run(arrays, results), results, tolerance)
    return tegula("inspect", module.path).stdout


def launches(folder, function, *arrays):
    """The kind of each, on CUDA."""
    (folder / "form.mlir").write_bytes(export(function, *arrays))
    flags = ("--compile-to=dispatched", f"--target={CUDA.target}", "-o", "-")
    form = tegula("compile", folder / "form.mlir", *flags).stdout
    return re.findall(r"tg.dispatch @([a-z]+)", form)


def whole(rng, *shape, dtype=np.float32, bound=9):
    return rng.integers(-bound, bound + 1, shape).astype(dtype)


def with_nans(rng, rows, length):
    """Ties everywhere. The first row has no NaN, and the next two have one at either end."""
    x = whole(rng, rows, length)
    x[1, 0] = x[2, -1] = np.nan
    x[3:, rng.integers(length, size=3)] = np.nan
    return x


def places(x, axis=-1):
    return lax.broadcasted_iota(np.int32, x.shape, axis % x.ndim)


def selection(keeps):
    def step(a, b):
        return tuple(lax.select(keeps(*a, *b), old, new) for old, new in zip(a, b, strict=True))

    return step


def extreme_and_place(keeps):
    start = (np.float32(-np.inf), np.int32(0))
    return lambda x: lax.reduce((x, places(x)), start, selection(keeps), [1])


def welford(x, axes=(1,)):
    def step(a, b):
        count, distance = a[0] + b[0], b[1] - a[1]
        share = b[0] / jnp.maximum(count, 1)
        return count, a[1] + distance * share, a[2] + b[2] + distance**2 * a[0] * share

    return lax.reduce((jnp.ones_like(x), x, jnp.zeros_like(x)), (np.float32(0),) * 3, step, axes)


def compose(a, b):
    """Of the maps x -> a[0] * x + a[1], which do not commute."""
    return a[0] * b[0], a[1] * b[0] + b[1]


def composed(x, axes=(1,)):
    n = jnp.nan_to_num(x).astype(np.int32)
    return lax.reduce((2 * n + 1, n), (np.int32(3), np.int32(5)), compose, axes)


def running(step, arrays, starts, axis=-1, reverse=False):
    shape = jax.tree.leaves(arrays)[0].shape
    window = [size if n == axis % len(shape) else 1 for n, size in enumerate(shape)]
    padding = [(0, size - 1) if reverse else (size - 1, 0) for size in window]
    return lax.reduce_window(arrays, starts, step, window, [1] * len(shape), padding)


def running_composed(n, axis=-1, reverse=False):
    return running(compose, (2 * n + 1, n), (np.int32(1), np.int32(0)), axis, reverse)


def reduced(step, start=0):
    return lambda x: lax.reduce(x, x.dtype.type(start), step, [1])


SELECTIONS = {
    "with its value": lambda a, i, b, j: (a > b) | (a != a) | ((a == b) & (i < j)),
    "forgets at a NaN": lambda a, i, b, j: (a > b) | ((a == b) & (i < j)),
    "passes over a NaN": lambda a, i, b, j: ~(b >= a),
}


def test_every_spelling_of_an_argmax_is_shared(tmp_path, rng):
    def function(x):
        return [extreme_and_place(keeps)(x) for keeps in SELECTIONS.values()]

    x = with_nans(rng, 5, 700)
    check(tmp_path, function, [x])
    assert launches(tmp_path, function, x).count("scan") == len(SELECTIONS)


@pytest.mark.long
def test_long_argmaxes_have_parts(tmp_path, rng):
    def function(x):
        return jnp.argmin(x, 1), extreme_and_place(SELECTIONS["forgets at a NaN"])(x)

    x = with_nans(rng, 4, 17_011)
    check(tmp_path, function, [x])
    assert launches(tmp_path, function, x).count("scan") == 2
    assert len(launches(tmp_path, lambda x: jnp.argmin(x, 1), x)) > 1


def test_a_long_softmax_has_parts_unless_it_is_that_of_attention(tmp_path):
    def attend(q, k, v):
        return jax.nn.softmax(q @ k.T) @ v

    q, k = (jax.ShapeDtypeStruct((rows, 64), np.float32) for rows in (16, 32_768))
    assert "attention" in launches(tmp_path, attend, q, k, k)
    assert launches(tmp_path, lambda q, k: jax.nn.softmax(q @ k.T), q, k).count("row") >= 2


def normed(x, scale):
    y = x.astype(np.float32) + 1
    y = y - y.mean(-1, keepdims=True)
    return (y * lax.rsqrt((y * y).mean(-1, keepdims=True)) * scale).astype(x.dtype)


ROWS = {
    "norm": normed,
    "softmax": lambda x, _: jax.nn.softmax(x),
    "argmax": lambda x, _: x.argmax(1),
    "odd start": lambda x, _: x[:, 1:-7].max(1),
}


@pytest.mark.parametrize("dtype", [long(np.float32), BF16])
def test_a_member_of_a_team_moves_16_bytes_at_once(tmp_path, rng, dtype):
    def function(x, scale):
        return [
            each(lax.optimization_barrier(x + n), scale) for n, each in enumerate(ROWS.values())
        ]

    arrays = whole(rng, 5, 776, dtype=dtype, bound=3), whole(rng, 776, dtype=dtype)
    check(tmp_path, function, arrays, machines=[VULKAN, CUDA], tolerance=None)
    for name, each in ROWS.items():
        kernels = ptx_of(CUDA.compile(tmp_path, export(each, *arrays)).path)
        ptx = "".join(text for kernel, text in kernels.items() if kernel.startswith("row"))
        loads = set(re.findall(r"ld\.global(?:\.nc)?\.([\w.]+)", ptx))
        assert loads
        assert (loads <= {"v4.b32", "v2.b64"}) == (name != "odd start"), (name, loads)


def test_general_reducers(tmp_path, rng):
    def function(x):
        turns = lax.complex(jnp.cos(x), jnp.sin(x))
        log_of_sum = reduced(jnp.logaddexp, -np.inf)(x)
        return log_of_sum, turns.prod(1), turns.sum(1), welford(x), composed(x * 9)

    x = rng.normal(size=(3, 300)).astype(np.float32)
    check(tmp_path, function, [x], tolerance=1e-4)
    assert launches(tmp_path, function, x).count("scan") == 5


@pytest.mark.parametrize("axes", [long((0,)), (0, 2), long((0, 1, 2))])
def test_a_reducer_that_does_not_commute(tmp_path, rng, axes):
    assert "scan items" in check(tmp_path, lambda x: composed(x, axes), [whole(rng, 500, 5, 3)])


def test_a_general_reducer_of_any_length(tmp_path, rng):
    calls = [[whole(rng, *shape)] for shape in [(3, 1), (1, 7168), (2, 7400)]]
    check(tmp_path, composed, *calls, shapes=["a, b"], machines=[CUDA])


DEPEND_ON_GROUPING = {
    "running remainder": reduced(lambda a, b: (a * 3 + b) % 17),
    "largest magnitude": reduced(lambda a, b: jnp.where(abs(b) > a, abs(b), a)),
    "mean of two": reduced(lambda a, b: (a + b) / 2),
    "saturating": reduced(lambda a, b: jnp.minimum(a + b, 20)),
    "scan": lambda x: running(lambda a, b: abs(a) - b, x, np.float32(0)),
}


def test_a_body_that_depends_on_its_grouping_stays_in_order(tmp_path, rng):
    def function(x):
        return [each(x) for each in DEPEND_ON_GROUPING.values()]

    assert "scan items" not in check(tmp_path, function, [whole(rng, 3, 200)], machines=[CUDA])


def test_a_generic_keeps_its_order(tmp_path, rng):
    """Its body passes every trial, but no trial is a proof, and linalg defines the order."""
    program = """
      func.func @main(%x: tensor<300xi32>, %start: tensor<i32>) -> tensor<i32> {
        %total = linalg.generic {
            indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>],
            iterator_types = ["reduction"]} ins(%x: tensor<300xi32>) outs(%start: tensor<i32>) {
        ^step(%term: i32, %old: i32):
          %both = arith.andi %old, %term : i32
          %either = arith.ori %old, %term : i32
          %sum = arith.addi %both, %either : i32
          linalg.yield %sum : i32
        } -> tensor<i32>
        return %total : tensor<i32>
      }"""
    arrays = [whole(rng, 300, dtype=np.int32), np.int32(1)]
    assert "scan items" not in compare(tmp_path, program, [arrays], [arrays[1:]], [CUDA])


@pytest.mark.parametrize(
    ("shape", "axis"), [long((70, 33), 1), ((1, 7300), 1), long((2, 1000, 19), 1)]
)
def test_general_scans(tmp_path, rng, shape, axis):
    def function(n):
        return running_composed(n, axis), running_composed(n, axis, True), jnp.cumsum(n, axis)

    n = whole(rng, *shape, dtype=np.int32)
    assert check(tmp_path, function, [n]).count("scan items") == 3
    assert launches(tmp_path, function, n).count("scan") == (3 if shape[1] < 100 else 6)


@pytest.mark.long
def test_scans_of_floats(tmp_path, rng):
    def function(x, y):
        start = (np.float32(-np.inf), np.int32(0))
        step = selection(SELECTIONS["forgets at a NaN"])
        sums = jnp.cumsum(lax.complex(x, -x), 1), jnp.cumsum(x.astype(BF16), 1).astype(np.float32)
        return lax.cumlogsumexp(x, 1), running(step, (y, places(y)), start), sums

    x, y = whole(rng, 4, 400, bound=1), with_nans(rng, 4, 400)
    assert check(tmp_path, function, [x, y], tolerance=1e-6).count("scan items") == 4


@pytest.mark.long
def test_scans_of_any_length(tmp_path, rng):
    def function(n):
        return jnp.cumsum(n, 1), lax.cummax(n, 1, reverse=True), jnp.cumsum(n, 0)

    shapes = [(3, 1), (230, 2), (1, 7168), (1, 15_000)]
    calls = [[whole(rng, *shape, dtype=np.int32, bound=9999)] for shape in shapes]
    check(tmp_path, function, *calls, shapes=["a, b"])


@pytest.mark.parametrize(("shape", "axis"), [((3100,), 0), long((2100, 2), 0), ((300, 9), 1)])
def test_sorts_are_stable(tmp_path, rng, shape, axis):
    x = whole(rng, *shape, bound=40)
    x.flat[::97] = np.nan
    check(tmp_path, lambda x: lax.sort((x, places(x, axis)), axis, num_keys=1), [x])


def test_sorts_of_any_length(tmp_path, rng):
    calls = [[whole(rng, *shape, dtype=np.int8)] for shape in [(3, 1), (1, 1024), (2, 2050)]]
    schedules = check(tmp_path, jnp.argsort, *calls, shapes=["a, b"])
    assert "in_scratch" not in schedules


def sort_by(comparison):
    return f"""
      func.func @main(%x: tensor<2500xf32>) -> tensor<2500xf32> {{
        %sorted = "stablehlo.sort"(%x) ({{
        ^compare(%a: tensor<f32>, %b: tensor<f32>):
          %first = stablehlo.compare {comparison}, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
          stablehlo.return %first : tensor<i1>
        }}) {{dimension = 0 : i64, is_stable = true}} : (tensor<2500xf32>) -> tensor<2500xf32>
        return %sorted : tensor<2500xf32>
      }}"""


@pytest.mark.parametrize("comparison", ["LT", long("LE"), "NE"])
def test_a_comparator_that_is_no_order_still_permutes(tmp_path, rng, comparison):
    x = whole(rng, 2500, bound=999)
    x[::50] = np.nan
    (y,) = VULKAN.compile(tmp_path, sort_by(comparison)).run([x], [x])
    np.testing.assert_array_equal(np.sort(y) if comparison == "NE" else y, np.sort(x))


@pytest.mark.parametrize(
    ("shape", "k"), [long((1, 50_257), 1), long((2, 30_000), 200), ((333, 8), 2)]
)
def test_top_k(tmp_path, rng, shape, k):
    x = whole(rng, *shape, bound=300)
    check(tmp_path, lambda x: lax.top_k(x, k), [x])


def test_the_start_of_a_sort_takes_no_merging(tmp_path, rng):
    def function(x):
        return jnp.argsort(x)[3:40], jnp.sort(-x)[:5].astype(np.int32)

    x = whole(rng, 5130, bound=300)
    check(tmp_path, function, [x])
    assert launches(tmp_path, lambda x: function(x)[0], x) == ["sort", "sort", "map"]


def test_short_lines_are_one_launch(tmp_path, rng):
    """Slices, and the narrowing of totals, are part of their kernels."""
    x = whole(rng, 300, 200)
    assert launches(tmp_path, lambda x: lax.top_k(x[:, :64], 2), x) == ["sort"]
    assert launches(tmp_path, lambda x: lax.cumlogsumexp(x, 1), x) == ["scan"]
    assert launches(tmp_path, welford, x) == ["scan"]


SCATTERS = {
    "rows": lambda x, i, u: x.at[i].add(u, mode="drop"),
    "columns": lambda x, i, u: x.T.at[:, i].max(u.T, mode="drop"),
    "elements": lambda x, i, u: x.at[i, i % 3].min(u[:, 0], mode="drop"),
    "last one wins": lambda x, i, u: x.at[i].set(u, mode="drop"),
    "any combiner": lambda x, i, u: x.at[i].apply(lambda old: (old * 3 + 1) % 17, mode="drop"),
    "batched": lambda x, i, u: jax.vmap(lambda x, j, u: x.at[j].add(u), 1, 1)(x, u.astype(int), u),
    "narrow": lambda x, i, u: x.astype(BF16).at[i].add(abs(u).astype(BF16)).astype(np.float32),
    "from itself": lambda x, i, u: x.at[i[:11]].add(x).at[i[:22] // 2].add(jnp.tile(x, (2, 1))),
    "overlapping windows": lambda x, i, u: lax.scatter_add(
        x, jnp.stack([i, i % 2], 1), u[:, None, :2], lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
    ),
}


def collisions(rng, count):
    """Most go to one row, and some are outside."""
    indices = np.where(rng.random(count) < 0.7, 4, rng.integers(-2, 14, count)).astype(np.int32)
    return whole(rng, 11, 3), indices, whole(rng, count, 3)


def test_scatters_that_collide(tmp_path, rng):
    def function(*arrays):
        return [each(*arrays) for each in SCATTERS.values()]

    check(tmp_path, function, collisions(rng, 900))
    assert find_complaints([tmp_path / "program.tgm"])[0] == []


def test_scatters_of_any_number_of_updates(tmp_path, rng):
    def function(*arrays):
        return [SCATTERS[name](*arrays) for name in ("rows", "last one wins", "narrow")]

    calls = [collisions(rng, count) for count in (1, 16, 17, 1100)]
    check(tmp_path, function, *calls, shapes=["r, c", "n", "n, c"])


def test_a_few_updates_are_one_launch(tmp_path, rng):
    kinds = launches(tmp_path, SCATTERS["rows"], *collisions(rng, 16))
    assert [kind for kind in kinds if kind != "map"] == ["scatter"]
    assert "sort" in launches(tmp_path, SCATTERS["rows"], *collisions(rng, 17))


def test_the_sum_of_a_segment_is_accurate_without_f64(tmp_path):
    def function(i, u):
        return jnp.zeros(30_000, np.float32).at[i].add(u)

    i, u = np.full(20_000, 7, np.int32), np.full(20_000, 0.1, np.float32)
    module = VULKAN.compile(tmp_path, export(function, i, u))
    (sums,) = module.run([i, u], [u])
    assert abs(sums[7] - 2000) < 2e-3
    assert "shaderFloat64" not in tegula("inspect", module.path).stdout


@pytest.mark.long
def test_every_type(tmp_path, rng):
    def function(x, i):
        def scattered(updates, how):
            return getattr(updates[:9].at[i], how)(updates, mode="drop")

        z, truths = lax.complex(x, x[::-1]), x > 0
        tiny, small = x.astype(jnp.float8_e4m3fn), x.astype(jnp.int4)
        narrow = [jnp.sort(tiny), lax.cummax(tiny), tiny.max(), jnp.cumsum(small)]
        narrow += [scattered(small, "add"), scattered(jnp.sign(x + 0.5).astype(BF16), "multiply")]
        return (
            [each.astype(np.float32) for each in narrow],
            [jnp.sort(z), jnp.cumsum(z), z.sum(), scattered(z, "add"), scattered(z, "set")],
            [jnp.sort(truths), running(jnp.logical_xor, truths, False), scattered(truths, "max")],
        )

    with jax.enable_x64(True):
        arrays = whole(rng, 2101, dtype=np.float64, bound=3), rng.integers(-1, 11, 2101)
        check(tmp_path, function, arrays)


@pytest.mark.long
def test_several_results_and_no_elements(tmp_path, rng):
    program = """
      !line = tensor<?xi32>
      !one = tensor<i32>
      !nine = tensor<9xi32>
      func.func @main(%x: !line, %i: tensor<?x1xi32>, %t: !nine)
          -> (!line, !one, !one, !nine, !nine) {
        %three = stablehlo.constant dense<3> : !one
        %sorted = "stablehlo.sort"(%x) ({
        ^compare(%a: !one, %b: !one):
          %first = stablehlo.compare GT, %a, %b : (!one, !one) -> tensor<i1>
          stablehlo.return %first : tensor<i1>
        }) {dimension = 0 : i64} : (!line) -> !line
        %map:2 = "stablehlo.reduce"(%x, %x, %three, %three) ({
        ^compose(%a: !one, %b: !one, %c: !one, %d: !one):
          %factor = stablehlo.multiply %a, %c : !one
          %scaled = stablehlo.multiply %b, %c : !one
          %shift = stablehlo.add %scaled, %d : !one
          stablehlo.return %factor, %shift : !one, !one
        }) {dimensions = array<i64: 0>} : (!line, !line, !one, !one) -> (!one, !one)
        %bins:2 = "stablehlo.scatter"(%t, %t, %i, %x, %sorted) ({
        ^combine(%a: !one, %b: !one, %c: !one, %d: !one):
          %sum = stablehlo.add %a, %c : !one
          %most = stablehlo.maximum %d, %b : !one
          stablehlo.return %sum, %most : !one, !one
        }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
            scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
          : (!nine, !nine, tensor<?x1xi32>, !line, !line) -> (!nine, !nine)
        return %sorted, %map#0, %map#1, %bins#0, %bins#1 : !line, !one, !one, !nine, !nine
      }"""
    target = whole(rng, 9, dtype=np.int32)
    calls = [
        [whole(rng, n, dtype=np.int32) | 1, rng.integers(3, size=(n, 1), dtype=np.int32), target]
        for n in (0, 1, 1025, 5000)
    ]
    compare(tmp_path, program, calls, [[target] * 5] * len(calls))


def test_a_batch_of_matrices_is_not_factored_one_by_one(tmp_path, rng):
    program = export(jnp.linalg.cholesky, whole(rng, 50, 48, 48))
    (tmp_path / "batch.mlir").write_bytes(program)
    for machine in (HOST, CUDA):
        flags = ("--compile-to=imported", f"--target={machine.target}", "-o", "-")
        form = tegula("compile", tmp_path / "batch.mlir", *flags).stdout
        assert ("tg.independent_turns" in form) == (machine == HOST)


def mixed(x, i):
    scattered = jnp.zeros(4000, x.dtype).at[i].add(x)
    return jnp.argsort(x), lax.top_k(x, 9), jnp.cumsum(x), welford(x, (0,)), scattered


@pytest.mark.long
def test_verify_checks_the_parts(tmp_path, rng):
    arrays = whole(rng, 7300), rng.integers(9, size=7300, dtype=np.int32)
    module = VULKAN.compile(tmp_path, export(mixed, *arrays))
    inputs = module.input_flags(arrays)
    tegula("verify", tmp_path / "program.mlir", "--target=vulkan", *inputs)


@pytest.mark.long
def test_a_budget_slices_many_long_sorts(tmp_path, rng):
    def function(x):
        return jnp.cumsum(jnp.sort(x * 2), 1)[:, ::1000]

    x = whole(rng, 16, 5000)
    flags = [f"--memory-budget={x.nbytes * 2}"]
    check(tmp_path, function, [x], machines=[VULKAN], flags=flags)


def sample(logits, _):
    best, tokens = lax.top_k(logits, 50)
    ranked = -jnp.sort(-logits)
    cut = jnp.sum(jnp.cumsum(jax.nn.softmax(ranked)) < 0.9)
    allowed = jnp.where(logits >= ranked[cut], logits, -np.inf)
    key = jax.random.key(0)
    return tokens[jax.random.categorical(key, best)], jax.random.categorical(key, allowed)


def cross_entropy(logits, labels):
    def loss(logits):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:2, None], 1).mean()

    return jax.value_and_grad(loss)(jnp.stack([logits, -logits]))


def embedding_gradient(x, tokens):
    return jax.grad(lambda table: (table[tokens // 7] * x[:, None]).sum())(jnp.ones((20_000, 2)))


TYPICAL = {
    "sampling": sample,
    "cross entropy": cross_entropy,
    "embedding gradient": embedding_gradient,
    "histogram": lambda x, i: (jnp.bincount(i, length=50), jnp.histogram(x, 10)),
    "segments": lambda x, i: jax.ops.segment_max(x, i * 0, len(x)),
    "nonzero": lambda x, i: jnp.nonzero(x > 0, size=len(x)),
    "unique": lambda x, i: jnp.unique(i, size=len(x), return_counts=True),
    "argsort": lambda x, i: jnp.argsort(x),
    "median": lambda x, i: jnp.median(x),
    "permutation": lambda x, i: jax.random.permutation(jax.random.key(1), x),
    "random bits": lambda x, i: x + jax.random.normal(jax.random.key(1), x.shape),
    "cumulative": lambda x, i: (jnp.cumsum(x), lax.cummax(i), lax.cumlogsumexp(x, reverse=True)),
    "down columns": lambda x, i: (jnp.cumsum(x.reshape(-1, 4), 0), x.reshape(-1, 4).argmax(0)),
    "statistics": lambda x, i: (x.argmax(), x.var(), (x > 9).any(), x @ x, welford(x, (0,))),
    "search": lambda x, i: jnp.searchsorted(jnp.cumsum(abs(x)), x[:9]),
}
QUICK = ("sampling", "embedding gradient")


def longest_warp(folder, program, arrays):
    """The most instructions that one warp of any launch runs."""
    module = CUDA.compile(folder, program)
    report = folder / "report.json"
    tegula("run", module.path, *module.input_flags(arrays), runtime=emulated_cuda(report=report))
    return max(counts["longest"] for counts in json.loads(report.read_text())["kernels"].values())


def assert_does_not_grow(folder, make):
    """`make` gives a program and its inputs for a size. Searches grow with its logarithm."""
    small, large = (longest_warp(folder, *make(size)) for size in (8000, 32_000))
    assert 0 < large < 1.5 * small


@pytest.mark.parametrize("name", [x if x in QUICK else long(x) for x in TYPICAL])
def test_no_thread_works_in_proportion_to_the_input(tmp_path, rng, name):
    def make(size):
        arrays = rng.normal(size=size).astype(np.float32), rng.integers(50, size=size, dtype="i4")
        return export(TYPICAL[name], *arrays), arrays

    assert_does_not_grow(tmp_path, make)


def test_the_audit_finds_a_thread_that_does(tmp_path, rng):
    def make(size):
        x = whole(rng, 1, size)
        return export(DEPEND_ON_GROUPING["mean of two"], x), [x]

    with pytest.raises(AssertionError, match="assert"):
        assert_does_not_grow(tmp_path, make)


def boxes(rng, size):
    corners = rng.random((1, size, 2), np.float32)
    scores = rng.random((1, 1, size), np.float32)
    limits = np.int64([3]), np.float32([0.5]), np.float32([0.1])
    return [np.concatenate([corners, corners + 0.1], 2), scores, *limits]


ONNX_NODES = {
    "NonMaxSuppression": boxes,
    "NonZero": lambda rng, size: [whole(rng, size, bound=1)],
    "Unique": lambda rng, size: [whole(rng, size, bound=999)],
    "ArgMax": lambda rng, size: [whole(rng, size)],
    "LogCumSumExp": lambda rng, size: [whole(rng, size)],
}


@pytest.mark.long
@pytest.mark.parametrize("op", ONNX_NODES)
def test_nor_does_one_in_onnx(tmp_path, rng, op):
    def make(size):
        arrays = ONNX_NODES[op](rng, size)
        is_float = op in ("Unique", "LogCumSumExp")
        result = onnx.TensorProto.FLOAT if is_float else onnx.TensorProto.INT64
        return single_node(op, arrays, [result]).SerializeToString(), arrays

    program, arrays = make(3000)
    compare(tmp_path, program, [arrays], [arrays[:1]], tolerance=1e-6)
    assert_does_not_grow(tmp_path, make)
