"""Turns each part's measurements into Markdown."""

import statistics
from collections.abc import Sequence

from benchmarks.language.loading import ANSWER_LENGTH, PROMPT_LENGTH, Load, Loading
from benchmarks.language.quality import Quality
from benchmarks.language.speed import Speed
from benchmarks.published.report import times
from benchmarks.report import table


def megabytes(size_bytes: float) -> str:
    return f"{size_bytes / 1e6:,.0f}"


def task_table(speeds: Sequence[Speed], read_bandwidth_gbs: float) -> str:
    """They are all of one task."""
    task = speeds[0].task
    header = [task.title, "Tegula", "llama.cpp", "Its flash attention", "Lead"]
    rows = [
        [
            str(x.subject),
            f"{x.tegula:,.0f}",
            f"{x.llama_cpp:,.0f}",
            x.flash_attention,
            times(x.lead),
        ]
        for x in speeds
    ]
    if not task.is_prompt:
        header.append("The bandwidth allows")
        for row, speed in zip(rows, speeds, strict=True):
            row.append(f"{read_bandwidth_gbs * 1e9 / speed.read_bytes:,.0f}")
    return table(header, rows)


def task_summary(speeds: Sequence[Speed]) -> list[str]:
    ours = statistics.geometric_mean(x.tegula for x in speeds)
    theirs = statistics.geometric_mean(x.llama_cpp for x in speeds)
    worst = min(speeds, key=lambda x: x.lead)
    means = [f"{ours:,.0f}", f"{theirs:,.0f}", times(ours / theirs)]
    return [worst.task.title, *means, f"{times(worst.lead)}, {worst.subject}"]


def describe_speed(speeds: Sequence[Speed], read_bandwidth_gbs: float) -> str:
    tasks = dict.fromkeys(x.task for x in speeds)
    groups = [[x for x in speeds if x.task == task] for task in tasks]
    parts = [
        "### Tokens a second",
        table(
            ["Geometric mean", "Tegula", "llama.cpp", "Lead", "Worst"], map(task_summary, groups)
        ),
        *(task_table(group, read_bandwidth_gbs) for group in groups),
        f"The read bandwidth is {read_bandwidth_gbs:.1f} GB/s.",
    ]
    return "\n\n".join(parts)


def describe_quality(results: Sequence[Quality]) -> str:
    baselines = {x.subject.model: x for x in results if x.subject.weights == "Q4_0"}

    def row(x: Quality) -> list[str]:
        cells = [str(x.subject), megabytes(x.size_bytes), f"{x.divergence:.3g}", "", "", "", ""]
        if x.divergence_in_f32:
            cells[3:5] = f"{x.divergence_in_f32:.3g}", times(x.divergence / x.divergence_in_f32)
        if (baseline := baselines.get(x.subject.model)) and baseline.divergence_in_f32:
            cells[5] = times(x.divergence / baseline.divergence_in_f32)
            cells[6] = times(x.size_bytes / baseline.size_bytes)
        return cells

    header = ["Weights", "MB", "Tegula", "In f32 arithmetic", "Ratio"]
    header += ["Against Q4_0 in f32", "Size against Q4_0"]
    return "### Mean KL divergence from the f32 checkpoint\n\n" + table(header, map(row, results))


def describe_loading(results: Sequence[Loading]) -> str:
    def resident(load: Load) -> str:
        ratio = load.generating_bytes / load.needed_bytes
        return f"{megabytes(load.generating_bytes)} ({times(ratio)})"

    def row(x: Loading) -> list[str]:
        seconds = [f"{load.cost.seconds:.1f}" for load in (x.first, x.second)]
        sizes = map(megabytes, [x.first.cost.peak_bytes, x.first.needed_bytes])
        return [str(x.subject), *seconds, *sizes, resident(x.first), resident(x.second)]

    header = ["Weights", "First load, s", "Second, s", "First load's peak, MB"]
    header += ["Weights and cache, MB", "Generating after the first", "After the second"]
    parts = [
        "### Loading and resident memory, beyond the imports",
        table(header, map(row, results)),
        f"Generating is {ANSWER_LENGTH} tokens after a prompt of {PROMPT_LENGTH}.",
    ]
    return "\n\n".join(parts)
