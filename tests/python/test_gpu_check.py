"""`make gpu-check` passes on what is right, and fails on each kind of fault."""

import ctypes
import json
import lzma
import re
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.gpu import bundle as bundling
from benchmarks.gpu.devices import Device, find_device
from benchmarks.gpu.judging import WrongResult, judge
from benchmarks.gpu.layout import PROBE, TARGETS, Bundle
from benchmarks.gpu.report import Report
from benchmarks.gpu.summary import HOPPER, conclude, summarize
from benchmarks.gpu.workers import Deadline, Outcome
from benchmarks.gpu.workloads import WORKLOADS
from gpu_check import CUDA, ROOT, build_bundle, check, time_as_if_real
from harness import compile_program, tegula

BOTH = [CUDA, "vulkan"]
SOME_WORKLOADS = ["gpt2-decode", "t5-large", "stream", "argmax"]
# The type of `stream`, which negates two such tensors.
T = "tensor<8x256xf32>"

# A stand-in for the conformance suite, with the same interface.
SUITE = """
import lzma, pickle
from types import SimpleNamespace
import numpy as np

def save(cases, path):
    path.write_bytes(lzma.compress(pickle.dumps(list(cases))))

def load(path):
    return pickle.loads(lzma.decompress(path.read_bytes()))

def mismatch(case, got, want):
    return None if np.array_equal(got, want.values) else "differs"

def make(name, body, x, y):
    x, y = (SimpleNamespace(element="i32", values=np.array(z, np.int32)) for z in (x, y))
    program = "func.func @main(%x: T) -> T {\\n" + body + "\\nreturn %y : T }"
    program = program.replace("T", "tensor<" + "".join(f"{n}x" for n in x.values.shape) + "i32>")
    return SimpleNamespace(name=name, program=program, inputs=[x], expected=[y], exact=True, atol=0)
"""
NEGATE = "%y = stablehlo.negate %x : T"
ENDLESS = """%y = stablehlo.while(%i = %x) : T cond {
  %go = stablehlo.compare GE, %i, %x : (T, T) -> tensor<i1>
  stablehlo.return %go : tensor<i1>
} do {
  %same = stablehlo.abs %i : T
  stablehlo.return %same : T
}"""
KNOWN = (ROOT / "tests/conformance-known.txt").read_text().split()[0]
CASES = [
    ("bad/wrong", NEGATE, [1, 2], [-1, 2]),
    ("bad/refused", "%y = no.such_op", [1], [1]),
    ("endless", ENDLESS, 1, 1),
    ("good/vector", NEGATE, [1, 2], [-1, -2]),
    ("good/scalar", NEGATE, 3, -3),
    ("good/empty", NEGATE, [], []),
    (KNOWN, NEGATE, [1], [1]),
]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, suite = tmp_path_factory.mktemp("gpu-check"), {}
    (folder / "cases.py").write_text(SUITE)
    exec(SUITE, suite)
    suite["save"]([suite["make"](*case) for case in CASES], folder / "all.jsonl.xz")
    flags = ["--targets", *BOTH, "--workloads", *SOME_WORKLOADS, f"--suite={folder}"]
    return build_bundle(folder, *flags)


@pytest.fixture
def bundle(built, tmp_path):
    """A copy to plant faults in."""
    return Bundle(shutil.copytree(built.folder, tmp_path / "bundle"))


def check_stream(bundle, target, *flags, **environment):
    """`argmax` comes after it."""
    flags = [f"--targets={target}", "--cases=^$", "--workloads", "stream", "argmax", *flags]
    return check(bundle, *flags, **environment)


def assert_only_stream_fails(checked, target, complaint):
    assert checked.exit_code == 1
    assert re.search(complaint, checked.results["checks"]["stream"][target]["detail"])
    assert checked.results["checks"]["argmax"][target]["verdict"] == "right"
    assert checked.printed.splitlines()[-1].startswith("FAILED")


def xxh3(content):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    function.restype, function.argtypes = ctypes.c_uint64, (ctypes.c_char_p, ctypes.c_size_t)
    return struct.pack("<Q", function(bytes(content), len(content)))


def edit_code(bundle, name, target, pattern, replacement):
    """Overwrites the matches in a module whose only blob is its code, and mends the checksums."""
    path, plain = bundle.module(name, "small", target), bundle.folder.parent / "plain.tgm"
    plain.write_bytes(module := lzma.decompress(path.read_bytes()))
    (variant,) = json.loads(tegula("inspect", plain, "--json").stdout)["variants"]
    metadata_bytes, _, start = struct.unpack_from("<QQQ", module, 32)
    code = module[start : start + variant["code_bytes"]]
    edited = re.sub(pattern, lambda match: match.expand(replacement).ljust(len(match[0])), code)
    assert edited != code and len(edited) == len(code) and xxh3(code) in module

    module = bytearray(module.replace(code, edited).replace(xxh3(code), xxh3(edited)))
    module[40:48] = xxh3(module[64 : 64 + metadata_bytes])
    module[56:64] = xxh3(module[:56])
    path.write_bytes(lzma.compress(module))


def replace_stream(bundle, target, body):
    """`body` makes the second result, %y, from the right one, the last call's, and their count."""
    program = f"""ml_program.global private mutable @last(dense<0.0> : {T}) : {T}
    ml_program.global private mutable @calls(dense<0.0> : {T}) : {T}
    func.func @main(%a: {T}, %b: {T}) -> ({T}, {T}) {{
      %one = stablehlo.constant dense<1.0> : {T}
      %last = ml_program.global_load @last : {T}
      %calls = ml_program.global_load @calls : {T}
      %first = stablehlo.negate %a : {T}
      %right = stablehlo.negate %b : {T}
      {body}
      %more = stablehlo.add %calls, %one : {T}
      ml_program.global_store @calls = %more : {T}
      ml_program.global_store @last = %y : {T}
      return %first, %y : {T}, {T}
    }}"""
    module = compile_program(bundle.folder.parent, program, [f"--target={target}"])
    bundle.module("stream", "small", target).write_bytes(lzma.compress(module.path.read_bytes()))


def after_calls(count, value):
    return f"""%count = stablehlo.constant dense<{count}.0> : {T}
    %late = stablehlo.compare GE, %calls, %count : ({T}, {T}) -> tensor<8x256xi1>
    %y = stablehlo.select %late, {value}, %right : tensor<8x256xi1>, {T}"""


def test_what_is_right_passes_with_no_times(bundle):
    checked = check(bundle, f"--cases=good|{KNOWN}", "--workloads", "gpt2-decode", "stream")
    assert checked.exit_code == 0
    assert checked.printed.endswith("PASSED, but only on emulated devices: 10 checks are right\n")
    assert checked.printed.count("3 of 4 right, 1 known") == 4
    assert not re.search(r"\d (s|ms|us)\b|seconds", checked.printed + json.dumps(checked.results))


def test_a_peak_is_measured_and_held_to_the_budget(bundle):
    flags = ["--targets=vulkan", "--cases=^$", "--workloads=t5-large"]
    facts = check(bundle, *flags).results["checks"]["t5-large"]["vulkan"]["facts"]
    budget_bytes = WORKLOADS["t5-large"]["small"].budget_bytes
    assert budget_bytes / 2 < facts["peak_bytes"] <= budget_bytes

    workloads = bundle.folder / "scripts/workloads.py"
    workloads.write_text(workloads.read_text().replace("budget_bytes=", "budget_bytes=1 or "))
    checked = check(bundle, *flags)
    assert checked.exit_code == 1
    assert f"used {facts['peak_bytes']} bytes of 1" in checked.printed


@pytest.mark.long
def test_every_workload_is_right_on_every_target(tmp_path):
    checked = check(build_bundle(tmp_path))
    assert checked.exit_code == 0
    assert f" {len(WORKLOADS) * len(TARGETS)} checks are right" in checked.printed


@pytest.mark.long
def test_every_workload_compiles_at_its_full_size(tmp_path):
    bundle = build_bundle(tmp_path, "--sizes=full", f"--targets={HOPPER}")
    assert all(bundle.module(name, "full", HOPPER).exists() for name in WORKLOADS)


@pytest.mark.parametrize(
    ("pattern", "replacement", "complaint"),
    [
        (rb"neg\.f32", rb"bad.f32", "CUDA_ERROR_INVALID_PTX"),
        (rb"neg\.f32", rb"abs.f32", "call 1: result 0 at"),
        (rb"st\.global[^;]*;", rb"", "got nan"),
        # A store far outside any buffer, after which the driver fails every call.
        (rb"st\.global[^[]*\[(%rd\d+)[^;]*;", rb"st.u8 [\1+999999],0;", "LAUNCH_FAILED|ILLEGAL"),
    ],
    ids=["rejected", "wrong", "unwritten", "sticky"],
)
def test_a_bad_cuda_kernel_fails(bundle, pattern, replacement, complaint):
    edit_code(bundle, "stream", CUDA, pattern, replacement)
    assert_only_stream_fails(check_stream(bundle, CUDA), CUDA, complaint)


def test_a_vulkan_kernel_that_the_driver_cannot_take_fails(bundle):
    edit_code(bundle, "stream", "vulkan", b"main\0", b"gone\0")
    assert_only_stream_fails(check_stream(bundle, "vulkan"), "vulkan", "kernel map_0|crashed")


@pytest.mark.parametrize(
    ("target", "body", "complaint"),
    [
        ("vulkan", after_calls(0, "%one"), "call 1: result 1 at"),
        ("vulkan", after_calls(1, "%last"), "call 2: result 1 at"),
        (CUDA, after_calls(1, "%last"), "call 2: result 1 at"),
        (CUDA, after_calls(4, "%one"), "call 5: result 1 at"),
    ],
    ids=["always", "stale on Vulkan", "stale on CUDA", "late"],
)
def test_a_wrong_result_fails_in_any_call(bundle, target, body, complaint):
    replace_stream(bundle, target, body)
    assert_only_stream_fails(check_stream(bundle, target), target, complaint)


def test_other_bits_for_the_same_inputs_fail(bundle):
    nudge = f"""%near = stablehlo.constant dense<1.000001> : {T}
    %nudged = stablehlo.multiply %right, %near : {T}\n"""
    replace_stream(bundle, CUDA, nudge + after_calls(2, "%nudged"))
    assert_only_stream_fails(check_stream(bundle, CUDA), CUDA, "call 3: other bits than call 1")


def test_a_target_whose_code_is_all_rejected_is_not_absent(bundle):
    edit_code(bundle, PROBE, CUDA, rb"add(\.rn)?\.f32", rb"bad.f32")
    checked = check(bundle, "--workloads", "--cases=good")
    assert checked.exit_code == 1
    assert checked.results["devices"][CUDA]["state"] == "failed"
    assert "conformance on vulkan: 3 of 3 right" in checked.printed


@pytest.mark.parametrize(
    ("need", "state"),
    [
        ("NVIDIA's driver, libcuda.so.1", "unavailable"),
        ("shaderInt64, which vulkan:0 lacks", "unavailable"),
        ("a GPU that works: cannot open cuda:0", "failed"),
    ],
)
def test_a_broken_device_is_not_absent(bundle, tmp_path, need, state):
    message = f"this machine cannot run the module: target {CUDA} needs {need}"
    bundle.command.write_text(f'#!/bin/sh\necho "{message}" >&2\nexit 3')
    assert find_device(bundle, CUDA, tmp_path, patience=60).state == state


def test_no_device_and_no_check_fail(bundle):
    too_old, no_vulkan = {"TEGULA_EMULATOR_CAPABILITY": "75"}, {"VK_ICD_FILENAMES": "/none.json"}
    flags = ["--workloads", "--cases=good"]
    assert check(bundle, *flags, **too_old).exit_code == 0
    for checked, verdict in [
        (check(bundle, *flags, **too_old, **no_vulkan), "FAILED: no GPU could be used"),
        (check(bundle, *flags, "--targets", *BOTH, **too_old), "FAILED: 1 faults"),
        (check(bundle, "--workloads", "--cases=^$"), "FAILED: nothing was checked"),
    ]:
        assert checked.exit_code == 1
        assert checked.printed.splitlines()[-1].startswith(verdict)


def test_cases_go_on_after_bad_ones_and_a_hang(bundle):
    checked = check(bundle, f"--targets={CUDA}", "--workloads", "--patience=5")
    cases = checked.results["conformance"][CUDA]
    assert checked.exit_code == 1
    assert [case["verdict"] for case in cases.values()] == (
        ["wrong", "failed", "failed", "right", "right", "right", "known"]
    )
    assert "did not compile" in cases["bad/refused"]["detail"]
    assert cases["endless"]["detail"] == "no answer in 5 s"


def test_the_deadline_ends_a_task_and_says_what_is_left(bundle):
    checked = check(
        bundle, f"--targets={CUDA}", "--workloads", "--cases=endless|good", "--deadline=3"
    )
    assert checked.exit_code != 0
    assert f"conformance on {CUDA}: 0 of 4 right, 4 unreached" in checked.printed


def test_a_crash_costs_one_case(bundle):
    crash = """print(case.name, flush=True)
    if case.name == "good/scalar":
        __import__("os").abort()
    return None"""
    bundle.suite.write_text(SUITE.replace("return None", crash))
    checked = check(bundle, f"--targets={CUDA}", "--workloads", "--cases=good")
    assert checked.exit_code == 1
    assert (
        f"scalar on {CUDA}: failed: its process crashed: Aborted good/scalar\n" in checked.printed
    )
    assert "2 of 3 right, 1 failed" in checked.printed


def test_timings_beside_xla(bundle, monkeypatch):
    report = time_as_if_real(bundle, ["stream"], ["xla"], monkeypatch)
    for engine in (CUDA, "xla"):
        timing = report.timings["stream"][engine]
        assert timing.is_right() and len(timing.facts["turns"]) == 2 and timing.facts["error"] == 0


@pytest.mark.long
def test_a_long_call_is_timed_by_its_check(bundle, monkeypatch):
    report = time_as_if_real(bundle, ["t5-large"], ["xla"], monkeypatch)
    assert list(report.timings["t5-large"]) == [CUDA]
    assert re.search(rf"t5-large within .*: {CUDA} met", "\n".join(summarize(report)))


def test_a_result_that_goes_wrong_during_its_timing_fails(bundle, monkeypatch):
    replace_stream(bundle, CUDA, after_calls(8, "%one"))
    report = time_as_if_real(bundle, ["stream"], [], monkeypatch)
    assert report.checks["stream"][CUDA].is_right()
    assert report.seconds("stream", CUDA) is None
    assert conclude(report)[0] == 1


def made_up_report(folder, times, has_wgmma=True):
    report = Report(folder, Deadline(1), commit="")
    report.devices = {HOPPER: Device("ready", "made up")}
    report.plan(list(times), {})
    for name, by_engine in times.items():
        report.add_check(name, HOPPER, Outcome("right", facts={"error": 0, "has_wgmma": has_wgmma}))
        timings = {x: Outcome("right", facts={"turns": [y, y]}) for x, y in by_engine.items()}
        report.add_timings(name, timings)
    return report


def test_bars_and_rates(tmp_path):
    times = {
        "matmul-4096": {HOPPER: 200e-6, "pytorch": 182e-6, "xla": 100e-6},
        "bert-large": {HOPPER: 10e-3, "xla": 11e-3, "torch.compile": 9e-3},
        "gpt2": {HOPPER: 4e-3, "xla": 5e-3},
        "gpt2-decode": {},
        "stream": {HOPPER: 400e-6, "pytorch": 200e-6},
    }
    printed = "\n".join(summarize(made_up_report(tmp_path, times)))
    for expected in [
        f"matmul-4096 at 90% of pytorch: {HOPPER} met (91.0%)",
        f"{HOPPER} NOT MET (90.0%)",
        f"{HOPPER} undecided (125.0%, with a peer missing)",
        f"gpt2-decode at 100% of the faster of xla and torch.compile: {HOPPER} unmeasured",
        "687 TFLOP/s",
        "1342 GB/s, 50%",
        "Timings that were not reached: gpt2-decode",
    ]:
        assert expected in printed


def test_hopper_is_confirmed_only_by_all_its_checks(tmp_path):
    def verdict(outcome, has_wgmma=True):
        report = made_up_report(tmp_path, {"gpt2": {}}, has_wgmma)
        report.cases = {HOPPER: {"case": outcome}}
        (line,) = (x for x in summarize(report) if x.startswith(f"{HOPPER} is "))
        return conclude(report)[0], line.removeprefix(f"{HOPPER} is ")

    assert verdict(Outcome("right")) == (0, "confirmed: 2 checks are right, 1 with wgmma")
    assert verdict(Outcome("wrong")) == (1, "NOT confirmed: checks failed")
    assert verdict(Outcome()) == (3, "NOT confirmed: 1 checks were not reached")
    assert "uses wgmma" in verdict(Outcome("right"), has_wgmma=False)[1]


def test_one_bad_element_or_a_small_error_everywhere_is_wrong(rng):
    expected, order = rng.normal(size=(2, 300, 1000)).astype("f4"), np.array([1, 0, 1])
    assert judge(expected[order] * np.float32(1.001), expected, order, 4e-3) < 4e-3
    with pytest.raises(WrongResult, match="of its norm"):
        judge(expected[order] * np.float32(1.01), expected, order, 4e-3)
    for value in (np.nan, np.inf, expected[1, 299, 7] + 0.5):
        got = expected[order]
        got[2, 299, 7] = value
        with pytest.raises(WrongResult, match=r"at \[2, 299, 7\]"):
            judge(got, expected, order, 4e-3)

    indices = np.array([1 << 20, 5], np.int32)
    with pytest.raises(WrongResult, match=r"at \[1\]"):
        judge(indices + np.array([0, 1], np.int32), indices, None, 4e-3)


def test_a_bundle_of_60_mib_is_refused(tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(60 << 20)
    with pytest.raises(SystemExit, match="under 60 MiB"):
        bundling.check_size(tmp_path)


def test_a_folder_that_is_no_bundle_is_left_alone(tmp_path):
    (tmp_path / "mine").touch()
    command = [sys.executable, "-m", "benchmarks.gpu.bundle", tmp_path, f"--cache={tmp_path}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "neither empty nor a bundle" in done.stderr
    assert (tmp_path / "mine").exists()
