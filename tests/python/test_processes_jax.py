"""Sharded JAX programs give JAX's results on several processes. sharded_programs.py has them."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import processes
import sharded_programs
import tegula
from harness import TEGULA, assert_matches
from tegula import _splitting

# The package warns where it cannot use the partitioner.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

MESH = AbstractMesh((2,), ("i",), (AxisType.Auto,))
ROWS, COLUMNS, WHOLE = (NamedSharding(MESH, spec) for spec in (P("i"), P(None, "i"), P()))
X, W = sharded_programs.normal(4, 6), sharded_programs.normal(6, 8)

MAIN = ["data_parallel", "tensor_parallel", "pipeline", "halo_exchange"]
QUICK = ["data_parallel:2", "tensor_parallel:2", "pipeline:4", "halo_exchange:4"]
QUICK += ["tensor_parallel_by_jit:4"]
THOROUGH = [f"{name}:{count}" for name in MAIN for count in (2, 4)]
THOROUGH += ["tensor_and_data_parallel:4"]


def write_cases(folder, cases):
    subprocess.run([sys.executable, sharded_programs.__file__, folder, *cases], check=True)
    return [folder / case for case in cases]


def files_of(case, kind):
    return [case / f"{kind}{number}.npy" for number in range(len(list(case.glob(f"{kind}*.npy"))))]


def check_results(case, kind):
    pairs = list(zip(files_of(case, kind), files_of(case, "expected"), strict=True))
    assert pairs
    for got, expected in pairs:
        try:
            assert_matches([np.load(got)], [np.load(expected)], 2e-4)
        except AssertionError as error:
            raise AssertionError(f"{got}: {error}") from None


def check_with_commands(case):
    count = int(case.name.partition(":")[2])
    command = [sys.executable, "-m", "tegula"] if "by_jit" in case.name else [TEGULA]
    compiled = processes.finish([*command, "compile", case / "model", "-o", case / "module"])
    assert compiled.stderr == ""

    inputs = [f"--input=@{path}" for path in files_of(case, "argument")]
    for run in ("first", "second"):
        numbers = range(len(files_of(case, "expected")))
        outputs = [f"--output=@{case / run}{number}.npy" for number in numbers]
        processes.run(count, TEGULA, "run", case / "module", "--threads=1", *inputs, *outputs)
    check_results(case, "first")
    for first, second in zip(files_of(case, "first"), files_of(case, "second"), strict=True):
        assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(
    "cases",
    [QUICK, pytest.param([x for x in THOROUGH if x not in QUICK], marks=pytest.mark.long)],
    ids=["sample", "others"],
)
def test_commands_give_jaxs_results_twice(tmp_path, cases):
    for case in write_cases(tmp_path, cases):
        check_with_commands(case)


def check_with_package(cases, count):
    """This process has one device, and compiles from files."""
    for case in cases:
        tegula.compile(case / "model").save(case / "module")
    script = """
        import sys, numpy as np, tegula
        for case in sys.argv[1:]:
            module = tegula.load(f"{case}/module", threads=1)
            numbers = range(len(module["main"].arguments))
            results = module.whole(*(np.load(f"{case}/argument{n}.npy") for n in numbers))
            if module.rank == module.process_count - 1:
                for n, result in enumerate(results if isinstance(results, tuple) else [results]):
                    np.save(f"{case}/result{n}.npy", result)
    """
    processes.run_python(count, script, *cases, timeout=600)
    for case in cases:
        check_results(case, "result")


@pytest.mark.long
def test_what_the_partitioner_must_not_damage(tmp_path):
    names = ["partly_manual", "large_constant", "explicit_axes", "types"]
    check_with_package(write_cases(tmp_path, [f"{name}:4" for name in names]), 4)


@pytest.mark.long
@pytest.mark.parametrize("count", [2, 4])
def test_all_programs(tmp_path, count):
    cases = [f"{name}:{count}" for name in sharded_programs.PROGRAMS]
    check_with_package(write_cases(tmp_path, cases), count)


def layer(x, w):
    return {"y": jnp.tanh(x @ w), "x": x + 1}


SHARDED_LAYER = jax.jit(
    layer, in_shardings=(WHOLE, COLUMNS), out_shardings={"y": COLUMNS, "x": WHOLE}, donate_argnums=0
)


def exported(function, *arguments, platforms=("cpu",)):
    return jax.export.export(function, platforms=platforms)(*arguments)


@pytest.mark.parametrize("route", ["function", "types", "lowered", "exported", "platforms"])
def test_each_route_keeps_names_trees_and_donation(route):
    typed = [
        jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=s) for x, s in [(X, WHOLE), (W, COLUMNS)]
    ]
    model = {
        "function": lambda: (SHARDED_LAYER, X, W),
        "types": lambda: (jax.jit(layer, donate_argnums=0), *typed),
        "lowered": lambda: [SHARDED_LAYER.trace(X, W).lower(lowering_platforms=("cpu",))],
        "exported": lambda: [exported(SHARDED_LAYER, X, W)],
        "platforms": lambda: [exported(SHARDED_LAYER, X, W, platforms=["tpu", "cpu"])],
    }[route]()
    module = tegula.compile(*model)
    assert module.process_count == 2
    assert repr(module["main"]) == (
        "main(x: float32[4, 6], w: float32[6, 4] of [6, 8]) -> "
        "(result['x']: float32[4, 6], result['y']: float32[4, 4] of [4, 8])"
    )
    assert module.inspect()["functions"][0]["results"][0]["donor"] == 0


def collectives_in(text):
    return sorted(re.findall(r"stablehlo\.(all_\w+|collective_\w+|reduce_scatter)", text))


def test_a_split_product_needs_one_sum_and_keeps_its_type():
    def block(x, up, down):
        return jax.nn.relu(x @ up) @ down

    jitted = jax.jit(block, in_shardings=(WHOLE, COLUMNS, ROWS), out_shardings=WHOLE)
    arguments = [each.astype(jnp.bfloat16) for each in (X, W, W.T)]
    text = _splitting.split(exported(jitted, *arguments).mlir_module_serialized)
    assert collectives_in(text) == ["all_reduce"]
    assert "tensor<6x4xbf16>" in text
    assert "f32" not in text


def test_a_ragged_product_comes_back_from_xla():
    weights = NamedSharding(MESH, P(None, None, "i"))
    jitted = jax.jit(jax.lax.ragged_dot, in_shardings=(WHOLE, weights, WHOLE))
    arguments = X, np.stack([W, W]), np.array([1, 3], np.int32)
    module = tegula.compile(exported(jitted, *arguments, platforms=["tpu"]))
    assert module["main"].results[0].whole_shape == (4, 8)


def test_an_unreduced_result_is_its_sum():
    mesh = AbstractMesh((2,), ("i",), (AxisType.Explicit,))
    specs = P(None, "i"), P("i"), P(None, None, unreduced={"i"})
    left, right, addends = (NamedSharding(mesh, spec) for spec in specs)
    x, w = (jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=s) for a, s in [(X, left), (W, right)])
    module = tegula.compile(lambda x, w: jnp.dot(x, w, out_sharding=addends), x, w)
    assert module["main"].results[0].whole_shape == (4, 8)


def test_shard_map_alone_is_left_to_the_compiler():
    summed = sharded_programs.manual(MESH, lambda x: jax.lax.psum(x, "i"), P("i"), P())
    assert _splitting.split(exported(summed, X).mlir_module_serialized) is None


def test_a_file_for_one_device_imports_no_jax(tmp_path):
    (path := tmp_path / "model").write_bytes(exported(jax.jit(layer), X, W).serialize())
    script = "import sys, tegula; tegula.compile(sys.argv[1]); assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_dynamic_sizes_are_left_to_the_compiler():
    module = tegula.compile(SHARDED_LAYER, X, W, dynamic={"x": ("batch",)})
    assert [each.shape for each in module["main"].arguments] == [("batch", 6), (6, 4)]


@pytest.mark.parametrize("outside", [lambda x: x, jnp.cumsum], ids=["manual", "mixed"])
def test_an_abstract_mesh_that_no_argument_names(outside):
    summed = sharded_programs.manual(MESH, lambda x: jax.lax.psum(x, "i"), P("i"), P())
    module = tegula.compile(lambda x: outside(summed(x)), X)
    assert (module.process_count, module["main"].arguments[0].shape) == (2, (2, 6))


def test_an_abstract_mesh_that_cuts_nothing_needs_one_process():
    same = sharded_programs.manual(MESH, jnp.negative, P(), P())
    np.testing.assert_array_equal(tegula.compile(lambda x: same(x) * 2, X)(X), -X * 2)


def test_a_failure_of_the_partitioner_is_a_warning(monkeypatch):
    monkeypatch.setattr("tegula._jax.partitioner._XLA_FLAGS", "--xla_no_such_flag")
    with pytest.warns(UserWarning, match="cannot split this program.*xla_no_such_flag"):
        assert tegula.compile(SHARDED_LAYER, X, W).process_count == 2


def test_callbacks_and_jit():
    processes.run_python(2, Path(__file__).with_name("sharded_callbacks.py"))


@pytest.mark.long
def test_arrays_that_span_processes_and_weights_in_files(tmp_path):
    np.savez(tmp_path / "weights.npz", w=W)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    script = """
        import functools, os, sys, jax, numpy as np, pytest, tegula
        from jax._src.lib import _jax
        from jax.sharding import NamedSharding, PartitionSpec as P
        from sharded_programs import mesh_of, normal

        address, weights = sys.argv[1:]
        rank = int(os.environ.get("PMI_RANK") or os.environ["PMIX_RANK"])
        gloo = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
        _jax.make_gloo_tcp_collectives = gloo
        jax.distributed.initialize(
            address, 2, rank, local_device_ids=[0], coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )

        def spread(array, *spec):
            sharding = NamedSharding(mesh_of(i=2), P(*spec))
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

        x, w = normal(4, 6), normal(6, 8)
        given = spread(x), spread(w, None, "i")
        close = functools.partial(np.testing.assert_allclose, desired=x @ w, atol=1e-5)
        module = tegula.compile(lambda x, w: x @ w, *given, threads=1)
        close(module.whole(*given))
        with pytest.raises(tegula.InputError, match="x is a whole array"):
            module(*given)
        with pytest.raises(tegula.InputError, match="w: this process's part .* does not hold"):
            module.shard("w", spread(w, "i"))

        for is_external in (False, True):
            options = {"parameters": weights, "external_parameters": is_external, "threads": 1}
            close(tegula.compile(lambda x, w: x @ w, *given, **options).whole(x))
    """
    processes.run_python(2, script, address, tmp_path / "weights.npz")
