"""What a run of the benchmark found, as it is kept in a JSON file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.measure import Cost

UNTRIED = "not run"  # In place of a failure, where no setting of a peer was tried.


@dataclass
class Measurement:
    model: str
    engine: str
    threads: int
    operations: int
    setting: str = ""
    settings_tried: int = 0
    failure: str = ""  # If it is not empty, the rest mean nothing.
    median_seconds: float = 0
    fastest_seconds: float = 0
    samples: int = 0
    error: float = 0
    peak_bytes: int = 0
    compile_cost: Cost | None = None
    quickest_compile_cpu_seconds: float = 0  # Of all the settings that worked.


@dataclass
class Run:
    """Everything that was timed side by side on one set of CPUs."""

    processor: str
    threads: int
    versions: dict[str, str]
    fma_peak_gflops: float = 0
    read_bandwidth_gbs: float = 0
    c_call_nanoseconds: float | None = None
    c_call_allocations: int = 0
    measurements: list[Measurement] = field(default_factory=list)

    def find(self, model: str, engine: str, threads: int | None = None) -> Measurement | None:
        key = (model, engine, threads or self.threads)
        return next((x for x in self.measurements if (x.model, x.engine, x.threads) == key), None)

    def seconds(
        self, model: str, engine: str = "tegula", threads: int | None = None
    ) -> float | None:
        """The median call, or None if the engine did not run the model or failed on it."""
        found = self.find(model, engine, threads)
        return found.median_seconds if found and not found.failure else None


def save_runs(runs: list[Run], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps([asdict(run) for run in runs], indent=1) + "\n")


def load_runs(path: Path) -> list[Run]:
    runs = []
    for fields in json.loads(path.read_text()):
        measurements = [
            Measurement(**x | {"compile_cost": x["compile_cost"] and Cost(**x["compile_cost"])})
            for x in fields.pop("measurements")
        ]
        runs.append(Run(**fields, measurements=measurements))
    return runs
