"""What the runtime does around the kernels on a GPU: choosing it, memory, replay, and the tools."""

import json
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import ROOT, TEGULA, assert_matches, compile_program, export, flatten, tegula
from machines import CUDA, CUDA_EMULATOR, GPUS, VULKAN, emulated_cuda

X = np.linspace(-1, 1, 40 * 48, dtype=np.float32).reshape(40, 48)
WEIGHTS = np.cos(np.arange(48 * 48, dtype=np.float32)).reshape(48, 48) / 7


def network(x, weights=WEIGHTS):
    return jax.nn.softmax(jnp.tanh(x @ weights) @ weights)


def run(module, *flags, inputs=(X,), command="run", runtime=None, **options):
    words = [command, module.path, *module.input_flags(inputs), *flags]
    return tegula(*words, runtime=runtime or module.runtime, **options)


def statistic(process, name):
    return re.search(rf"^{name}: (\S+)", process.stderr, re.MULTILINE)[1]


def report_of(module, *flags, **options):
    path = module.path.parent / "report.json"
    run(module, *flags, runtime=emulated_cuda(report=path), **options)
    return json.loads(path.read_text())


def test_the_best_device_is_taken_unless_one_is_named(tmp_path):
    targets = [f"--target={name}" for name in ("host", "vulkan", "cuda:sm_90")]
    module = compile_program(tmp_path, export(network, X), targets)

    def variant(*flags, **settings):
        process = run(module, "--print-statistics", *flags, runtime=emulated_cuda(**settings))
        return statistic(process, "variant")

    assert variant() == "cuda:sm_90"
    assert variant("--device=cpu") == "host"
    assert variant("--device=vulkan:0") == "vulkan"
    is_software = "llvmpipe" in run(module, "--print-statistics", "--device=vulkan").stderr
    assert variant(capability=80) == ("host" if is_software else "vulkan")


def test_a_device_that_cannot_be_had_is_named(tmp_path):
    module = CUDA.compile(tmp_path, export(network, X))
    old = emulated_cuda(capability=75)
    assert "needs sm_80, and cuda:0 is sm_75" in run(module, runtime=old, exit_code=3).stderr
    assert "needs cuda:3" in run(module, "--device=cuda:3", exit_code=3).stderr
    assert "no code for the device vulkan" in run(module, "--device=vulkan", exit_code=2).stderr
    for name in ("tpu", "cuda:", "cuda:-1", "cpu:1"):
        assert "expected the device" in run(module, f"--device={name}", exit_code=2).stderr

    module = VULKAN.compile(tmp_path, export(network, X))
    no_driver = ("env", f"VK_ICD_FILENAMES={tmp_path}/none.json", TEGULA)
    assert "needs a Vulkan device" in run(module, runtime=no_driver, exit_code=3).stderr


@pytest.mark.parametrize("name", ["cuda", "cuda:sm_75", "cuda:80", "vulkan+f64"])
def test_bad_targets(tmp_path, name):
    (tmp_path / "model.mlir").write_bytes(export(network, X))
    words = [tmp_path / "model.mlir", f"--target={name}", "-o", tmp_path / "model.tgm"]
    assert name.partition("+")[0] in tegula("compile", *words, exit_code=2).stderr


def test_a_module_lists_the_vulkan_features_that_it_uses(tmp_path):
    def features(function, x):
        with jax.enable_x64():
            module = VULKAN.compile(tmp_path, export(function, x))
        return json.loads(tegula("inspect", module.path, "--json").stdout)["variants"][0][
            "features"
        ]

    assert features(jnp.exp, X) == []
    assert features(jnp.exp, X.astype(np.float64)) == ["shaderFloat64"]
    # Neighbours that fill whole words are moved as those.
    assert features(jax.nn.softmax, X.astype(np.float16)) == ["subgroupShuffle"]
    assert features(jax.nn.softmax, X[:, :47].astype(np.float16)) == [
        "storageBuffer16BitAccess",
        "subgroupShuffle",
    ]


@pytest.mark.parametrize("machine", GPUS, ids=str)
def test_running_out_of_memory(tmp_path, machine):
    module = machine.compile(tmp_path, export(lambda x: jnp.full((1 << 20, 1 << 18), x), X[0, 0]))
    message = run(module, inputs=[X[0, 0]], exit_code=3).stderr
    assert re.search(
        r"out of memory on \w+:0: cannot allocate .*TiB.* in use and .* in all", message
    )


def test_a_budget_holds_on_a_device_that_has_no_more(tmp_path):
    def widen(x):
        return jax.nn.softmax(jnp.tanh(x @ jnp.tile(WEIGHTS, 16)), -1) @ jnp.tile(WEIGHTS, (16, 1))

    x, budget = np.tile(X, (10, 1)), 1 << 20
    small_gpu = emulated_cuda(memory_bytes=budget)
    whole = CUDA.compile(tmp_path, export(widen, x), ["--no-fusion"])
    assert "out of memory" in run(whole, inputs=[x], runtime=small_gpu, exit_code=3).stderr

    expected = flatten(widen(x))
    for machine in GPUS:
        flags = ["--no-fusion", f"--memory-budget={budget}"]
        module = machine.compile(tmp_path, export(widen, x), flags)
        module.runtime = small_gpu if machine is CUDA else module.runtime
        assert_matches(module.run([x], expected), expected)
        assert (
            x.nbytes
            < int(statistic(run(module, "--print-statistics", inputs=[x]), "peak"))
            <= budget
        )


def test_launches_do_not_wait_and_are_replayed_as_a_graph(tmp_path):
    module = CUDA.compile(tmp_path, export(lambda x: network(network(x))[:8], X[:8]))
    once = report_of(module, inputs=[X[:8]])
    assert once["launches"] >= 4
    # For the weights, for the argument and all launches together, and for the result.
    assert (once["waits"], once["graph_launches"], once["live_bytes"]) == (3, 0, 0)

    many = report_of(module, "--seconds=0.3", inputs=[X[:8]], command="bench")
    assert many["graph_launches"] >= 2
    assert many["launches"] <= 3 * once["launches"]
    assert many["bytes_to_device"] == once["bytes_to_device"] + X[:8].nbytes
    assert many["bytes_to_host"] == X[:8].nbytes


@pytest.mark.parametrize("rows", ["40", "n"])
def test_a_position_is_read_without_waiting_and_a_cache_is_updated_in_place(tmp_path, rows):
    def update(cache, position):
        return jax.lax.dynamic_update_slice(cache, cache[:1] + 1, (position, 0))

    inputs = [X, np.int32(5)]
    cache = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"{rows}, 48"), X.dtype)
    module = CUDA.compile(tmp_path, export(update, cache, inputs[1], route="exported", donate=(0,)))
    assert_matches(module.run(inputs, [X]), flatten(update(*inputs)))
    report = report_of(module, inputs=inputs)
    assert report["bytes_to_host"] == X.nbytes
    assert report["peak_bytes"] < 1.5 * X.nbytes


@pytest.mark.parametrize("machine", GPUS, ids=str)
def test_fills_of_every_width_and_a_loop_that_the_device_ends(tmp_path, machine):
    def fill(x):
        grown = jax.lax.while_loop(lambda y: y.sum() < 1e4, lambda y: 2 * jnp.abs(y), x)
        kinds = [(np.int8, 7), (np.int16, 40001), (np.int32, 5), (np.float64, 3), (np.int64, 9001)]
        return grown, *(jnp.full(count, 101, dtype) for dtype, count in kinds)

    with jax.enable_x64():
        expected, program = flatten(fill(X)), export(fill, X)
    assert_matches(machine.compile(tmp_path, program).run([X], expected), expected)


def test_a_loop_that_the_device_cuts_short_is_an_error(tmp_path):
    """Only lavapipe has such a limit."""
    x = np.arange(100_000, dtype=np.float32)
    module = VULKAN.compile(
        tmp_path, export(lambda x: jnp.zeros(1).at[x.astype(int) * 0].max(x), x)
    )
    words = [*module.runtime, "run", module.path, *module.input_flags([x])]
    process = subprocess.run(words, capture_output=True, text=True)
    if process.returncode == 0:
        assert "=99999" in process.stdout
    else:
        assert process.returncode == 3
        assert "loop limit" in process.stderr


@pytest.mark.parametrize("machine", GPUS, ids=str)
def test_external_parameters(tmp_path, machine):
    def affine(x, weights, bias):
        return network(x, weights) + bias

    np.savez(tmp_path / "weights.npz", weights=WEIGHTS, bias=X[0])
    flags = [f"--parameters={tmp_path}/weights.npz"]
    program = export(affine, X, WEIGHTS, X[0], route="exported")
    module = machine.compile(tmp_path, program, [*flags, "--external-parameters"])
    expected = flatten(affine(X, WEIGHTS, X[0]))
    assert_matches(module.run([X], expected, flags), expected)


@pytest.mark.parametrize("machine", GPUS, ids=str)
def test_profile_trace_and_verify(tmp_path, machine):
    module = machine.compile(tmp_path, export(network, X))
    printed = run(module, "--seconds=0.05", "--profile", "--json", command="bench").stdout
    profile = json.loads(printed)["profile"]
    assert profile["limits"] is None
    assert all(row["total_ms"] > 0 and row["gb_per_s"] > 0 for row in profile["dispatches"])
    assert len(profile["dispatches"]) == 3

    words = ["verify", tmp_path / "program.mlir", f"--target={machine}"]
    assert "3 launches" in tegula(*words, runtime=machine.runtime).stdout

    module = machine.compile(tmp_path, export(lambda x: x + x, X[0, :2]), ["--trace-dispatches"])
    assert "outputs ===\n2xf32=2 4" in run(module, "--input=2xf32=1,2", inputs=[]).stderr


@pytest.mark.parametrize(
    ("machine", "complaint"), [(CUDA, "out of bounds"), (VULKAN, "stores out of bounds")], ids=str
)
def test_a_stray_store_is_found(tmp_path, machine, complaint):
    model = tmp_path / "model.mlir"
    model.write_bytes(export(jnp.negative, X[0]))
    flags = [f"--target={machine}", "--trace-dispatches", "--compile-to=kernel"]
    kernels = tegula("compile", model, *flags).stdout.replace("constant 48 :", "constant 50 :")
    module = machine.compile(tmp_path, kernels, ["--compile-from=kernel"])
    assert complaint in run(module, inputs=[X[0]], exit_code=4).stderr


def test_a_fault_on_the_device_is_a_resource_failure(tmp_path):
    model = tmp_path / "model.mlir"
    model.write_bytes(export(jnp.negative, X[0]))
    kernels = tegula("compile", model, f"--target={CUDA}", "--compile-to=kernel").stdout
    kernels = kernels.replace("constant 48 :", "constant 64 :")
    module = CUDA.compile(tmp_path, kernels, ["--compile-from=kernel"])
    message = run(module, inputs=[X[0]], exit_code=3).stderr
    assert "cannot run kernels on cuda:0: CUDA_ERROR_LAUNCH_FAILED" in message


@pytest.mark.parametrize(
    ("written_for", "given_to"), [("host", "vulkan"), ("vulkan", "vmvx"), ("host", "cuda:sm_80")]
)
def test_kernels_for_another_device_are_refused(tmp_path, written_for, given_to):
    flags = [f"--target={written_for}", "--compile-to=kernel"]
    kernels = compile_program(tmp_path, export(network, X), flags).path
    flags = [f"--target={given_to}", "--compile-from=kernel", "-o", tmp_path / "refused.tgm"]
    assert f"target {given_to}" in tegula("compile", kernels, *flags, exit_code=2).stderr


@pytest.mark.parametrize(("backend", "device"), [("cuda", "cuda://0"), ("vulkan-spirv", "vulkan")])
def test_the_commands_of_iree(tmp_path, backend, device):
    def iree(name, *words):
        return tegula(*words, runtime=[*emulated_cuda()[:-1], TEGULA.parent / "iree" / name])

    model, module = tmp_path / "model.mlir", tmp_path / "model.vmfb"
    model.write_bytes(export(jnp.abs, X[0, :2]))
    iree("iree-compile", model, f"--iree-hal-target-backends={backend}", "-o", module)
    words = [f"--module={module}", f"--device={device}", "--function=main", "--input=2xf32=-1,2"]
    process = iree("iree-run-module", *words, "--print_statistics=true")
    assert "2xf32=1 2" in process.stdout
    assert re.search(r"DEVICE_LOCAL: +[1-9]\d*B peak", process.stderr)
    assert "BM_main" in iree("iree-benchmark-module", *words, "--benchmark_min_time=3x").stdout


def python(*words):
    """In a process of its own, because the driver is found by LD_LIBRARY_PATH."""
    return tegula(*words, runtime=["env", f"LD_LIBRARY_PATH={CUDA_EMULATOR}", sys.executable])


@pytest.mark.parametrize("machine", GPUS, ids=str)
def test_arrays_on_the_device_from_python(tmp_path, machine):
    module = machine.compile(tmp_path, export(lambda s, x: (s + x, 2 * x), X, X, donate=(0,)))
    assert python(ROOT / "tests/python/device_array_checks.py", module.path).stdout == "passed\n"


@pytest.mark.parametrize("machine", GPUS, ids=str)
def test_state_stays_on_the_device_and_threads_share_it(tmp_path, machine):
    program = """
        ml_program.global private mutable @total(dense<1.0> : tensor<3xf32>) : tensor<3xf32>
        func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
          %before = ml_program.global_load @total : tensor<3xf32>
          %after = stablehlo.add %before, %x : tensor<3xf32>
          ml_program.global_store @total = %after : tensor<3xf32>
          return %after : tensor<3xf32>
        }"""
    script = """if True:
        import concurrent.futures, sys, tegula
        module = tegula.load(sys.argv[1])
        def count(step):
            own = module.clone()
            return [own([step] * 3) for _ in range(20)][-1][0].item()
        print(*concurrent.futures.ThreadPoolExecutor(3).map(count, [1, 2, 3]))"""
    assert (
        python("-c", script, machine.compile(tmp_path, program).path).stdout == "21.0 41.0 61.0\n"
    )
