"""`cmake --install`, and the C example built against what it installs."""

import os
import shlex
import subprocess

import jax
import jax.numpy as jnp
import pytest

from harness import ROOT, export

EXAMPLE = ROOT / "examples/c"


def run(*command, **environment):
    ended = subprocess.run(
        list(map(str, command)), env=os.environ | environment, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installed tree that has then been moved."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", ROOT / "build", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def module(prefix):
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 2"), jnp.float32)
    model = prefix.parent / "model"
    model.write_bytes(export(lambda x: (x.sum(1), -x[0]), rows, route="artifact"))
    run(prefix / "bin/tegula", "compile", model, "-o", model.with_suffix(".tgm"))
    return model.with_suffix(".tgm")


def check_example(program, module, is_static):
    assert run(program, module, 1, 2, 3, 4, 5, 6.5) == "3 7 11.5\n-1 -2\n"
    libraries = run("ldd", program)
    assert ("libtegula" in libraries) != is_static
    assert "LLVM" not in libraries


def test_cmake_finds_both_libraries(prefix, module, tmp_path):
    run("cmake", "-S", EXAMPLE, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    check_example(tmp_path / "embed", module, is_static=False)
    check_example(tmp_path / "embed-static", module, is_static=True)


@pytest.mark.parametrize("is_static", [False, True])
def test_pkg_config_finds_both_libraries(prefix, module, tmp_path, is_static):
    (folder,) = prefix.glob("**/pkgconfig")
    query = ["pkg-config", "--cflags", "--libs", "tegula", *["--static"] * is_static]
    flags = shlex.split(run(*query, PKG_CONFIG_PATH=str(folder)))
    if is_static:
        flags[flags.index("-ltegula")] = "-l:libtegula.a"

    strictly = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    rpath = f"-Wl,-rpath,{folder.parent}"
    run("cc", *strictly, EXAMPLE / "embed.c", *flags, rpath, "-o", tmp_path / "embed")
    check_example(tmp_path / "embed", module, is_static)
