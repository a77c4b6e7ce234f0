"""IREE's commands, without IREE. `make check-iree` runs them beside the real ones."""

import json
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest

from harness import ROOT, TEGULA, tegula

CPU = "--iree-hal-target-backends=llvm-cpu"
FORWARD = "--function=forward --input=2x2xf32=1,2,3,4 --input=2x2xf32=0.25"
RUN = f"run-module --module=m.vmfb {FORWARD}"
BENCH = f"benchmark-module --module=m.vmfb {FORWARD} --benchmark_min_time=3x"
FIRST = "hal.buffer_view\n2x2xf32=[0.75 0.75][1.75 1.75]\n"
SECOND = "hal.buffer_view\n2x2xf32=[0.375 0.375][0.875 0.875]\n"
PRINTED = f"EXEC @forward\nresult[0]: {FIRST}result[1]: {SECOND}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("iree")
    for model in (ROOT / "tests/peers").glob("*.mlir"):
        shutil.copy(model, folder)
    return folder


@pytest.fixture(scope="module")
def iree(folder):
    def run(line, exit_code=0):
        name, *words = shlex.split(line)
        command = [TEGULA.parent / f"iree/iree-{name}", *words]
        process = subprocess.run(
            command, cwd=folder, input="", capture_output=True, text=True, timeout=300
        )
        assert process.returncode == exit_code, process.stderr
        return process

    run(f"compile model.mlir -o m.vmfb {CPU} --iree-llvmcpu-target-cpu=host")
    return run


def test_prints_results(iree):
    assert iree(RUN).stdout == PRINTED
    assert iree(f"{RUN} --output= --output=-").stdout == f"EXEC @forward\n{SECOND}"

    negate = "run-module --module=m.vmfb --function=negate"
    cut = iree(f"{negate} --input=2x2x3xf32=1e10 --output_max_element_count=4").stdout
    assert cut.endswith("=[[-1E+10 -1E+10 -1E+10][-1E+10...]][[...][...]]\n")
    assert iree(f"{negate} --input=1x1x2000xf32=7").stdout.count("-7") == 1024


def test_takes_a_bare_scalar_and_a_signless_integer(iree):
    types = "run-module --module=m.vmfb --function=types --input=2xf16=0.1,-3 --input=2xbf16"
    for value in ("100", "i8=100"):
        lines = iree(f"{types} --input={value}").stdout.splitlines()[2::2]
        assert lines == ["2xf16=0.199951 -6", "2xbf16=0 0", "ui8=200", "2xi1=01 00"]


def test_writes_and_compares_results(iree, folder):
    assert iree(f"{RUN} --output=@r.npy --output=+r.npy").stdout == "EXEC @forward\n"
    assert np.load(folder / "r.npy").tolist() == [[0.75, 0.75], [1.75, 1.75]]
    assert "[SUCCESS]" in iree(f"{RUN} --expected_output=*r.npy").stdout

    near = f"{RUN} --expected_output=(ignored) --expected_output=2x2xf32=0.375,0.375,0.875,"
    assert "[SUCCESS]" in iree(f"{near}0.8751").stdout
    assert "[FAILED] result[1]: element at index 3" in iree(f"{near}0.8752", 1).stdout
    iree(f"{near}0.8752 --expected_f32_threshold=0.001")
    iree(f"{near}0.8751 --equality_mode=exact", 1)


def test_parameters_lose_their_scope(iree, folder):
    (folder / "scaled.mlir").write_text("""
    func.func @main(%w: tensor<2xf32> loc("w"), %x: tensor<2xf32>) -> tensor<2xf32> {
      %0 = stablehlo.multiply %w, %x : tensor<2xf32>
      return %0 : tensor<2xf32>
    }""")
    np.savez(folder / "w.npz", w=np.float32([2, 3]))
    flags = ("--parameters", folder / "w.npz", "--external-parameters")
    tegula("compile", folder / "scaled.mlir", "-o", folder / "scaled.vmfb", *flags)

    printed = iree("run-module --module=scaled.vmfb --input=2xf32=5 --parameters=model=w.npz")
    assert printed.stdout.endswith("2xf32=10 15\n")
    assert iree(f"{RUN} --parameters=model=w.npz").stdout == PRINTED
    iree(f"{RUN} --parameters=model=absent.npz", exit_code=1)


def test_statistics(iree):
    lines = iree(f"{RUN} --print_statistics=true").stderr
    pattern = r"(\w+): +(\d+)B peak / +(\d+)B allocated / +(\d+)B freed / +(\d+)B live"
    host, device = re.findall(pattern, lines)
    assert (host[0], device[0]) == ("HOST_LOCAL", "DEVICE_LOCAL")
    assert 4 * 16 <= int(device[1]) <= int(device[2]) == int(device[3])


def test_flag_files_and_old_spellings(iree, folder):
    (folder / "outer").write_text("# A comment\r\n--module_file=m.vmfb\r\n\r\n--flagfile=inner\n")
    (folder / "inner").write_text('--entry_function=forward\n--function_input="2x2xf32=1 2 3 4"')
    assert iree("run-module --flagfile=outer --input=2x2xf32=0.25").stdout == PRINTED

    (folder / "inner").write_text("--flagfile=outer")
    assert "includes itself" in iree("run-module --flagfile=outer", 1).stderr


def test_benchmark_rows(iree, folder):
    flags = "--benchmark_repetitions=3 --benchmark_out=rows.json --time_unit=us"
    lines = iree(f"{BENCH} {flags}").stdout.splitlines()
    name = "BM_forward/process_time/real_time"
    names = [name + end for end in ("", "", "", "_mean", "_median", "_stddev", "_cv")]
    assert [line.split()[0] for line in lines[3:]] == names

    rows = json.loads((folder / "rows.json").read_text())["benchmarks"]
    assert [(row["name"], row["iterations"], row["time_unit"]) for row in rows] == [
        (name, 3, "us") for name in names
    ]
    times = np.array([row["real_time"] for row in rows[:3]])
    deviation = times.std(ddof=1)
    aggregates = [times.mean(), np.median(times), deviation, deviation / times.mean()]
    assert [row["real_time"] for row in rows[3:]] == pytest.approx(aggregates)

    listed = iree("benchmark-module --module=m.vmfb --benchmark_list_tests").stdout
    assert listed == "BM_constant/process_time/real_time\n"


@pytest.mark.parametrize(
    ("flags", "target"),
    [
        (CPU, "x86-64-v2"),
        (f"{CPU} --iree-llvmcpu-target-cpu-features=host", "host"),
        (f"{CPU} -iree-llvm-target-cpu-features +avx2,fma,-avx512f", "x86-64-v2+avx2+fma"),
        ("--iree-hal-target-backends=vmvx", "vmvx"),
        (
            f"{CPU} --iree-llvmcpu-target-triple=aarch64-none-linux-android34"
            " --iree-llvmcpu-target-cpu-features=+v9a,fp-armv8,+dotprod,+i8mm,+sve2-aes",
            "aarch64+v9a+fp-armv8+dotprod+i8mm+sve2-aes",
        ),
        (
            "--iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu"
            " --iree-llvmcpu-target-triple=x86_64-unknown-linux-gnu --iree-opt-level=O2"
            " --iree-llvmcpu-target-cpu=cascadelake --iree-flow-enable-data-tiling"
            " --iree-llvmcpu-enable-microkernels --iree-llvmcpu-enable-ukernels=all"
            " --iree-consteval-jit-target-backend=vmvx --iree-consteval-jit-debug"
            " --iree-stream-external-resources-mappable=true",
            "cascadelake",
        ),
    ],
)
def test_targets(iree, folder, flags, target):
    iree(f"compile wide.mlir -o target.vmfb {flags}")
    described = json.loads(tegula("inspect", folder / "target.vmfb", "--json").stdout)
    assert [variant["target"] for variant in described["variants"]] == [target]


@pytest.mark.parametrize(
    ("flags", "left_out"),
    [
        ("", []),
        ("--iree-opt-data-tiling=false", ["pack-weights"]),
        ("--iree-opt-data-tiling=false --iree-dispatch-creation-data-tiling", []),
        ("--iree-opt-const-eval=false", ["pack-weights", "evaluate-constants"]),
    ],
)
def test_switches_reach_the_compiler(iree, flags, left_out):
    steps = iree(f"compile model.mlir --compile-to=flow --mlir-timing {flags}").stderr
    assert [s for s in ("pack-weights", "evaluate-constants") if s not in steps] == left_out


@pytest.mark.parametrize("place", ["@forward:0", "forward_dispatch_0"])
def test_break_and_trace(iree, place):
    flags = f"--iree-flow-break-dispatch={place} --iree-flow-trace-dispatch-tensors"
    iree(f"compile model.mlir -o cut.vmfb {CPU} {flags}")
    process = iree(f"run-module --module=cut.vmfb {FORWARD}")
    assert process.stdout == f"EXEC @forward\nresult[0]: {FIRST}"
    assert process.stderr.count("=== forward_dispatch_0::") == 2


def test_demotes_only_when_asked(iree):
    iree(f"compile wide.mlir -o wide.vmfb {CPU} --iree-input-demote-i64-to-i32")
    printed = iree("run-module --module=wide.vmfb --input=2xf64=1,2 --input=2xi32=3,4").stdout
    assert printed.splitlines()[2::2] == ["2xf64=0.5 6", "2xi32=-4 12"]
    assert "f64" not in iree("opt wide.mlir --iree-input-demote-f64-to-f32").stdout


def test_opt(iree):
    assert "stablehlo.multiply" in iree("opt wide.mlir --cse").stdout
    pipeline = "builtin.module(iree-stablehlo-input-transformation-pipeline,func.func(cse))"
    assert "linalg.generic" in iree(f"opt wide.mlir --pass-pipeline={pipeline}").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"compile model.mlir -o no.vmfb {CPU} --iree-codegen-unheard-of", "unheard-of is unknown"),
        (f"compile model.mlir -o no.vmfb {CPU} --iree-input-demote-f32-to-f16", "Tegula lacks"),
        (f"compile model.mlir -o no.vmfb {CPU} --iree-opt-const-eval=maybe", "true or false"),
        (f"compile model.mlir -o no.vmfb {CPU} --iree-llvmcpu-target-triple=riscv64", "riscv64"),
        ("compile model.mlir -o no.vmfb --iree-hal-target-backends=rocm", "got 'rocm'"),
        ("compile model.mlir -o no.vmfb", "what to compile for"),
        (f"compile absent.mlir -o no.vmfb {CPU}", "absent.mlir"),
        (f"compile model.mlir {CPU} -o", "expected a value"),
        ("opt model.mlir --pass-pipeline=builtin.module(unheard-of)", "no pass 'unheard-of'"),
        ("run-module --module=model.mlir", "model.mlir"),
        ("run-module --module=m.vmfb --function=forward", "expected 2 inputs"),
        (f"{RUN} --output=@no.vmfb", "expected 2 outputs"),
        (f"{RUN} --device=metal", "got 'metal'"),
        (f"{BENCH} --benchmark_min_time=soon", "got 'soon'"),
        (f"{BENCH} --benchmark_format=xml", "got 'xml'"),
    ],
)
def test_every_failure_exits_1(iree, folder, line, message):
    assert message in iree(line, exit_code=1).stderr
    assert not (folder / "no.vmfb").exists()


@pytest.mark.parametrize("command", ["compile", "opt", "run-module", "benchmark-module"])
def test_the_docs_list_every_flag_without_effect(iree, command):
    idle = iree(f"{command} --help").stdout.partition("Accepted without effect:")[2]
    names = set(re.findall(r"--([\w-]+)", idle))
    assert len(names) > 5

    listed = set()
    section = (ROOT / "docs/from-iree.md").read_text().partition("## Flags without effect")[2]
    for prefix, rest in re.findall(r"^\| `--([\w-]*)` \| (.*) \|$", section, re.MULTILINE):
        listed |= {prefix + end for end in re.findall(r"`([\w-]+)`", rest)}
    assert names <= listed
