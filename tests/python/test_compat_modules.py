"""Modules that earlier builds wrote still load and run. docs/development.md has the rules."""

import json
import re
import struct
import subprocess

import numpy as np
import pytest

import tegula as package
from harness import HOST_LIBRARY, ROOT, TEGULA, Module, assert_matches, tegula
from machines import CUDA, VULKAN, emulated_arm, emulated_x86
from processes import MPIEXEC

COMPAT = ROOT / "tests/compat"
MODULES = sorted(COMPAT.glob("v*/*/*.tgm"))


def runtime_for(target):
    if target.startswith("aarch64"):
        return emulated_arm("max")
    if target.startswith("cuda"):
        return CUDA.runtime
    return {"x86-64-v3": emulated_x86("max"), "vulkan": VULKAN.runtime}.get(target)


def check_call(path, folder, runtime, flags=()):
    with np.load(path.with_name("call.npz")) as call:
        inputs = [call[name] for name in call if name.startswith("input")]
        expected = [call[name] for name in call if name.startswith("result")]
    flags = [*flags, *(f"--parameters={file}" for file in path.parent.glob("*.safetensors"))]
    if path.parent.name == "host_calls":
        flags.append(f"--host-library={HOST_LIBRARY}")
    if path.parent.name in ("processes", "shards"):
        runtime = (*MPIEXEC, "-n", 2, *(runtime or [TEGULA]))

    link = folder / path.name
    link.unlink(missing_ok=True)
    link.symlink_to(path)
    assert_matches(Module(link, runtime).run(inputs, expected, flags), expected)


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(COMPAT)))
def test_module_gives_its_results(tmp_path, path):
    # qemu has no AVX-512 to stand in with.
    if path.stem == "x86-64-v4" and "avx512vl" not in subprocess.check_output("lscpu", text=True):
        assert "avx512" in tegula("run", path, exit_code=3).stderr
    else:
        check_call(path, tmp_path, runtime_for(path.stem))


def test_each_variant_of_one_module_runs(tmp_path):
    path = COMPAT / "v1/variants/all.tgm"
    check_call(path, tmp_path, emulated_arm("cortex-a53"))
    check_call(path, tmp_path, emulated_x86("qemu64"), ["--device=cpu"])
    check_call(path, tmp_path, CUDA.runtime, ["--device=cuda"])
    check_call(path, tmp_path, VULKAN.runtime, ["--device=vulkan"])


def test_state_lasts_from_call_to_call():
    module = package.load(COMPAT / "v1/state/x86-64-v2.tgm")
    module([1, 1, 1])
    module([10, 20, 30])
    assert module["read"]().tolist() == [12, 23, 34]


def test_random_counters_and_a_models_donation_keep_their_meaning():
    module, x = package.load(COMPAT / "v1/random_draws/x86-64-v2.tgm"), np.ones(3, np.float32)
    assert module["draw"]().tolist() != module.clone()["draw"]().tolist()
    assert (module(x).tolist(), x.tolist()) == ([-1] * 3, [1] * 3)


def test_package_reads_its_metadata():
    module = package.load(COMPAT / "v1/package.tgm")
    result = module({"a": [[1, 2, 3]], "b": [[[4, 5, 6]]]}, scale=2, mode="plain")
    assert result["sum"].tolist() == [[5, 7, 9]]
    assert [x.tolist() for x in result["rest"]] == [[[2, 4, 6]]]
    assert module["main"].arguments[0].shape == ("rows", 3)


@pytest.mark.parametrize(
    ("table", "used_pattern"),
    [("bytecode.cpp", r"(\w+)(?: (?!%)|$)"), ("vmvx.h", r"(\w+)(?:\.\w+| %| \^|$)")],
)
def test_modules_use_every_opcode(table, used_pattern):
    opcodes = set(re.findall(r'{[\w:]+, "(\w+)", ', (ROOT / "format" / table).read_text()))
    assert len(opcodes) > 40

    used = set()
    for path in COMPAT.glob("v*/*/vmvx.tgm"):
        listing = tegula("inspect", path, "--disassemble").stdout
        used |= set(re.findall(rf"^ +\d+  {used_pattern}", listing, re.MULTILINE))
    assert opcodes - used == set()


def test_modules_state_their_folders_version():
    assert MODULES
    for path in MODULES:
        described = json.loads(tegula("inspect", path, "--json").stdout)
        assert f"v{described['format_version']}" == path.parents[1].name


def test_newer_format_is_refused_as_such(tmp_path):
    data = bytearray(MODULES[0].read_bytes())
    struct.pack_into("<I", data, 8, 1000)
    (tmp_path / "newer.tgm").write_bytes(data)
    message = tegula("run", tmp_path / "newer.tgm", exit_code=2).stderr
    assert "newer format version 1000, and this release of Tegula reads only up to" in message
