"""Draws a run as a dot for each engine and model, placed by its speed against the fastest peer."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.results import Run

# Okabe and Ito's colours, which colour-blind readers can tell apart, each with its own shape.
STYLES = {
    "tegula": ("#d55e00", "o", 80),
    "iree": ("#0072b2", "s", 26),
    "xla": ("#009e73", "^", 32),
    "onnxruntime": ("#000000", "D", 22),
    "torch-eager": ("#56b4e9", "v", 32),
    "torch-compile": ("#cc79a7", "P", 36),
}
TICKS = (0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10)  # Anything slower is drawn at the first.


def relative_speeds(run: Run, model: str) -> dict[str, float]:
    times = {engine: t for engine in run.versions if (t := run.seconds(model, engine))}
    peers = [seconds for engine, seconds in times.items() if engine != "tegula"]
    if not peers:
        return {}
    return {engine: max(min(peers) / seconds, TICKS[0]) for engine, seconds in times.items()}


def draw_chart(run: Run, models: list[str], titles: dict[str, str], path: Path) -> None:
    figure = Figure(figsize=(8, 1.3 + 0.3 * len(models)), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"≤{TICKS[0]}x", *(f"{tick}x" for tick in TICKS[1:])])
    axes.minorticks_off()

    speeds = [relative_speeds(run, model) for model in models]
    for engine in run.versions:
        rows = [row for row in range(len(models)) if engine in speeds[row]]
        colour, marker, size = STYLES[engine]
        places = [speeds[row][engine] for row in rows]
        if rows:
            axes.scatter(places, rows, size, colour, marker=marker, label=titles[engine], zorder=3)

    every = [speed for row in speeds for speed in row.values()] or [1]
    axes.set_xlim(min(every) / 1.15, max(every) * 1.15)
    axes.set_xlabel(f"Speed against the fastest peer, on {run.threads} threads (right is faster)")
    axes.set_yticks(range(len(models)), models)
    axes.set_ylim(len(models) - 0.5, -0.5)
    axes.axvline(1, color="#888888", linewidth=1)
    axes.grid(color="#eeeeee")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(STYLES), frameon=False, handletextpad=0)

    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tegula"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
