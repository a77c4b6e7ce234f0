"""Runs the same command lines with IREE's tools and with Tegula's, and compares what they do.

    make check-iree

Each side works through the lines in a folder of its own. For every line the exit status must be
equal, and so must the names of the files that it writes and the bytes of those that hold tensors.
Standard output is compared as the line says. Run it with a Python that has IREE installed.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
OURS = HERE.parents[1] / "build/bin/iree"
THEIRS = Path(sys.executable).parent


def exact(text):
    return text


def layout(text):
    """All but the timings. A number and the spaces before it must fill the same columns."""
    text = re.sub(r"(?<=items_per_second=)\S+", "RATE", text)
    return re.sub(r" +\d[\d.]*", lambda number: "#" * len(number[0]), text)


def numbers_masked(text):
    return re.sub(r" *\d[\d.e+-]*", "#", text)


def json_rows(text):
    """Every key of every row, in order, with the values that are no timings."""
    timings = ("real_time", "cpu_time", "items_per_second")
    rows = json.loads(text)["benchmarks"]
    return [[(key, None if key in timings else value) for key, value in r.items()] for r in rows]


def function_names(text):
    """The intermediate forms differ, but both are MLIR and have the model's functions."""
    return [name for name in ("@forward", "@constant", "@negate", "@types") if name in text]


def ops_and_constants(text):
    """Tegula prints StableHLO in MLIR's generic syntax, and IREE in the custom one."""
    return re.findall(r"func.func.*|stablehlo\.\w+|dense\w*<.*?> : tensor<\w+>", text)


def ignored(text):
    """For a failure, before which IREE may have printed its EXEC line."""


CPU = "--iree-hal-target-backends=llvm-cpu --iree-llvmcpu-target-cpu=host"
COMPILE = f"iree-compile model.mlir {CPU}"
FORWARD = "--function=forward --input=2x2xf32=1,2,3,4 --input=2x2xf32=0.25"
RUN = f"iree-run-module --module=m.vmfb {FORWARD}"
CALL = "iree-run-module --module=m.vmfb --function"
BENCH = f"iree-benchmark-module --module=m.vmfb {FORWARD} --benchmark_min_time=3x"
DEMOTE = "--iree-input-demote-f64-to-f32 --iree-input-demote-i64-to-i32"
RIGHT = "--expected_output=2x2xf32=0.75,0.75,1.75,1.75"

LINES = [
    (exact, f"{COMPILE} -o m.vmfb --output-format=vm-bytecode --iree-input-type=stablehlo"),
    (exact, RUN),
    (exact, f"{RUN} --device=local-sync"),
    (exact, f"{RUN} --device=local-task --task_topology_group_count=2 --device_allocator=caching"),
    (exact, f"{RUN} --task_topology_cpu_ids=0"),
    (exact, f"{RUN} --output=@a.npy --output=@b.bin"),
    (exact, f"{RUN} --output=@both.npy --output=+both.npy"),
    (exact, f"{RUN} --output= --output=-"),
    (exact, f"{CALL}=forward '--input=*both.npy'"),
    (exact, f"{CALL}=forward --input=@a.npy --input=2x2xf32=@b.bin"),
    (exact, f"{RUN} --expected_output=@both.npy --expected_output=+both.npy"),
    (exact, f"{RUN} {RIGHT} '--expected_output=(ignored)'"),
    (exact, f"{RUN} {RIGHT} --expected_output=2x2xf32=1"),
    (exact, f"{RUN} {RIGHT} --expected_output=2x2xf32=1 --expected_f32_threshold=1"),
    (exact, f"{RUN} {RIGHT} --expected_output=4xf32=1"),
    (exact, f"{RUN} {RIGHT}"),
    (numbers_masked, f"{RUN} --print_statistics=true 2>&1 >/dev/null"),
    (exact, "iree-run-module --flagfile=flags.txt"),
    (exact, "iree-run-module --module=- --function=constant < m.vmfb"),
    (exact, f"{CALL}=negate --input=@large.npy"),
    (exact, f"{CALL}=negate --input=1x2x3xf32=1e10,1e-7,0,-inf,123456789,0.1"),
    (exact, f"{CALL}=negate --input=2x2x3xf32=1 --output_max_element_count=5"),
    (exact, f"{CALL}=types --input=2xf16=0.1,-3 --input=2xbf16=0.1 --input=i8=100"),
    (exact, f"{RUN} --parameters=model=w.safetensors"),
    (ignored, f"{CALL}=absent"),
    (ignored, f"{CALL}=forward --input=2x2xf32=1"),
    (ignored, f"{CALL}=forward --input=3xf32=1 --input=2x2xf32=1"),
    (ignored, f"{RUN} --output=@only.npy"),
    (ignored, f"{RUN} --no_such_flag"),
    (ignored, f"{RUN} --device=no-such-device"),
    (ignored, "iree-run-module --module=absent.vmfb"),
    (ignored, "iree-run-module --module=model.mlir --function=constant"),
    (layout, BENCH),
    (layout, f"{BENCH} --benchmark_repetitions=10 --benchmark_min_time=0.01s"),
    (layout, f"{BENCH} --benchmark_repetitions=2 --benchmark_report_aggregates_only=true"),
    (layout, f"{BENCH} --time_unit=us --benchmark_out=rows.json"),
    (json_rows, "cat rows.json"),
    (json_rows, f"{BENCH} --benchmark_repetitions=3 --benchmark_format=json"),
    (numbers_masked, f"{BENCH} --benchmark_repetitions=2 --benchmark_format=csv"),
    (layout, "iree-benchmark-module --module=m.vmfb --benchmark_min_time=3x"),
    (exact, f"{BENCH} --benchmark_list_tests"),
    (
        exact,
        "iree-compile model.mlir -o new.vmfb --iree-hal-target-device=local --iree-opt-level=O2"
        " --iree-hal-local-target-device-backends=llvm-cpu --iree-llvmcpu-target-cpu=x86-64-v2"
        " --iree-llvmcpu-target-triple=x86_64-unknown-linux-gnu --iree-opt-data-tiling=false"
        " --iree-llvmcpu-enable-ukernels=all --iree-opt-const-eval=false",
    ),
    (exact, f"iree-run-module --module=new.vmfb {FORWARD}"),
    (exact, f"iree-compile wide.mlir -o tiny.vmfb --iree-hal-target-backends=vmvx {DEMOTE}"),
    (exact, "iree-run-module --module=tiny.vmfb --input=2xf32=1,2 --input=2xi32=3,4"),
    (
        exact,
        "iree-compile model.mlir -o phone.vmfb --iree-hal-target-backends=llvm-cpu"
        " --iree-llvmcpu-target-triple=aarch64-none-linux-android34 --iree-consteval-jit-debug"
        " --iree-llvmcpu-target-cpu-features=+v9a,+dotprod,+i8mm",
    ),
    (ignored, f"iree-run-module --module=phone.vmfb {FORWARD}"),
    (exact, f"{COMPILE} -o cut.vmfb --iree-flow-break-dispatch=@forward:0"),
    (exact, f"iree-run-module --module=cut.vmfb {FORWARD}"),
    (exact, f"{COMPILE} -o traced.vmfb --iree-flow-trace-dispatch-tensors"),
    (
        lambda text: re.sub(r"=== forward_dispatch_\d+::.* (\w+) ===", r"\1", text),
        f"iree-run-module --module=traced.vmfb {FORWARD} 2>&1 >/dev/null",
    ),
    (exact, f"iree-compile - {CPU} {DEMOTE} < wide.mlir > wide.vmfb"),
    (exact, "iree-run-module --module=wide.vmfb --input=2xf32=1,2 --input=2xi32=3,4"),
    (function_names, f"{COMPILE} --compile-to=flow --mlir-elide-elementsattrs-if-larger=2"),
    (function_names, f"{COMPILE} --compile-to=vm"),
    (exact, f"{COMPILE} --compile-to=stream -o stream.mlir"),
    (exact, f"iree-compile stream.mlir {CPU} --compile-from=stream -o resumed.vmfb"),
    (exact, f"iree-run-module --module=resumed.vmfb {FORWARD}"),
    (exact, f"{COMPILE} -o none.vmfb --iree-no-such-flag"),
    (exact, "iree-compile model.mlir -o none.vmfb"),
    (exact, f"iree-compile flags.txt {CPU} -o none.vmfb"),
    (ops_and_constants, "iree-opt wide.mlir"),
    (ops_and_constants, "iree-opt wide.mlir --cse --mlir-elide-elementsattrs-if-larger=1"),
    (exact, "iree-opt wide.mlir '--pass-pipeline=builtin.module(cse)' -o printed.mlir"),
    (exact, "iree-opt absent.mlir"),
]


def write_inputs(folder):
    for model in HERE.glob("*.mlir"):
        shutil.copy(model, folder)
    np.save(folder / "large.npy", np.arange(1, 1201, dtype=np.float32).reshape(2, 3, 200) / 7)
    (folder / "flags.txt").write_text(
        '# A comment\n--module=m.vmfb\n\n--function=negate\n--input="1x1x2xf32=1 2"\n'
    )
    header = b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'
    (folder / "w.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(4))


def list_files(folder):
    return {
        (path.name, path.read_bytes() if path.suffix in (".npy", ".bin") else b"")
        for path in folder.iterdir()
    }


def observe(line, view, tools, folder):
    before = list_files(folder)
    process = subprocess.run(
        line,
        shell=True,
        cwd=folder,
        env={**os.environ, "PATH": f"{tools}:/usr/bin:/bin"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    files = sorted(list_files(folder) - before)
    return {"exit status": process.returncode, "output": view(process.stdout), "files": files}


def main():
    for tools in (THEIRS, OURS):
        if not (tools / "iree-compile").exists():
            sys.exit(f"there is no iree-compile in {tools}")

    different = 0
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        sides = [(THEIRS, Path(first)), (OURS, Path(second))]
        for _, folder in sides:
            write_inputs(folder)

        for view, line in LINES:
            theirs, ours = (observe(line, view, tools, folder) for tools, folder in sides)
            different += theirs != ours
            print(
                f"{'same' if theirs == ours else 'DIFFERENT'}, exit {ours['exit status']}: {line}"
            )
            for aspect in (aspect for aspect in theirs if theirs[aspect] != ours[aspect]):
                print(f"  IREE's {aspect}:   {theirs[aspect]!r:.1500}")
                print(f"  Tegula's {aspect}: {ours[aspect]!r:.1500}")

    print(f"{len(LINES) - different} of {len(LINES)} command lines agree")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
