"""Finds an engine's fastest correct setting for a model, and keeps what it compiled for it.

    MODEL/ENGINE/trials.json    the engine's version, and how each setting did
    MODEL/ENGINE/N/             what the setting number N compiled, while it is the best

Settings are compared by the CPU time of a call on one core, which other load disturbs least. The
machine's speed drifts by more than settings differ, so each takes turns with the best so far.
"""

import json
import shutil
import statistics
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.contestant import Contestant, Judge, largest_error
from benchmarks.engines import find_engine
from benchmarks.engines.engine import Engine
from benchmarks.export import Export
from benchmarks.measure import Cost
from benchmarks.process import ChildError, run_in_child
from benchmarks.results import UNTRIED

TRIAL_TURNS = 3
TURN_SECONDS = 0.2


@dataclass
class Trial:
    setting: str
    compile_cost: Cost | None = None
    call_seconds: float = 0  # At the speed that the machine had in the first trial.
    failure: str = ""


def time_turn(contestant: Contestant) -> float:
    return min(contestant.take_turn(TURN_SECONDS, time.process_time))


class Tuning:
    def __init__(
        self,
        engine_name: str,
        export: Export,
        engine: Engine | None = None,
        judge: Judge = largest_error,
    ) -> None:
        """Without an `engine`, it is the one that is listed under that name."""
        self.engine_name, self._judge = engine_name, judge
        self.engine, self.export = engine or find_engine(engine_name), export
        self.trials: list[Trial] = []
        self._folder = export.folder / engine_name
        self._record = self._folder / "trials.json"

        saved = json.loads(self._record.read_text()) if self._record.exists() else {}
        if saved.get("version") != self.engine.version():
            shutil.rmtree(self._folder, ignore_errors=True)
            return
        for fields in saved["trials"]:
            cost = fields.pop("compile_cost")
            self.trials.append(Trial(**fields, compile_cost=cost and Cost(**cost)))

    def best(self) -> Trial:
        """The fastest trial, or the first if all failed."""
        trials = self.trials or [Trial("", failure=UNTRIED)]
        return min(trials, key=lambda trial: (bool(trial.failure), trial.call_seconds))

    def start(self, trial: Trial, cpus: list[int]) -> Contestant:
        folder = self.folder_of(trial)
        return Contestant(self.engine, self.export, trial.setting, folder, cpus, self._judge)

    def folder_of(self, trial: Trial) -> Path:
        return self._folder / str(self.trials.index(trial))

    def try_settings(self, limit: int, cpus: list[int]) -> None:
        """Tries those of the first `limit` settings that have not been tried before."""
        settings = self.engine.settings(self.export.name)
        for setting in settings[:limit]:
            if any(trial.setting == setting for trial in self.trials):
                continue
            print(f"{self.export.name}: {self.engine_name}, {setting}", file=sys.stderr)
            leader = self.best()
            self.trials.append(Trial(setting))
            self._try(self.trials[-1], leader, cpus, has_rivals=len(settings) > 1)
            self._save()

    def _try(self, trial: Trial, leader: Trial, cpus: list[int], has_rivals: bool) -> None:
        folder = self.folder_of(trial)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            trial.compile_cost = run_in_child(
                lambda: self.engine.compile(self.export, trial.setting, folder), cpus
            )
            if has_rivals:
                trial.call_seconds = self._time_beside(trial, leader, cpus[-1:])
        except ChildError as error:
            trial.failure = str(error)

    def _time_beside(self, trial: Trial, leader: Trial, cpus: list[int]) -> float:
        with self.start(trial, cpus) as challenger:
            challenger.check()
            if leader.failure:
                return time_turn(challenger)
            with self.start(leader, cpus) as holder:
                holder.check()
                ratios = [time_turn(challenger) / time_turn(holder) for _ in range(TRIAL_TURNS)]
        return leader.call_seconds * statistics.median(ratios)

    def _save(self) -> None:
        trials = [asdict(trial) for trial in self.trials]
        record = {"version": self.engine.version(), "trials": trials}
        self._record.write_text(json.dumps(record, indent=1))
        for trial in self.trials:
            if trial is not self.best():
                shutil.rmtree(self.folder_of(trial), ignore_errors=True)
