"""Measures planned memory, for docs/performance.md. Each check prints what it finds.

    python -m benchmarks.memory t5-plan    T5-Large at batch 512 within a budget (compiles only)
    python -m benchmarks.memory t5-run     T5-Large at batch 16, sliced against whole (4 GB of RAM)
    python -m benchmarks.memory resident   the suite's resident peaks against peak_bytes
    python -m benchmarks.memory peers      the suite's transients against XLA's and IREE's
    python -m benchmarks.memory logits     GPT-2's 6.6 GB of logits (10 GB of RAM, 8 GB of disk)

Peaks and CPU times come from GNU time. Large files are deleted afterwards.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.export import Export, write_export
from benchmarks.measure import BIN, Cost, mib
from benchmarks.models import SUITE, t5_large
from benchmarks.models.workload import random_tokens
from benchmarks.process import run_in_child
from examples.gpt2.model import Gpt2


@dataclass(frozen=True)
class Bench:
    binary: Path
    cache: Path
    models: list[str]
    batch: int
    scratch: Path

    def tegula(self, *arguments: str | Path) -> Cost:
        report = self.scratch / "time"
        timer: list[str | Path] = ["time", "--format=%e %U %S %M", f"--output={report}"]
        subprocess.run([*timer, self.binary, *arguments], check=True)
        seconds, user, system, kibibytes = map(float, report.read_text().split())
        return Cost(seconds, user + system, int(kibibytes) * 1024)

    def compile(self, program: Path, name: str, *flags: str) -> tuple[Path, Any]:
        """Returns the module, and what `inspect` says of its function."""
        module = self.scratch / f"{name}.tgm"
        cost = self.tegula("compile", program, "-o", module, *flags)
        described = subprocess.check_output([self.binary, "inspect", module, "--json"])
        function = json.loads(described)["functions"][0]
        return module, function | {"compile_cpu_seconds": cost.cpu_seconds}

    def exports(self) -> list[Export]:
        exports = [Export(self.cache / name) for name in self.models]
        for export in exports:
            if not export.exists():
                write_export(export)
        return exports

    def t5_program(self, batch: int) -> Path:
        program = self.scratch / "t5.mlirbc"
        program.write_bytes(t5_large.export(batch))
        return program


def describe_plan(label: str, function: Any) -> None:
    print(
        f"{label}: peak_bytes {mib(function['peak_bytes'])},",
        f"transients {mib(function['transient_bytes'])}, {function['dispatches']} dispatches,",
        f"compiled in {function['compile_cpu_seconds']:.1f} CPU s",
    )


def check_t5_plan(bench: Bench) -> None:
    program = bench.t5_program(512)
    describe_plan("no budget", bench.compile(program, "whole")[1])
    describe_plan("6 GiB", bench.compile(program, "sliced", "--memory-budget=6GiB")[1])
    flags = ["--target=cuda:sm_80", "--memory-budget=16GiB"]
    describe_plan("CUDA, 16 GiB", bench.compile(program, "cuda", *flags)[1])


def check_t5_run(bench: Bench) -> None:
    batch = bench.batch
    program = bench.t5_program(batch)
    whole, plan = bench.compile(program, "whole")
    budget = plan["peak_bytes"] - plan["transient_bytes"] // 4
    sliced, sliced_plan = bench.compile(program, "sliced", f"--memory-budget={budget}")
    describe_plan("no budget", plan)
    describe_plan(f"budget of {mib(budget)}", sliced_plan)

    inputs = bench.scratch / "inputs.npy"
    with inputs.open("wb") as file:
        for weight in t5_large.seeded_weights():
            np.save(file, weight)
        for seed in (0, 1):
            np.save(file, random_tokens(batch, t5_large.LENGTH, seed=seed))

    costs, results = [], []
    for module in (sliced, whole):
        output = module.with_suffix(".npy")
        cost = bench.tegula("run", module, f"--input=*{inputs}", f"--output=@{output}")
        print(f"{module.stem}: {cost.cpu_seconds:.1f} CPU s, resident {mib(cost.peak_bytes)}")
        costs.append(cost)
        results.append(np.load(output))

    print(f"sliced time over whole: {costs[0].cpu_seconds / costs[1].cpu_seconds:.3f}")
    print(f"sliced resident peak less the budget: {mib(costs[0].peak_bytes - budget)}")
    difference, largest = np.abs(results[0] - results[1]).max(), np.abs(results[1]).max()
    print(f"largest difference: {difference:.3g}, in values up to {largest:.3g}")


def check_resident(bench: Bench) -> None:
    print("| Model | peak_bytes | Resident | Above | Transients and results |")
    for export in bench.exports():
        module, plan = bench.compile(export.program, export.name)
        inputs = [f"--input=@{export.folder}/input_{i}.npy" for i in range(len(plan["arguments"]))]
        resident = bench.tegula("run", module, *inputs, *["--output="] * len(plan["results"]))
        module.unlink()

        sizes = [plan["peak_bytes"], resident.peak_bytes, resident.peak_bytes - plan["peak_bytes"]]
        sizes.append(plan["transient_bytes"] + plan["result_bytes"])
        print(f"| {export.name} | {' | '.join(map(mib, sizes))} |")


def xla_bytes(export: Export) -> int:
    workload = SUITE[export.name]()
    jitted = jax.jit(workload.function, donate_argnums=tuple(workload.donated))
    analysis: Any = jitted.lower(*workload.inputs).compile().memory_analysis()
    return int(analysis.temp_size_in_bytes + analysis.output_size_in_bytes)


def iree_bytes(export: Export) -> int:
    """The results, and the transient allocations of `main` in IREE's stream form."""
    command: list[str | Path] = [
        Path(sys.executable).with_name("iree-compile"),
        export.program,
        "--iree-input-type=stablehlo",
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
        "--iree-opt-const-eval=false",
        "--compile-to=stream",
        "--mlir-elide-elementsattrs-if-larger=8",
        "--mlir-elide-resource-strings-if-larger=8",
    ]
    main = subprocess.check_output(command, text=True).partition("util.func public @main")[2]
    sizes = re.findall(r"stream\.resource\.alloca .*!stream\.resource<transient>\{%c(\d+)", main)
    return sum(map(int, sizes)) + sum(result.nbytes for result in export.arrays("expected"))


def check_peers(bench: Bench) -> None:
    """To compare with the last column of `resident`."""
    print("| Model | XLA | IREE |")
    for export in bench.exports():
        xla = run_in_child(lambda: xla_bytes(export), sorted(os.sched_getaffinity(0)))  # noqa: B023
        print(f"| {export.name} | {mib(xla)} | {mib(iree_bytes(export))} |")


def check_logits(bench: Bench) -> None:
    model, ids = Gpt2.load(), random_tokens(64, 512)
    program, inputs, output = (bench.scratch / name for name in ("m.mlirbc", "in.npy", "out.npy"))
    program.write_bytes(jax.export.export(jax.jit(model.forward))(ids).mlir_module_serialized)
    np.save(inputs, ids)

    module, plan = bench.compile(program, "gpt2")
    describe_plan("GPT-2 at 64 x 512", plan)
    cost = bench.tegula("run", module, f"--input=@{inputs}", f"--output=@{output}")
    print(f"{cost.cpu_seconds:.1f} CPU s, resident {mib(cost.peak_bytes)}")

    logits = np.load(output, mmap_mode="r")
    print(f"result: {logits.shape}, {logits.nbytes:,} bytes")
    middle = 2**32 // logits[0, 0].nbytes
    references: dict[int, Any] = {}
    for row in (0, middle - 1, middle, middle + 1, ids.size - 1):
        sequence, position = divmod(row, ids.shape[1])
        if sequence not in references:
            references[sequence] = np.asarray(model.forward(jax.device_put(ids[sequence, None])))[0]
        expected = references[sequence][position]
        difference = np.abs(logits[sequence, position] - expected).max()
        print(f"row {row}: within {difference:.3g} of JAX, up to {np.abs(expected).max():.3g}")


CHECKS: dict[str, Callable[[Bench], None]] = {
    "t5-plan": check_t5_plan,
    "t5-run": check_t5_run,
    "resident": check_resident,
    "peers": check_peers,
    "logits": check_logits,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("--models", nargs="+", choices=SUITE, default=list(SUITE))
    parser.add_argument("--batch", type=int, default=16, help="for t5-run")
    parser.add_argument("--cache", type=Path, default=Path("build/bench"), help="for exports")
    parser.add_argument("--tegula", type=Path, default=BIN / "tegula")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.tegula, options.cache, options.models, options.batch, Path(scratch))
        CHECKS[options.check](bench)


if __name__ == "__main__":
    main()
