"""The rules of CUDA's and Vulkan's drivers: rejected kernels, replay, threads, forks and DLPack."""

import copy
import json
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gpu_code
from harness import ROOT, assert_matches, export, flatten, tegula
from machines import CUDA, GPUS, VULKAN, emulated_cuda, shimmed_vulkan

X = np.arange(40 * 8, dtype=np.float32).reshape(40, 8)
ROWS = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 8"), X.dtype)


def runtime_of(machine, **settings):
    if machine is CUDA:
        return emulated_cuda(**settings)
    return (ROOT / "tests/validated", *shimmed_vulkan(**settings))


def run(module, runtime, *flags, inputs=(X, X), command="run", **options):
    words = [command, module.path, *module.input_flags(inputs), *flags]
    return tegula(*words, runtime=runtime, **options)


def check(name, module, runtime, *words):
    """One of gpu_driver_checks.py."""
    script = ROOT / "tests/python/gpu_driver_checks.py"
    return tegula(script, name, module.path, *words, runtime=[*runtime[:-1], sys.executable])


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    """For each GPU, alone and with code for the CPU too."""
    program = export(
        lambda state, x: (state + 2 * x, -x.sum(1)), ROWS, ROWS, route="exported", donate=(0,)
    )
    return {
        (machine, more): machine.compile(tmp_path_factory.mktemp("module"), program, more)
        for machine in GPUS
        for more in ((), ("--target=host",))
    }


@pytest.fixture
def alone(modules):
    return {machine: modules[machine, ()] for machine in GPUS}


@pytest.fixture
def with_cpu(modules):
    return {machine: modules[machine, ("--target=host",)] for machine in GPUS}


@pytest.mark.parametrize("machine", GPUS, ids=str)
def test_a_rejected_kernel_is_an_error_with_the_drivers_log(tmp_path, with_cpu, machine):
    rejecting, log = {
        CUDA: (
            emulated_cuda(reject="_"),
            r"CUDA_ERROR_INVALID_PTX\s+emulated ptxas: \w+ is reject",
        ),
        VULKAN: (shimmed_vulkan(reject="too_many_registers"), r".*\s+too_many_registers"),
    }[machine]
    message = run(with_cpu[machine], rejecting, exit_code=4).stderr
    assert re.search(rf"(cuda|vulkan):0 rejects kernel \w+: {log}", message)
    run(with_cpu[machine], rejecting, "--device=cpu")

    (tmp_path / "model.mlir").write_bytes(export(jnp.negative, X))
    words = ["verify", tmp_path / "model.mlir", f"--target={machine}", f"--reproducer={tmp_path}/r"]
    assert "rejects kernel" in tegula(*words, runtime=rejecting, exit_code=4).stderr


@pytest.mark.parametrize(
    ("settings", "need"),
    [
        ({"devices": 0}, "needs a GPU of NVIDIA's"),
        ({"capability": 75}, "needs sm_80"),
        ({"version": 10020}, "needs a newer driver of NVIDIA's than this one for CUDA 10.2"),
    ],
)
def test_what_a_machine_lacks_passes_on_to_the_next_target(alone, with_cpu, settings, need):
    lacking = emulated_cuda(**settings)
    assert need in run(alone[CUDA], lacking, exit_code=3).stderr
    statistics = run(with_cpu[CUDA], lacking, "--print-statistics").stderr
    assert "variant: host" in statistics
    assert f"passed over: target cuda:sm_80 {need}" in statistics


def step(cache, position, past):
    row = past.max(0, keepdims=True) + position
    doubled = jnp.concatenate([2 * past, jnp.ones_like(past)])
    return (
        jax.lax.dynamic_update_slice(cache, row, (position, 0)),
        doubled,
        jnp.int32(past.shape[0]),
    )


@pytest.mark.parametrize("machine", GPUS, ids=str)
def test_one_recording_serves_every_position_and_length(tmp_path, machine):
    cache = np.zeros((64, 8), np.float32)
    program = export(step, cache, np.int32(0), ROWS, route="exported", donate=(0,))
    module, report = machine.compile(tmp_path, program), tmp_path / "report.json"

    def counts_after(steps):
        check("decode", module, runtime_of(machine, report=report), str(steps))
        return json.loads(report.read_text())

    few, many = counts_after(16), counts_after(36)
    if machine is VULKAN:
        assert many["submissions"] - few["submissions"] == 20
        # The second is made when a count of tiles first changes.
        assert many["recordings"] == few["recordings"] <= 2
        return
    assert (many["graph_instantiations"], many["captures"]) == (1, 0)
    assert many["graph_launches"] - few["graph_launches"] == 20
    assert many["launches"] == few["launches"]
    # Nodes that have not changed are left alone.
    assert 0 < many["graph_updates"] < many["launches"] * (many["graph_launches"] - 1)
    assert many["allocations"] - few["allocations"] < 10


def chain(x):
    for _ in range(12):
        x = jnp.tanh(x @ x.T @ x / 999)
    return x


def test_long_work_goes_in_pieces_between_which_the_gpu_does_not_wait(tmp_path):
    x = X / 300
    module, report = CUDA.compile(tmp_path, export(chain, x)), tmp_path / "report.json"

    def counts(*flags, command="run", **settings):
        run(module, emulated_cuda(report=report, **settings), *flags, inputs=[x], command=command)
        return json.loads(report.read_text())

    whole, cut = counts(), counts(kilohertz=10, multiprocessors=1)
    assert whole["event_waits"] == 0
    assert cut["event_waits"] >= 3
    assert cut["waits"] == whole["waits"]
    module.runtime = emulated_cuda(kilohertz=10, multiprocessors=1)
    assert_matches(module.run([x], [x]), flatten(chain(x)))

    replayed = counts("--seconds=0.2", command="bench", kilohertz=10, multiprocessors=1)
    assert replayed["graph_launches"] > replayed["graph_instantiations"] > 0


@pytest.mark.long
def test_a_long_launch_is_split_for_a_watchdog(tmp_path):
    """For lavapipe, a second is 10^10 operations or 10^9 bytes."""
    x, report = np.arange(5120, dtype=np.float32), tmp_path / "report.json"
    module = VULKAN.compile(tmp_path, export(lambda x: x[:, None] + x, x))
    module.runtime = runtime_of(VULKAN, report=report)
    expected = x[:, None] + x
    np.testing.assert_array_equal(module.run([x], [expected])[0], expected)
    counts = json.loads(report.read_text())
    assert counts["submissions"] >= 2
    assert counts["dispatches"] == 3


def test_more_tiles_than_one_dispatch_takes(tmp_path, alone):
    x, report = np.tile(X, (100, 1)), tmp_path / "report.json"
    module, dispatches = copy.copy(alone[VULKAN]), []
    for settings in ({}, {"most_tiles": 3}):
        module.runtime = runtime_of(VULKAN, report=report, **settings)
        assert_matches(module.run([x, x], [x, x[:, 0]]), [3 * x, -x.sum(1)])
        dispatches.append(json.loads(report.read_text())["dispatches"])
    assert dispatches[1] > dispatches[0] + 2


@pytest.mark.long
@pytest.mark.parametrize("machine", GPUS, ids=str)
def test_a_loop_of_many_pieces_reuses_their_recordings(tmp_path, machine):
    """Each piece has other counters than the one that ran before it in its slot."""

    def count(x):
        def add(number, total):
            return jax.lax.dynamic_update_slice(total, total[:1] + 1, (number % 7 + 1,))[::-1]

        return jax.lax.fori_loop(0, 40_000, add, x)

    x, report = np.arange(8, dtype=np.int32), tmp_path / "report.json"
    module = machine.compile(tmp_path, export(count, x))
    module.runtime = (
        emulated_cuda(report=report) if machine is CUDA else shimmed_vulkan(report=report)
    )
    assert_matches(module.run([x], [x]), flatten(count(x)))
    counts = json.loads(report.read_text())
    if machine is CUDA:
        assert counts["graph_launches"] > 2 * counts["graph_instantiations"] > 0
    else:
        assert counts["submissions"] > counts["recordings"]


def test_a_lost_device_is_opened_again(tmp_path, alone):
    report = tmp_path / "report.json"
    check("lost", alone[VULKAN], runtime_of(VULKAN, lose_after=1, report=report))
    assert json.loads(report.read_text())["devices"] == 2


def test_vulkan_kernels_ask_to_round_to_the_nearest_where_they_can(tmp_path):
    x, report = X.astype(np.float64) / 7, tmp_path / "report.json"
    with jax.enable_x64():
        module = VULKAN.compile(tmp_path, export(lambda x: (x * x).astype(np.float32), x))
    for settings, modes in (({}, 2), ({"no_nearest": 1}, 0)):
        module.runtime = runtime_of(VULKAN, report=report, **settings)
        expected = (x * x).astype(np.float32)
        np.testing.assert_array_equal(module.run([x], [expected])[0], expected)
        assert json.loads(report.read_text())["nearest_modes"] == modes


def test_the_emulator_puts_work_off_and_keeps_only_a_graphs_own_order(alone):
    check("careless_host", alone[CUDA], emulated_cuda())


def test_other_threads_may_use_the_context(alone):
    check("neighbours", alone[CUDA], emulated_cuda())


@pytest.mark.parametrize("machine", GPUS, ids=str)
def test_a_forked_child_gets_an_error(with_cpu, machine):
    kind = machine.target.partition(":")[0]
    # The emulator would complain of any call from the child.
    assert "emulated" not in check("forks", with_cpu[machine], machine.runtime, kind).stderr


def test_a_fork_after_another_library_has_started_cuda(alone):
    check("fork_after_another_library", alone[CUDA], emulated_cuda())


@pytest.mark.parametrize("machine", GPUS, ids=str)
def test_verify_does_not_fork_after_packing_parameters_on_the_gpu(tmp_path, machine):
    def project(x, weights):
        return x @ jnp.tanh(weights.T)

    np.savez(tmp_path / "weights.npz", weights=X / 300)
    program = export(project, X, X, route="exported")
    (tmp_path / "model.mlir").write_bytes(program)
    flags = [f"--target={machine}", f"--parameters={tmp_path}/weights.npz", "--external-parameters"]
    done = tegula("verify", tmp_path / "model.mlir", *flags, runtime=machine.runtime)
    assert "no fault in" in done.stdout

    # Loading that module does need the GPU, for more than the call's one launch.
    if machine is CUDA:
        module, report = CUDA.compile(tmp_path, program, flags[1:]), tmp_path / "report.json"
        run(module, emulated_cuda(report=report), flags[1], inputs=[X])
        assert json.loads(report.read_text())["launches"] > 1
        assert "in 1 launch" in done.stdout


@pytest.mark.parametrize("machine", GPUS, ids=str)
def test_dlpack_exports(alone, machine):
    check("exports", alone[machine], machine.runtime)


def test_dlpack_imports(alone):
    check("imports", alone[CUDA], emulated_cuda(devices=2))


def test_ptxas_takes_the_runtimes_own_kernel():
    source = (ROOT / "runtime/device/cuda/transfer_kernel.cpp").read_text()
    assert not gpu_code.complaint_about_ptx(re.search(r'R"\((.*)\)"', source, re.DOTALL)[1])
