"""Exchanges on MPI, and every way in which one of the processes can fail.

process_checks.py has what the processes do.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import process_checks
import processes
from harness import ROOT, TEGULA, input_flag, tegula
from machines import emulated_arm, emulated_x86

CHECKS = Path(process_checks.__file__)
RECOVERIES = ["bad_inputs", "rollback", "stopping", "destroyed_session"]
# MPICH then treats the processes as if each had a machine of its own.
OVER_TCP = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo", "MPIR_CVAR_NOLOCAL": 1}
OTHER_MPIS = ROOT / "build/other-mpis"
OPEN_MPI = [OTHER_MPIS / "openmpi/bin/mpiexec", "--allow-run-as-root", "--oversubscribe"]

needs_other_mpis = pytest.mark.skipif(
    not all((OTHER_MPIS / name / "installed").exists() for name in ("openmpi", "mpich")),
    reason="`make other-mpis` has not installed them",
)


@pytest.fixture(scope="module")
def module_for(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")

    def compile_once(count, name=None, targets=("host",), change=str):
        path = folder / f"{name or count}.tgm"
        if not path.exists():
            source = path.with_suffix(".mlir")
            source.write_text(change(process_checks.program(count)))
            tegula("compile", source, "-o", path, *(f"--target={each}" for each in targets))
        return path

    return compile_once


def command(module, *checks):
    return [sys.executable, CHECKS, module, *checks]


def check(count, module, *checks, **options):
    process = processes.run(count, *command(module, *checks), **options)
    assert process.stdout.count("passed") == count
    assert not process.stderr
    return process


@pytest.mark.parametrize("count", [2, 3, 4])
def test_each_kind_of_exchange(module_for, count):
    assert check(count, module_for(count), "exchanges", "seeds").stdout == "passed\n" * count


@pytest.mark.parametrize(("count", "env"), [(2, {}), (3, OVER_TCP)], ids=["memory", "tcp"])
def test_call_fails_in_all_and_the_next_works(module_for, count, env):
    check(count, module_for(count), *RECOVERIES, env=env)


def test_processes_that_take_different_paths_do_not_hang(module_for):
    check(4, module_for(4), "other_paths")


@pytest.mark.long
def test_processes_that_call_different_modules_do_not_hang(module_for):
    process = processes.run(2, *command(module_for(2), "other_session"), exit_code=None)
    assert process.returncode != 0
    assert "which waits in another session or module" in process.stderr


def test_bytes_move_while_the_sender_is_busy(module_for):
    check(2, module_for(2), "progress", env=OVER_TCP)


def test_threads_forks_and_many_sessions(module_for):
    check(2, module_for(2), "threads", "fork", "many_sessions")


@pytest.mark.long
def test_cancelled_call_gives_up_on_an_absent_process(module_for):
    check(2, module_for(2), "unanswered")


@pytest.mark.long
def test_piece_of_more_than_2_gib(module_for):
    check(2, module_for(2), "huge_piece", timeout=600)


def test_processes_share_their_machines_cores(module_for):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    launcher = ["taskset", "--cpu-list", ",".join(map(str, cpus)), *processes.MPIEXEC]
    check(2, module_for(2), "threads_by_default:1", launcher=launcher)


@pytest.mark.parametrize(
    ("count", "checks"),
    [
        (4, ["callers_communicator"]),
        (2, ["funneled", "bad_inputs"]),
        (2, ["serialized", "threads"]),
    ],
    ids=["communicator", "funneled", "serialized"],
)
def test_mpi_that_the_caller_has_started(module_for, count, checks):
    check(count, module_for(2), *checks, env=processes.for_mpi4py())


def test_other_module_is_refused_unless_it_fits_and_is_allowed(module_for):
    module_for(2, "vmvx", ["vmvx"])
    module_for(2, "regrouped", change=lambda text: text.replace("[[1, 0]]", "[[0, 1]]"))
    check(2, module_for(2), "other_modules")


def test_all_take_the_best_variant_that_all_can_run(tmp_path):
    case, module = ROOT / "tests/compat/v2/processes", tmp_path / "both.tgm"
    tegula("compile", case / "program.mlir", "--target=x86-64-v2", "--target=vmvx", "-o", module)
    with np.load(case / "call.npz") as call:
        flags = [input_flag(call["input_0"], tmp_path / "x"), f"--output=@{tmp_path}/y.npy"]
        words = ["run", module, *flags, *["--output="] * 3, "--print-statistics"]
        process = processes.run_each([TEGULA, *words], [*emulated_x86("qemu64"), *words])
        assert np.array_equal(np.load(tmp_path / "y.npy"), call["result_0"])
    assert "rank 1 cannot run target x86-64-v2" in process.stderr


# Starting


def test_other_number_of_processes_is_bad_input(module_for):
    alone = processes.finish(command(module_for(2), "exchanges"), exit_code=2)
    assert "for 2 processes, but there is 1; start the command with `mpiexec -n 2`" in alone.stderr
    three = processes.run(3, *command(module_for(2), "exchanges"), exit_code=2)
    assert "there are 3; start the command with `mpiexec -n 2`" in three.stderr


@pytest.mark.parametrize("library", ["libmpi.so.0", "libm.so.6"])
def test_missing_library_says_what_to_install(module_for, library):
    env = {"TEGULA_MPI_LIBRARY": library}
    process = processes.run(2, *command(module_for(2), "exchanges"), env=env, exit_code=3)
    assert "apt install mpich" in process.stderr


def test_static_runtime_says_that_it_cannot_load_mpi(module_for):
    module = module_for(2, "arm", ["aarch64"])
    process = processes.run(2, *emulated_arm("max"), "run", module, "--function=draw", exit_code=3)
    assert "statically linked" in process.stderr


def test_module_of_one_process_loads_no_mpi():
    module = ROOT / "tests/compat/v1/state/vmvx.tgm"
    traced = ["env", "LD_DEBUG=files", TEGULA, "run", module, "--function=read"]
    loaded = processes.run(2, *traced).stderr
    assert "libc.so" in loaded
    assert "libmpi" not in loaded


def test_process_that_lacks_the_module_ends_the_others(module_for):
    commands = command(module_for(2), "exchanges"), command("absent.tgm", "exchanges")
    process = processes.run_each(*commands, exit_code=2)
    assert "cannot read absent.tgm" in process.stderr
    assert "has ended without" not in process.stderr, "on another machine, nobody would see that"


def test_process_that_never_starts_mpi_ends_the_others(module_for):
    waiting = command(module_for(2), "exchanges")
    process = processes.run_each(waiting, ["true"], exit_code=2)
    assert "rank 1 has ended without loading the module" in process.stderr

    env = {"TEGULA_MPI_START_SECONDS": 1}
    process = processes.run_each(waiting, ["sleep", 100], env=env, exit_code=3, timeout=60)
    assert "rank 0 has waited 1 second for the others" in process.stderr


# Ending


@pytest.mark.parametrize(
    ("how", "exit_code", "message"),
    [
        ("kill:inside", signal.SIGKILL, "has died"),
        ("crash:inside", None, "has died"),
        ("vanish:inside", 9, "has died"),
        ("return:before", 3, "rank 1: it has exited"),
        ("fail:before", None, "rank 1: it has exited with code 7"),
        pytest.param("fail:asleep", 7, "rank 1: it has exited with code 7", marks=pytest.mark.long),
    ],
)
def test_process_that_ends_takes_the_others_along(module_for, how, exit_code, message):
    ended = processes.run(
        3, *command(module_for(3), f"end_rank_1:{how}"), exit_code=exit_code, timeout=60
    )
    assert ended.returncode != 0
    assert message in ended.stderr
    assert "rank 1" in ended.stderr
    assert "rank 0" not in ended.stderr
    assert "rank 2" not in ended.stderr


def test_ctrl_c_ends_all(module_for, tmp_path):
    module = shutil.copy(module_for(2), tmp_path)
    words = [*processes.MPIEXEC, "-n", "2", *command(module, "for_ever")]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as launcher:
        try:
            while len(list(tmp_path.glob("running-*"))) < 2:
                with pytest.raises(subprocess.TimeoutExpired):
                    launcher.wait(0.05)
            launcher.send_signal(signal.SIGINT)
            assert b"tegula: error: rank " in launcher.communicate(timeout=60)[1]
        finally:
            launcher.terminate()


# Other libraries


@needs_other_mpis
@pytest.mark.parametrize(
    ("launcher", "library", "is_named"),
    [
        (OPEN_MPI, "openmpi/lib/libmpi.so.40", False),
        ([OTHER_MPIS / "mpich/bin/mpiexec"], "mpich/lib/libmpi.so.12", False),
        ([OTHER_MPIS / "mpich/bin/mpiexec"], "mpich/lib/libmpi_abi.so.1", True),
    ],
    ids=["open-mpi", "mpich", "standard"],
)
def test_each_binary_interface(module_for, launcher, library, is_named):
    env = {"TEGULA_MPI_LIBRARY": OTHER_MPIS / library} if is_named else {}
    checks = [f"uses:{library}", "exchanges", "threads", *RECOVERIES]
    process = processes.run(2, *command(module_for(2), *checks), launcher=launcher, env=env)
    assert process.stdout.count("passed") == 2


@needs_other_mpis
def test_library_of_another_launcher_is_an_error(module_for):
    env = {"TEGULA_MPI_LIBRARY": "libmpich.so.12"}
    words = command(module_for(2), "exchanges")
    process = processes.run(2, *words, launcher=OPEN_MPI, env=env, exit_code=3)
    assert "sees 1 process of the 2 that were started" in process.stderr


# Two machines


def ip(*words):
    return subprocess.check_output(["ip", *words], text=True, stderr=subprocess.STDOUT)


class Network:
    """Two network namespaces with a cable between them, and nothing else."""

    # From the block that is reserved for tests of networks.
    ADDRESSES = ("198.18.0.1", "198.18.0.2")

    def __init__(self, folder):
        self.names = [f"tegula-{os.getpid()}-{address}" for address in self.ADDRESSES]
        # It stands in for ssh, with which the launcher starts its agent on another machine.
        self.remote_shell = folder / "remote-shell"
        self.remote_shell.write_text(
            f'#!/bin/sh\nhost=$1; shift\nexec ip netns exec tegula-{os.getpid()}-$host sh -c "$*"\n'
        )
        self.remote_shell.chmod(0o755)

    def connect(self):
        first, second = self.names
        ip("-n", first, "link", "add", "cable", "type", "veth", "peer", "cable", "netns", second)
        for name, address in zip(self.names, self.ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            ip("-n", name, "link", "set", "cable", "up")
            ip("-n", name, "link", "set", "lo", "up")
        while not all("state UP" in ip("-n", name, "link", "show", "cable") for name in self.names):
            time.sleep(0.05)

    def run(self, *words, **options):
        launcher = ["ip", "netns", "exec", self.names[0], "mpiexec", "-iface", "cable"]
        launcher += ["-launcher", "rsh", "-launcher-exec", self.remote_shell]
        launcher += ["-hosts", ",".join(self.ADDRESSES)]
        # UCX would see that the two have one kernel, and share memory.
        env = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "cable"}
        return processes.run(2, *words, launcher=launcher, env=env, **options)

    def bytes_each_way(self):
        (link,) = json.loads(ip("-n", self.names[0], "-json", "-stats", "link", "show", "cable"))
        return [link["stats64"][way]["bytes"] for way in ("rx", "tx")]


@pytest.fixture
def network(tmp_path):
    network, made = Network(tmp_path), []
    try:
        try:
            for name in network.names:
                ip("netns", "add", name)
                made.append(name)
            network.connect()
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces: {error.output}")
        yield network
    finally:
        for name in made:
            ip("netns", "delete", name)


def test_across_two_network_namespaces(module_for, network):
    assert network.run(*command(module_for(2), "exchanges")).stdout.count("passed") == 2
    assert min(network.bytes_each_way()) > 4 * process_checks.LARGE

    killed = network.run(*command(module_for(2), "end_rank_1:kill:inside"), exit_code=None)
    assert killed.returncode != 0
    assert "rank 1" in killed.stderr
    assert not ip("netns", "pids", network.names[0])
