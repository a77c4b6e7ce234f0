"""Starts several processes of a command on this machine, with MPI's own launcher.

    process = processes.run(2, TEGULA, "run", module, "--input", "@x.npy")
    process = processes.run_python(4, "import tegula; ...", tmp_path)

The environment variable TEGULA_MPIEXEC has the words of another launcher to test.
"""

import contextlib
import os
import shlex
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

MPIEXEC = shlex.split(os.environ.get("TEGULA_MPIEXEC", "mpiexec"))


def for_mpi4py():
    """The environment in which its wheel finds Debian's MPICH, whose library has another name."""
    folder = Path(__file__).resolve().parents[2] / "build/mpi4py"
    folder.mkdir(exist_ok=True)
    library = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/libmpich.so.12"
    with contextlib.suppress(FileExistsError):
        (folder / "libmpi.so.12").symlink_to(library)
    paths = [os.environ.get("LD_LIBRARY_PATH"), str(folder)]
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, paths))}


def finish(command, *, exit_code=0, timeout=120, env=None, cwd=None):
    """Runs a launcher's whole command, checks its exit code unless that is None, and returns the
    finished process. `env` adds to the environment."""
    command = [str(word) for word in command]
    launcher = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        cwd=cwd,
    )
    try:
        stdout, stderr = launcher.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        launcher.terminate()  # Unlike a kill, this lets it end its processes.
        stdout, stderr = launcher.communicate(timeout=30)
        raise AssertionError(f"still running after {timeout} s:\n{stdout}{stderr}") from None
    assert exit_code in (None, launcher.returncode), (
        f"exit code {launcher.returncode}, expected {exit_code}:\n{stdout}{stderr}"
    )
    return subprocess.CompletedProcess(command, launcher.returncode, stdout, stderr)


def run(count, *command, launcher=MPIEXEC, **options):
    """The same command in each process. The options are those of `finish`."""
    return finish([*launcher, "-n", count, *command], **options)


def run_each(*commands, launcher=MPIEXEC, **options):
    """One process for each command, which is a list of words."""
    words = [word for command in commands for word in [":", "-n", 1, *command]]
    return finish([*launcher, *words[1:]], **options)


def run_python(count, script, *arguments, env=None, **options):
    """`script` is a Path, or source text. It can import this folder's modules, and mpi4py."""
    program = [script] if isinstance(script, Path) else ["-c", textwrap.dedent(script)]
    paths = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
    env = {"PYTHONPATH": os.pathsep.join(filter(None, paths))} | for_mpi4py() | (env or {})
    return run(count, sys.executable, *program, *arguments, env=env, **options)
