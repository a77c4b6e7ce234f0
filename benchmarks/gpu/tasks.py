"""What a worker's process does: all that touches a GPU or takes long.

It reads a request from each line of its input, and answers with an `Outcome`. Both are JSON.
"""

import functools
import json
import os
import re
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import traceback
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .c_api import Loaded, Runtime, TegulaError, Type
from .judging import WrongResult, judge
from .layout import PROBE, Bundle, device_of, import_suite
from .parameter_files import write_parameters
from .workers import Outcome
from .workload import DTYPES
from .workloads import WORKLOADS

Facts = dict[str, Any]
SEEDS = range(2)
# The runtime launches directly at first, then records, and regroups its recordings once more.
CALLS = 5
# Results start as these bytes in turn. The first is a NaN, and no right value is both.
POISONS = (0xFF, 0x5A)
# A call that takes longer is not repeated for a better time, so that others get theirs.
SLOW_SECONDS = 2
MODULE_MAGIC = b"\x89TGM"


class Contestant(Protocol):
    version: str

    def call(self) -> None:
        """Returns when the GPU is done."""

    def results(self) -> list[NDArray[Any]]: ...

    def close(self) -> None: ...


class TegulaContestant(Loaded):
    version = "Tegula"


def time_call(contestant: Contestant) -> float:
    start = time.perf_counter()
    contestant.call()
    return time.perf_counter() - start


def are_same_bits(a: NDArray[Any], b: NDArray[Any]) -> bool:
    words = f"u{a.itemsize}"
    return a.shape == b.shape and np.array_equal(a.view(words), b.view(words))


def describe_code(content: bytes) -> Facts:
    return {"has_wgmma": b"wgmma.mma_async" in content}


class Prepared:
    """A workload, and the files that `Tasks.prepare` makes for it."""

    def __init__(self, scratch: Path, name: str, size: str) -> None:
        self.name, self.size, self.workload = name, size, WORKLOADS[name][size]
        self.folder = scratch / f"{name}.{size}"
        self.parameters = self.folder / "weights" if self.workload.weights else None

    def write(self) -> None:
        self.folder.mkdir(exist_ok=True)
        if self.parameters:
            write_parameters(self.workload, self.parameters)
        for seed, results in zip(SEEDS, self.workload.references(SEEDS), strict=True):
            for index, result in enumerate(results):
                np.save(self.folder / f"{seed}.{index}.npy", result)

    def expected(self, seed: int) -> list[NDArray[Any]]:
        count = len(list(self.folder.glob(f"{seed}.*.npy")))
        return [np.load(self.folder / f"{seed}.{x}.npy", mmap_mode="r") for x in range(count)]

    def types(self) -> tuple[list[Type], list[Type]]:
        """Of one copy's arguments and results."""
        workload, order = self.workload, self.workload.order(0)

        def type_of(element: str, shape: Sequence[int]) -> Type:
            return Type(element, np.dtype(DTYPES[element]), tuple(shape))

        arguments = [type_of(workload.element_of(x), y.shape) for x, y in workload.inputs.items()]
        return arguments, [
            type_of(
                "i32" if x.dtype.kind == "i" else workload.element,
                x.shape if order is None else (len(order), *x.shape[1:]),
            )
            for x in self.expected(0)
        ]

    def judge(self, results: list[NDArray[Any]], seed: int, when: str) -> float:
        """The largest error of any result."""
        expected, order, errors = self.expected(seed), self.workload.order(seed), []
        for index, got in enumerate(results):
            part = index % len(expected)
            if index != part and are_same_bits(got, results[part]):
                continue
            try:
                errors.append(judge(got, expected[part], order, self.workload.tolerance))
            except WrongResult as wrong:
                raise WrongResult(f"{when}: result {index} {wrong}") from None
        return max(errors)


class Tasks:
    def __init__(self, bundle: Bundle, scratch: Path) -> None:
        self.bundle, self.scratch = bundle, scratch
        self.probes: dict[str, Loaded] = {}
        self.entered: tuple[Contestant, Prepared] | None = None
        self.shard: tuple[int, dict[str, Any], dict[str, bytes]] | None = None

    @functools.cached_property
    def runtime(self) -> Runtime:
        return Runtime(self.bundle.library)

    @functools.cached_property
    def suite(self) -> Any:
        return import_suite(self.bundle.suite)

    def prepare(self, name: str, size: str) -> Facts:
        Prepared(self.scratch, name, size).write()
        return {}

    def check_workload(self, name: str, size: str, target: str) -> Facts:
        """Calls it with two sets of inputs in turn, in the same buffers."""
        prepared = Prepared(self.scratch, name, size)
        workload = prepared.workload
        inputs = [workload.draw_inputs(seed) * workload.copies for seed in SEEDS]
        firsts: list[list[NDArray[Any]]] = []
        errors, start = [], time.perf_counter()

        with self._load_workload(prepared, target) as loaded:
            facts = describe_code(loaded.content) | {"load_seconds": time.perf_counter() - start}
            # Under a budget a call is long, and replays its loop's launches anyway.
            for number in range(len(SEEDS) if workload.budget_bytes else CALLS):
                seed, when = number % len(SEEDS), f"call {number + 1}"
                loaded.write(inputs[seed])
                loaded.poison(POISONS[number // len(SEEDS) % len(POISONS)])
                facts["call_seconds"] = time_call(loaded)

                results = loaded.results()
                if seed == len(firsts):
                    errors.append(prepared.judge(results, seed, when))
                    firsts.append(results)
                elif not all(map(are_same_bits, results, firsts[seed])):
                    prepared.judge(results, seed, when)
                    raise WrongResult(f"{when}: other bits than call {seed + 1}, on its inputs")

        if workload.budget_bytes:
            facts["peak_bytes"] = self._measure_peak(prepared, target)
            if facts["peak_bytes"] > workload.budget_bytes:
                raise WrongResult(f"used {facts['peak_bytes']} bytes of {workload.budget_bytes}")
        return facts | {"error": max(errors)}

    def check_case(self, shard: int, name: str, target: str) -> Facts:
        """A conformance case has one set of inputs. Every call's results are judged."""
        case, content = self._find_case(shard, name, target)
        if not content.startswith(MODULE_MAGIC):
            raise TegulaError(f"it did not compile: {content.decode()}")

        self._open(target)
        with Loaded(self.runtime, content, device_of(target)) as loaded:
            arguments, results = (
                [Type(x.element, x.values.dtype, x.values.shape) for x in tensors]
                for tensors in (case.inputs, case.expected)
            )
            loaded.allocate(arguments, results)
            judged: list[bytes] = []
            for number in range(CALLS):
                loaded.write([x.values for x in case.inputs])
                loaded.poison(POISONS[number % len(POISONS)])
                loaded.call()
                made = loaded.results()
                if number > 0 and [x.tobytes() for x in made] == judged:
                    continue
                for index, (got, wanted) in enumerate(zip(made, case.expected, strict=True)):
                    if difference := self.suite.mismatch(case, got, wanted):
                        raise WrongResult(f"call {number + 1}: result {index} {difference}")
                judged = [x.tobytes() for x in made]
        return describe_code(content)

    def enter(self, name: str, size: str, engine: str, platform: str) -> Facts:
        """Gets a target or a peer ready for `time`."""
        if self.entered:
            self.entered[0].close()
        prepared = Prepared(self.scratch, name, size)
        contestant = self._make_contestant(prepared, engine, platform)
        self.entered = contestant, prepared
        contestant.call()
        for _ in range(CALLS - 1):
            if time_call(contestant) > SLOW_SECONDS:
                break
        return {"version": contestant.version}

    def time(self, seconds: float) -> Facts:
        """The median time of one copy. The first third of the calls only raises the clocks."""
        assert self.entered
        contestant, prepared = self.entered
        end = time.perf_counter() + seconds
        samples = [time_call(contestant)]
        while samples[-1] < SLOW_SECONDS and (len(samples) < 3 or time.perf_counter() < end):
            samples.append(time_call(contestant))
        median = statistics.median(samples[len(samples) // 3 :])
        return {"seconds": median / prepared.workload.copies}

    def leave(self) -> Facts:
        """Judges what the last timed call gave."""
        assert self.entered
        (contestant, prepared), self.entered = self.entered, None
        results = contestant.results()
        contestant.close()
        return {"error": prepared.judge(results, 0, "after the timing")}

    def is_sound(self) -> bool:
        """After some errors, a driver fails everything that the process asks of it."""
        try:
            for probe in self.probes.values():
                probe.call()
        except TegulaError:
            return False
        return bool(self.probes)

    def _open(self, target: str) -> None:
        """A device stays open only while a module is loaded, and opening it takes a second."""
        if (device := device_of(target)) not in self.probes:
            probe = Loaded(self.runtime, self.bundle.read_module(PROBE, "small", target), device)
            floats = Type("f32", np.dtype(np.float32), (4,))
            probe.allocate([floats], [floats])
            probe.write([np.ones(4, np.float32)])
            self.probes[device] = probe

    def _load_workload(self, prepared: Prepared, target: str) -> TegulaContestant:
        self._open(target)
        content = self.bundle.read_module(prepared.name, prepared.size, target)
        loaded = TegulaContestant(self.runtime, content, device_of(target), prepared.parameters)
        arguments, results = prepared.types()
        loaded.allocate(arguments * prepared.workload.copies, results * prepared.workload.copies)
        return loaded

    def _make_contestant(self, prepared: Prepared, engine: str, platform: str) -> Contestant:
        workload = prepared.workload
        if engine == "xla":
            from .in_jax import XlaContestant

            return XlaContestant(workload, platform)
        if engine in ("pytorch", "torch.compile"):
            from .in_pytorch import PyTorchContestant, set_up_process

            set_up_process()
            return PyTorchContestant(workload, platform, is_compiled=engine == "torch.compile")

        loaded = self._load_workload(prepared, engine)
        loaded.write(workload.draw_inputs(0) * workload.copies)
        loaded.poison(POISONS[0])
        return loaded

    def _measure_peak(self, prepared: Prepared, target: str) -> int:
        """Only the command tells how much of the GPU's memory a call took."""
        workload = prepared.workload
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            module = Path(folder, "model.tgm")
            module.write_bytes(self.bundle.read_module(prepared.name, prepared.size, target))
            words = [str(self.bundle.command), "run", str(module), "--print-statistics"]
            words += [f"--parameters={prepared.parameters}"] if prepared.parameters else []
            for name, x in zip(workload.inputs, workload.draw_inputs(0), strict=True):
                Path(folder, f"{name}.bin").write_bytes(x.tobytes())
                sizes = "x".join([*map(str, x.shape), workload.element_of(name)])
                words.append(f"--input={sizes}=@{folder}/{name}.bin")
            words += ["--output="] * len(prepared.expected(0))
            done = subprocess.run(words, capture_output=True, text=True, errors="replace")

        peak = re.search(r"^peak: (\d+) bytes", done.stderr, re.MULTILINE)
        if done.returncode != 0 or not peak:
            raise TegulaError(f"tegula run ended with {done.returncode}: {done.stderr}")
        return int(peak[1])

    def _find_case(self, shard: int, name: str, target: str) -> tuple[Any, bytes]:
        if not self.shard or self.shard[0] != shard:
            cases = {case.name: case for case in self.suite.load(self.bundle.shard_cases(shard))}
            with tarfile.open(self.bundle.shard_modules(shard)) as archive:
                files = ((member.name, archive.extractfile(member)) for member in archive)
                self.shard = shard, cases, {path: file.read() for path, file in files if file}
        return self.shard[1][name], self.shard[2][f"{target}/{name}"]


def answer(tasks: Tasks, task: str, arguments: Facts) -> Outcome:
    try:
        return Outcome("right", facts=getattr(tasks, task)(**arguments))
    except WrongResult as wrong:
        return Outcome("wrong", str(wrong))
    except TegulaError as error:
        return Outcome("failed", str(error))
    except Exception as error:
        traceback.print_exc()
        return Outcome("failed", f"{type(error).__name__}: {error}")


def main() -> None:
    # Whatever a library prints goes to the log, and not among the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    tasks = Tasks(Bundle(Path(sys.argv[1])), Path(sys.argv[2]))
    for line in sys.stdin:
        outcome = answer(tasks, **json.loads(line))
        goes_on = outcome.verdict != "failed" or tasks.is_sound()
        print(json.dumps([asdict(outcome), goes_on]), file=answers, flush=True)


if __name__ == "__main__":
    main()
