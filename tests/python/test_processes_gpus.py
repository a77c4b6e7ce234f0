"""Exchanges of a GPU's memory: on the emulated CUDA driver with and without the emulated NCCL, and
on Vulkan. process_gpu_checks.py has what each process does."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import processes
from exchange_programs import every_kind
from harness import ROOT, TEGULA, tegula
from machines import CUDA_EMULATOR

CHECKS = Path(__file__).with_name("process_gpu_checks.py")
LIBRARIES = f"{CUDA_EMULATOR}:{ROOT}/build/nccl-emulator"
CPU = ["--target", "vmvx"]


@pytest.fixture(scope="module")
def module_for(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")

    def compiled(count, device):
        path = folder / f"{device}{count}.tgm"
        if not path.exists():
            (folder / "program.mlir").write_text(every_kind(count))
            target = "vulkan" if device == "vulkan" else "cuda:sm_80"
            tegula("compile", folder / "program.mlir", "-o", path, "--target", target, *CPU)
        return path

    return compiled


@pytest.fixture
def reports_of(module_for, tmp_path):
    def run(checks, *, count=2, device="cuda", gpus=2, **env):
        shutil.copy(module_for(count, device.split(":")[0]), tmp_path / "module.tgm")
        env |= {"LD_LIBRARY_PATH": LIBRARIES, "TEGULA_EMULATOR_DEVICES": gpus, "TMPDIR": tmp_path}
        prefix = [ROOT / "tests/validated"] if device == "vulkan" else []
        command = [*prefix, sys.executable, CHECKS, checks, tmp_path, device]
        process = processes.run(count, *command, env=env)
        assert "emulated CUDA driver" not in process.stderr
        return [json.loads((tmp_path / f"report{rank}.json").read_text()) for rank in range(count)]

    return run


@pytest.mark.parametrize("count", [2, pytest.param(3, marks=pytest.mark.long)])
def test_nccl_gives_the_results_of_the_cpu(reports_of, count):
    for rank, report in enumerate(reports_of("results", count=count, gpus=count)):
        assert report["device"] == f"cuda:{rank}"
        assert report["nccl_connections"] == 1
        assert report["nccl_groups"] > 43
        assert report["graph_launches"] > 0


def test_nccl_overlaps_kernels_and_spares_the_host(reports_of):
    for report in reports_of("overlap"):
        assert (report["nccl_groups"], report["nccl_bytes"]) == (3, 3 * 64)
        assert report["bytes_to_host"] == 3 * 64  # The results.
        assert report["nccl_overlapped"] >= 3 * 3  # The two sorts, and the piece that is kept.


def test_processes_that_disagree_fail_and_the_next_call_connects_again(reports_of):
    assert [report["nccl_connections"] for report in reports_of("failures")] == [4, 4]


def test_an_asynchronous_error_ends_the_others_wait_for_their_gpus(reports_of):
    assert [report["nccl_connections"] for report in reports_of("broken_link")] == [2, 2]


def test_processes_that_share_a_gpu_go_through_the_host(reports_of):
    reports = reports_of("results", count=3)
    assert [report["device"] for report in reports] == ["cuda:0", "cuda:1", "cuda:0"]
    assert not any("nccl_connections" in report for report in reports)


def test_one_process_without_nccl_sends_all_through_the_host(reports_of):
    reports = reports_of("overlap,failures", LAST_ASKS_FOR_HOST=1)
    assert not any("nccl_connections" in report for report in reports)


@pytest.mark.long
def test_a_gpu_that_is_named_is_taken_by_all(reports_of):
    assert [report["device"] for report in reports_of("overlap", device="cuda:1")] == ["cuda:1"] * 2


def test_vulkan_gives_the_results_of_the_cpu(reports_of):
    assert all(r["device"].startswith("vulkan") for r in reports_of("results", device="vulkan"))


def test_an_unknown_route_is_refused(module_for):
    command = [TEGULA, "run", module_for(2, "cuda"), "--function=main", "--input=8x4xf32=1"]
    env = {"LD_LIBRARY_PATH": LIBRARIES, "TEGULA_GPU_EXCHANGES": "pigeon"}
    process = processes.run(2, *command, env=env, exit_code=2)
    assert "TEGULA_GPU_EXCHANGES must be 'host' or empty, but is 'pigeon'" in process.stderr
