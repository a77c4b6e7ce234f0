"""The order of the work, within a deadline.

Checks run side by side, since most of their time goes to the driver's compiler and to NumPy, and
meanwhile `torch.compile` compiles the models. A timing needs the machine to itself. So for each
workload all engines get ready at once, and then take turns while every other process waits.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TypeVar

from .layout import Manifest, device_of
from .report import Report
from .workers import Outcome, Worker, Workplace
from .workloads import WORKLOADS

Item = TypeVar("Item")

# The share of the time after which conformance and `torch.compile` make way for the timings.
CHECKING_SHARE = 0.45
# Multiples of the patience for a conformance case: for a workload's check, for that of one under a
# budget, and for an engine's compiling of one with a bar.
WORKLOAD_PATIENCE = 3
BUDGET_PATIENCE = 6
COMPILING_PATIENCE = 4
# Each engine is timed this often, so that the spread shows.
TURNS = 2

# The driver's cache of compiled PTX has one lock, and no case is loaded twice.
FOR_CASES = {"CUDA_CACHE_DISABLE": "1", "OPENBLAS_NUM_THREADS": "1"}
FOR_REFERENCES = {"OPENBLAS_NUM_THREADS": "4"}
# JAX would take most of the GPU's memory, and each PyTorch a compiling process for each core.
FOR_ENGINES = {
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TORCHINDUCTOR_COMPILE_THREADS": "4",
}


@dataclass(frozen=True)
class Settings:
    peers: list[str]
    jobs: int
    patience: float
    turn_seconds: float
    peer_platform: str = "cuda"


def side_by_side(work: Callable[[Item], object], items: Iterable[Item]) -> None:
    listed = list(items)
    with ThreadPoolExecutor(max(1, len(listed))) as pool:
        list(pool.map(work, listed))


class Campaign:
    """Does what the report lists as not reached."""

    def __init__(
        self, workplace: Workplace, manifest: Manifest, settings: Settings, report: Report
    ) -> None:
        self.workplace, self.manifest, self.settings = workplace, manifest, settings
        self.report, self.devices = report, report.ready_devices()
        self.timed = [target for target, x in self.devices.items() if not x.is_emulated]
        self.workers: dict[str, Worker] = {}
        self.references: dict[tuple[str, str], Future[Outcome]] = {}
        self.compiled: dict[str, Outcome] = {}
        # Should time run out, the best target of each driver is done.
        by_rank = sorted(report.cases, key=lambda x: x not in (next(iter(report.cases)), "vulkan"))
        self.shards = deque((shard, x) for x in by_rank for shard in range(len(manifest.shards)))
        self.cleanup = ExitStack()

    def run(self) -> None:
        names = list(self.report.checks)
        long = [name for name in names if WORKLOADS[name]["full"].budget_bytes]
        usual = [name for name in names if name not in long]
        with_bars = [name for name in usual if WORKLOADS[name]["full"].bar]
        targets = list(self.devices)

        with self.cleanup:
            self._check_side_by_side(usual, long)
            for name in with_bars:
                self._time(name)
            self._check_alone(long, targets[:1])
            for name in (name for name in usual if name not in with_bars):
                self._time(name)
            self._check_cases(1)
            self._check_alone(long, targets[1:])

    def _worker(self, role: str) -> Worker:
        if role not in self.workers:
            self.workers[role] = self.cleanup.enter_context(Worker(self.workplace, FOR_ENGINES))
        return self.workers[role]

    def _check_side_by_side(self, usual: list[str], long: list[str]) -> None:
        def check_all(target: str) -> None:
            for name in usual:
                self._check(name, target)

        sizes = sorted({device.size for device in self.devices.values()})
        to_compile = [name for name in usual if "torch.compile" in self._peers_of(name)]
        reference_jobs = max(1, self.settings.jobs // 3)
        with (
            ThreadPoolExecutor(reference_jobs) as preparing,
            ThreadPoolExecutor(len(to_compile) + len(self.devices) + 1) as pool,
        ):
            # With several at a time, the longest must not come last.
            for name in long + usual if reference_jobs > 1 else usual + long:
                for size in sizes:
                    self.references[name, size] = preparing.submit(self._prepare, name, size)
            lanes = [pool.submit(self._compile_ahead, name) for name in to_compile]
            lanes += [pool.submit(check_all, target) for target in self.devices]
            lanes.append(pool.submit(self._check_cases, CHECKING_SHARE))
            for lane in lanes:
                lane.result()

    def _prepare(self, name: str, size: str) -> Outcome:
        with Worker(self.workplace, FOR_REFERENCES) as worker:
            return worker.ask("prepare", self.workplace.deadline.seconds, name=name, size=size)

    def _check(self, name: str, target: str) -> None:
        size = self.devices[target].size
        outcome = self.references[name, size].result()
        if outcome.is_right():
            factor = BUDGET_PATIENCE if WORKLOADS[name][size].budget_bytes else WORKLOAD_PATIENCE
            patience, worker = factor * self.settings.patience, self._worker(target)
            outcome = worker.ask("check_workload", patience, name=name, size=size, target=target)
        self.report.add_check(name, target, outcome)

    def _check_alone(self, names: list[str], targets: list[str]) -> None:
        """A call that takes seconds is timed by its check."""
        for name in names:
            for target in targets:
                self._check(name, target)
                outcome = self.report.checks[name][target]
                if outcome.is_right() and target in self.timed:
                    facts = {"turns": [outcome.facts["call_seconds"]]}
                    self.report.add_timings(name, {target: Outcome("right", facts=facts)})

    def _check_cases(self, share: float) -> None:
        """Goes on until that share of the time has passed."""

        def check_shards(_: int) -> None:
            with Worker(self.workplace, FOR_CASES) as worker:
                while not self.workplace.deadline.has_passed(share):
                    try:
                        shard, target = self.shards.popleft()
                    except IndexError:
                        return
                    self._check_shard(worker, shard, target, share)

        if self.shards:
            side_by_side(check_shards, range(self.settings.jobs))
            self.report.say_conformance()

    def _check_shard(self, worker: Worker, shard: int, target: str, share: float) -> None:
        planned, patience = self.report.cases[target], self.settings.patience
        for name in self.manifest.shards[shard]:
            if name not in planned or planned[name].verdict != "unreached":
                continue
            if self.workplace.deadline.has_passed(share):
                self.shards.appendleft((shard, target))
                return
            outcome = worker.ask("check_case", patience, shard=shard, name=name, target=target)
            if outcome.verdict == "wrong" and name in self.manifest.known:
                outcome.verdict = "known"
            self.report.add_case(name, target, outcome)

    def _peers_of(self, name: str) -> list[str]:
        """They run on CUDA, so they say nothing of a machine that has only Vulkan."""
        if not any(device_of(target) == "cuda" for target in self.timed):
            return []
        return [peer for peer in WORKLOADS[name]["full"].peers if peer in self.settings.peers]

    def _worker_of(self, engine: str, name: str) -> Worker:
        return self._worker(f"{engine} {name}" if engine == "torch.compile" else engine)

    def _enter(self, engine: str, name: str, share: float = 1) -> Outcome:
        factor = COMPILING_PATIENCE if WORKLOADS[name]["full"].bar else 1
        return self._worker_of(engine, name).ask(
            "enter",
            factor * self.settings.patience,
            share,
            name=name,
            size=self.devices[self.timed[0]].size,
            engine=engine,
            platform=self.settings.peer_platform,
        )

    def _compile_ahead(self, name: str) -> None:
        self.compiled[name] = self._enter("torch.compile", name, CHECKING_SHARE)

    def _time(self, name: str) -> None:
        targets = [x for x in self.timed if self.report.checks[name][x].is_right()]
        if not targets:
            return
        engines = [*targets, *self._peers_of(name)]
        outcomes: dict[str, Outcome] = {}

        def enter(engine: str) -> None:
            is_ahead = engine == "torch.compile"
            outcomes[engine] = self.compiled[name] if is_ahead else self._enter(engine, name)

        def ask(engine: str, task: str, **arguments: float) -> Outcome:
            if outcomes[engine].is_right():
                patience = WORKLOAD_PATIENCE * self.settings.patience
                answer = self._worker_of(engine, name).ask(task, patience, 1, **arguments)
                outcomes[engine] = Outcome(
                    answer.verdict, answer.detail, outcomes[engine].facts | answer.facts
                )
            return outcomes[engine]

        side_by_side(enter, engines)
        for engine in engines * TURNS:
            facts = ask(engine, "time", seconds=self.settings.turn_seconds).facts
            if "seconds" in facts:
                facts["turns"] = [*facts.get("turns", []), facts.pop("seconds")]
        side_by_side(lambda engine: ask(engine, "leave"), engines)

        if "torch.compile" in engines:
            self._worker_of("torch.compile", name).stop()
        self.report.add_timings(name, {engine: outcomes[engine] for engine in engines})


def default_jobs() -> int:
    """Each holds a context of the driver's, of some hundred MB. Other work needs cores too."""
    return max(1, min(12, len(os.sched_getaffinity(0)) * 2 // 3))
