"""Turns a run into Markdown: for each precision, the times with Tegula's lead, and the errors."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace

from benchmarks.published.catalog import MODELS
from benchmarks.published.contenders import Contender
from benchmarks.report import milliseconds, table
from benchmarks.results import Run


def times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else ""


def summarize(subject: str, ratios: dict[str, float | None]) -> Iterator[str]:
    """Says so if some model has no ratio, since leaving it out may flatter the mean."""
    known = {model: ratio for model, ratio in ratios.items() if ratio}
    if not known:
        return
    worst = min(known, key=known.__getitem__)
    yield (
        f"- {subject}: {times(statistics.geometric_mean(known.values()))} in the geometric mean of "
        f"{len(known)} of {len(ratios)} models. The worst is {worst}, at {times(known[worst])}."
    )


@dataclass(frozen=True)
class Section:
    """The contenders of one precision."""

    run: Run
    contenders: list[Contender]

    @property
    def precision(self) -> str:
        return self.contenders[0].precision

    @property
    def ours(self) -> list[Contender]:
        return [x for x in self.contenders if not x.listing.is_peer]

    @property
    def models(self) -> list[str]:
        return [x.model for x in self.run.measurements if x.engine == self.contenders[0].name]

    @property
    def baseline(self) -> Contender:
        return replace(self.contenders[0], engine="tegula", precision="f32")

    def ratio(self, model: str, ours: Contender, rivals: list[Contender]) -> float | None:
        """How many times as fast it is as the fastest rival that worked."""
        seconds = self.run.seconds(model, ours.name)
        theirs = [found for x in rivals if (found := self.run.seconds(model, x.name))]
        return min(theirs) / seconds if seconds and theirs else None

    def lead(self, model: str, ours: Contender) -> float | None:
        return self.ratio(model, ours, [x for x in self.contenders if x.listing.is_peer])

    def time_table(self) -> str:
        columns = {x.listing.title: x for x in self.contenders}
        if self.ours and self.precision != "f32":
            columns = {"Tegula, f32": self.baseline} | columns
        leads = [x.listing.title.replace("Tegula", "Lead") for x in self.ours]

        def row(model: str) -> list[str]:
            seconds = [self.run.seconds(model, x.name) for x in columns.values()]
            cells = [milliseconds(x) if x else "failed" for x in seconds]
            ratios = [times(self.lead(model, x)) for x in self.ours]
            return [f"{model} ({MODELS[model].shape})", *cells, *ratios]

        return table(["Model", *columns, *leads], map(row, self.models))

    def error_table(self) -> str:
        def row(model: str) -> list[str]:
            found = [self.run.find(model, x.name) for x in self.contenders]
            return [model, *("failed" if x.failure else f"{x.error:.2g}" for x in found if x)]

        header = ["Relative error", *(x.listing.title for x in self.contenders)]
        return table(header, map(row, self.models))

    def remarks(self) -> Iterator[str]:
        for ours in self.ours:
            leads = {model: self.lead(model, ours) for model in self.models}
            yield from summarize(f"{ours.listing.title} against the fastest peer", leads)
            if self.precision != "f32":
                gains = {model: self.ratio(model, ours, [self.baseline]) for model in self.models}
                yield from summarize(f"{ours.listing.title} against its own f32", gains)

        titles = {x.name: x.listing.title for x in self.contenders}
        for x in self.run.measurements:
            if x.failure and x.engine in titles:
                yield f"- {titles[x.engine]} failed on {x.model}: `{x.failure}`"

    def describe(self) -> str:
        heading = f"### {self.precision}, in milliseconds"
        parts = [heading, self.time_table(), "\n".join(self.remarks()), self.error_table()]
        return "\n\n".join(filter(None, parts))


def describe_run(run: Run, contenders: list[Contender]) -> str:
    versions = ", ".join(f"{engine} {version}" for engine, version in run.versions.items())
    parts = [f"{run.processor}, {run.threads} threads, target {contenders[0].target}: {versions}."]
    for precision in dict.fromkeys(x.precision for x in contenders):
        section = Section(run, [x for x in contenders if x.precision == precision])
        if section.models:
            parts.append(section.describe())
    return "\n\n".join(parts)
