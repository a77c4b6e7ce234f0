"""Turns a results file into Markdown tables, and with --page puts them and a chart in the docs."""

import argparse
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from benchmarks.results import UNTRIED, Measurement, Run, load_runs

ENGINE_TITLES = {
    "tegula": "Tegula",
    "iree": "IREE",
    "xla": "XLA",
    "onnxruntime": "ONNX Runtime",
    "torch-eager": "PyTorch",
    "torch-compile": "torch.compile",
}
GENERATED = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
CHART = "performance.svg"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str = "--:") -> str:
    rule = ["---"] + [align] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def suite_models(run: Run) -> list[str]:
    """Those that every engine was given, so without Tegula's variations."""
    models = dict.fromkeys(x.model for x in run.measurements)
    return [model for model in models if all(run.find(model, e) for e in run.versions)]


def lead(run: Run, model: str) -> float | None:
    """How many times as fast as the fastest peer Tegula is."""
    ours = run.seconds(model)
    theirs = [t for peer in run.versions if peer != "tegula" and (t := run.seconds(model, peer))]
    return min(theirs) / ours if ours and theirs else None


def engine_cells(run: Run, model: str, describe: Callable[[Measurement], str]) -> list[str]:
    found = [run.find(model, engine) for engine in run.versions]
    words = {UNTRIED: UNTRIED}
    return [words.get(x.failure, "failed") if x.failure else describe(x) for x in found if x]


def engine_table(run: Run, describe: Callable[[Measurement], str]) -> str:
    rows = ([model, *engine_cells(run, model, describe)] for model in suite_models(run))
    return table(["Model", *(ENGINE_TITLES[engine] for engine in run.versions)], rows)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.0f}" if seconds >= 0.1 else f"{seconds * 1e3:#.3g}"


def time_row(run: Run, model: str) -> list[str]:
    fastest = min(filter(None, (run.seconds(model, engine) for engine in run.versions)), default=0)

    def describe(x: Measurement) -> str:
        text = milliseconds(x.median_seconds)
        return f"**{text}**" if x.median_seconds == fastest else text

    ratio, share = lead(run, model), ""
    if (ours := run.find(model, "tegula")) and not ours.failure:
        share = f"{ours.operations / ours.median_seconds / (run.fma_peak_gflops * 1e9):.0%}"
    return [model, *engine_cells(run, model, describe), f"{ratio:.2f}x" if ratio else "", share]


def time_table(run: Run) -> str:
    header = ["Model", *(ENGINE_TITLES[e] for e in run.versions), "Lead", "Tegula's share of peak"]
    return table(header, (time_row(run, model) for model in suite_models(run)))


def lead_figures(run: Run) -> Iterator[tuple[str, str]]:
    leads = {model: ratio for model in suite_models(run) if (ratio := lead(run, model))}
    if not leads:
        return
    mean = statistics.geometric_mean(leads.values())
    yield f"Lead over the fastest peer, geometric mean of {len(leads)} models", f"{mean:.2f}x"

    larger = [ratio for model, ratio in leads.items() if model != "mlp-tiny"]
    if 0 < len(larger) < len(leads):
        mean = statistics.geometric_mean(larger)
        yield "The same without mlp-tiny, which times only the call", f"{mean:.2f}x"
    if untried := sum(x.failure == UNTRIED for x in run.measurements):
        yield "Pairs of peer and model that were not run, and so are not in the lead", str(untried)
    yield "Models where a peer is faster", ", ".join(m for m in leads if leads[m] < 1) or "none"


def variation_figures(run: Run) -> Iterator[tuple[str, str]]:
    if (decode := run.find("gpt2-decode", "tegula")) and not decode.failure:
        # Each weight takes four bytes and two operations. Attention reads the cache likewise.
        rate = 2 * decode.operations / decode.median_seconds / 1e9
        share = f"{rate:.1f} GB/s, {rate / run.read_bandwidth_gbs:.0%} of the read bandwidth"
        yield "GPT-2 decode, streaming its weights and cache", share
        for name in ("int8", "int4"):
            if seconds := run.seconds(f"gpt2-decode-{name}"):
                gain = f"{decode.median_seconds / seconds:.2f}x as fast as f32"
                yield f"GPT-2 decode with {name} weights", f"{milliseconds(seconds)} ms, {gain}"

    static, dynamic = run.seconds("gpt2-prefill"), run.seconds("gpt2-prefill-dynamic")
    if static and dynamic:
        yield "GPT-2 prefill with a dynamic length", f"{dynamic / static - 1:+.1%} time"

    if run.c_call_nanoseconds is not None:
        call = f"{run.c_call_nanoseconds / 1e3:.2f} µs, {run.c_call_allocations} allocations"
        yield "A warm call of mlp-tiny through the C API", call


def scaling_figures(run: Run) -> Iterator[tuple[str, str]]:
    gains = {}
    for model in suite_models(run):
        one, two = run.seconds(model, threads=1), run.seconds(model, threads=2)
        if one and two:
            gains[model] = one / two
    if gains:
        yield "Two threads against one", ", ".join(f"{m} {x:.2f}x" for m, x in gains.items())


def compile_figures(run: Run) -> Iterator[tuple[str, str]]:
    ratios = {}
    for model in suite_models(run):
        ours, theirs = run.find(model, "tegula"), run.find(model, "iree")
        if ours and theirs and not ours.failure and not theirs.failure:
            ratios[model] = ours.quickest_compile_cpu_seconds / theirs.quickest_compile_cpu_seconds
    if ratios:
        worst = max(ratios, key=ratios.__getitem__)
        spread = f"from {min(ratios.values()):.0%} to {ratios[worst]:.0%} ({worst})"
        yield "CPU time to compile, as a share of IREE's at its quickest setting", spread


def describe_run(run: Run) -> str:
    """The times, the figures that follow from them, and every failure."""
    figures = [
        *lead_figures(run),
        *variation_figures(run),
        *scaling_figures(run),
        *compile_figures(run),
    ]
    failures = [
        f"- {ENGINE_TITLES[x.engine]} failed on {x.model}: `{x.failure}`"
        for x in run.measurements
        if x.failure not in ("", UNTRIED) and x.threads == run.threads
    ]
    parts = [
        f"## On {run.threads} {'threads' if run.threads > 1 else 'thread'}",
        f"{run.processor}: an FMA peak of {run.fma_peak_gflops:.0f} GFLOP/s and a read bandwidth "
        f"of {run.read_bandwidth_gbs:.1f} GB/s.\nMilliseconds a call. The lead is the fastest "
        "peer's time over Tegula's.",
        time_table(run),
        table(["Figure", "Measured"], figures, align="---") if figures else "",
        "\n".join(failures),
    ]
    return "\n\n".join(filter(None, parts))


def describe_costs(run: Run) -> str:
    def compiling(x: Measurement) -> str:
        cost = x.compile_cost
        return f"{cost.cpu_seconds:.1f} s, {cost.peak_bytes >> 20} MiB" if cost else ""

    def setting(x: Measurement) -> str:
        return f"{x.setting.replace('--iree-', '')} (of {x.settings_tried})"

    versions = ", ".join(f"{ENGINE_TITLES[name]} {text}" for name, text in run.versions.items())
    parts = [
        "## Compiling",
        "CPU time and peak memory, at each engine's fastest setting.",
        engine_table(run, compiling),
        "## Memory",
        "MiB of resident memory that loading a model and calling it add to a process, at most.",
        engine_table(run, lambda x: str(x.peak_bytes >> 20)),
        "## Settings",
        f"{versions}.\nThe fastest setting of each, and how many were tried.",
        engine_table(run, setting),
    ]
    return "\n\n".join(parts)


def update_page(page: Path, runs: list[Run], text: str) -> None:
    from benchmarks.chart import draw_chart  # Only this needs matplotlib.

    before = page.read_text()
    if not GENERATED.search(before):
        raise SystemExit(f"{page} has no place marked for the results")
    draw_chart(runs[0], suite_models(runs[0]), ENGINE_TITLES, page.with_name(CHART))
    image = f"![Each engine's speed on each model, against the fastest peer's]({CHART})"
    page.write_text(GENERATED.sub(lambda _: f"{image}\n\n{text}\n", before))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="written by benchmarks.run")
    parser.add_argument("--page", type=Path, help="docs/performance.md, to update it")
    options = parser.parse_args()

    runs = [run for path in options.results for run in load_runs(path)]
    text = "\n\n".join([*map(describe_run, runs), describe_costs(runs[0])])
    if options.page:
        update_page(options.page, runs, text)
    else:
        print(text)


if __name__ == "__main__":
    main()
