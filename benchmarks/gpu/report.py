"""Keeps the outcomes, says each as it comes, and writes them all as JSON."""

import json
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import mean

from .devices import Device
from .workers import Deadline, Outcome

# With the package that each needs.
PEERS = {"pytorch": "torch", "xla": "jax", "torch.compile": "torch"}
# The rest are only in the file.
MOST_FAULTS_SAID = 40
PROGRESS_CASES = 1000
# These are times, which mean nothing on an emulated device.
TIMES = ("load_seconds", "call_seconds")


def shorten(text: str, length: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 3] + "..."


def as_time(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def count_verdicts(outcomes: Mapping[str, Outcome]) -> str:
    counts = Counter(outcome.verdict for outcome in outcomes.values())
    others = [f", {count} {verdict}" for verdict, count in counts.items() if verdict != "right"]
    return f"{counts['right']} of {len(outcomes)} right{''.join(sorted(others))}"


class Report:
    """Every check that is planned starts as not reached."""

    def __init__(self, folder: Path, deadline: Deadline, commit: str) -> None:
        self.folder, self.deadline, self.commit = folder, deadline, commit
        self.devices: dict[str, Device] = {}
        # By workload and then by target or peer, but the cases by target and then by name.
        self.checks: dict[str, dict[str, Outcome]] = {}
        self.timings: dict[str, dict[str, Outcome]] = {}
        self.cases: dict[str, dict[str, Outcome]] = {}
        self.case_count = self.fault_count = 0
        self.lock = threading.RLock()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "log.txt").write_text("")

    def ready_devices(self) -> dict[str, Device]:
        return {target: x for target, x in self.devices.items() if x.state == "ready"}

    def plan(self, workloads: Sequence[str], cases: Mapping[str, Sequence[str]]) -> None:
        targets = self.ready_devices()
        self.checks = {name: {target: Outcome() for target in targets} for name in workloads}
        self.cases = {x: {name: Outcome() for name in names} for x, names in cases.items() if names}

    def seconds(self, name: str, engine: str) -> float | None:
        """A peer's time counts even if it is less exact than Tegula has to be."""
        outcome = self.timings.get(name, {}).get(engine, Outcome())
        if "turns" not in outcome.facts or (outcome.is_fault() and engine not in PEERS):
            return None
        return float(mean(outcome.facts["turns"]))

    def outcomes(self) -> Iterator[tuple[str, str, Outcome]]:
        """The name, the target and the outcome of everything that judges Tegula."""
        for name, by_target in self.checks.items():
            yield from ((name, target, outcome) for target, outcome in by_target.items())
        for name, by_engine in self.timings.items():
            yield from (
                (name, x, y) for x, y in by_engine.items() if x not in PEERS and y.is_fault()
            )
        for target, by_name in self.cases.items():
            yield from ((name, target, outcome) for name, outcome in by_name.items())

    def add_check(self, name: str, target: str, outcome: Outcome) -> None:
        if self.devices[target].is_emulated:
            outcome.facts = {key: x for key, x in outcome.facts.items() if key not in TIMES}
        with self.lock:
            self.checks[name][target] = outcome
            if outcome.is_right():
                self.say(f"{name} on {target}: right, error {outcome.facts['error']:.1e}")
            self._say_fault(name, target, outcome)
            self.save()

    def add_case(self, name: str, target: str, outcome: Outcome) -> None:
        with self.lock:
            self.cases[target][name] = outcome
            self._say_fault(name, target, outcome)
            self.case_count += 1
            if self.case_count % PROGRESS_CASES == 0:
                self.say(f"conformance: {self.case_count} of {sum(map(len, self.cases.values()))}")

    def add_timings(self, name: str, outcomes: Mapping[str, Outcome]) -> None:
        self.timings.setdefault(name, {}).update(outcomes)
        times = [f"{x} {as_time(seconds)}" for x in outcomes if (seconds := self.seconds(name, x))]
        if times:
            self.say(f"{name}: {', '.join(times)}")
        for engine, outcome in outcomes.items():
            self._say_fault(name, engine, outcome)
        self.save()

    def say_conformance(self) -> None:
        for target, outcomes in self.cases.items():
            self.say(f"conformance on {target}: {count_verdicts(outcomes)}")
        self.save()

    def say(self, line: str) -> None:
        is_timed = any(not device.is_emulated for device in self.ready_devices().values())
        self.write(f"[{self.deadline.elapsed():3.0f} s] {line}" if is_timed else line)

    def write(self, text: str) -> None:
        with self.lock, (self.folder / "log.txt").open("a") as log:
            print(text, file=log)
            print(text, flush=True)

    def save(self, **conclusions: object) -> None:
        with self.lock:
            content = {
                "commit": self.commit,
                **conclusions,
                "devices": {target: asdict(device) for target, device in self.devices.items()},
                "checks": self.checks,
                "timings": self.timings,
                "conformance": self.cases,
            }
            draft = self.folder / "results.json.new"
            draft.write_text(json.dumps(content, default=vars))
            draft.replace(self.folder / "results.json")

    def _say_fault(self, name: str, engine: str, outcome: Outcome) -> None:
        if outcome.is_fault():
            self.fault_count += 1
            if self.fault_count <= MOST_FAULTS_SAID:
                self.say(f"{name} on {engine}: {outcome.verdict}: {shorten(outcome.detail, 300)}")
