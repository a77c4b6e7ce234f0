"""What is printed last, and the exit code. It is short, since often only a log's end is kept."""

from collections import Counter
from collections.abc import Iterator

from .report import PEERS, Report, as_time, count_verdicts, shorten
from .workload import Workload
from .workloads import BANDWIDTH, WORKLOADS

PASSED, FAILED, INCOMPLETE = 0, 1, 3
HOPPER = "cuda:sm_90a"
MOST_FAULTS_LISTED = 8
# Between an engine's turns. A guess at what is more than noise.
WIDE_SPREAD = 0.05


def workload_of(report: Report, name: str, target: str) -> Workload:
    return WORKLOADS[name][report.devices[target].size]


def cell(report: Report, name: str, engine: str) -> str:
    timing = report.timings.get(name, {}).get(engine)
    if timing and (seconds := report.seconds(name, engine)):
        turns = timing.facts["turns"]
        mark = "~" if max(turns) - min(turns) > WIDE_SPREAD * seconds else ""
        return mark + as_time(seconds) + ("!" if timing.verdict == "wrong" else "")
    if engine in PEERS:
        return timing.verdict if timing else ""
    outcome = timing if timing and timing.is_fault() else report.checks[name][engine]
    return outcome.verdict.upper() if outcome.is_fault() else outcome.verdict


def rate(report: Report, name: str) -> str:
    """Of Tegula's fastest target."""
    times = [(x, target) for target in report.checks[name] if (x := report.seconds(name, target))]
    if not times:
        return ""
    seconds, target = min(times)
    workload = workload_of(report, name, target)
    if workload.operations:
        return f"{workload.operations / seconds / 1e12:.3g} TFLOP/s"
    if not workload.moved_bytes:
        return ""

    speed = workload.moved_bytes / seconds
    streams = [x for y in report.timings.get(BANDWIDTH, {}) if (x := report.seconds(BANDWIDTH, y))]
    if not streams:
        return f"{speed / 1e9:.0f} GB/s"
    bandwidth = workload_of(report, BANDWIDTH, target).moved_bytes / min(streams)
    return f"{speed / 1e9:.0f} GB/s, {speed / bandwidth:.0%}"


def table(report: Report) -> Iterator[str]:
    peers = [peer for peer in PEERS if any(peer in x for x in report.timings.values())]
    engines = [*report.ready_devices(), *peers]
    rows = [["", *engines, "best rate" if report.timings else ""]]
    for name in report.checks:
        rows.append([name, *(cell(report, name, x) for x in engines), rate(report, name)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
    if report.timings:
        yield f"A time is of a right result. A share is of the fastest `{BANDWIDTH}`."
        yield f"~: its turns differ by over {WIDE_SPREAD:.0%}. !: this peer misses the tolerance."


def judge_bar(report: Report, name: str, target: str) -> str:
    workload, outcome = workload_of(report, name, target), report.checks[name][target]
    if outcome.is_fault() or report.timings.get(name, {}).get(target, outcome).is_fault():
        return "NOT MET"
    if report.devices[target].is_emulated or not outcome.is_right():
        return "unmeasured"
    if not workload.bar:
        return f"met ({outcome.facts['peak_bytes'] / 2**20:.0f} MiB)"

    own = report.seconds(name, target)
    peers = [x for peer in workload.bar.peers if (x := report.seconds(name, peer))]
    if not own or not peers:
        return "unmeasured"
    share = min(peers) / own
    if share < workload.bar.share:
        return f"NOT MET ({share:.1%})"
    is_whole = len(peers) == len(workload.bar.peers)
    return f"met ({share:.1%})" if is_whole else f"undecided ({share:.1%}, with a peer missing)"


def bars(report: Report) -> Iterator[str]:
    for name, by_target in report.checks.items():
        workload = WORKLOADS[name]["full"]
        if workload.bar:
            fastest = "the faster of " if len(workload.bar.peers) > 1 else ""
            goal = f"at {workload.bar.share:.0%} of {fastest}{' and '.join(workload.bar.peers)}"
        elif workload.budget_bytes:
            goal = f"within {workload.budget_bytes / 2**20:.0f} MiB"
        else:
            continue
        verdicts = (f"{target} {judge_bar(report, name, target)}" for target in by_target)
        yield f"{name} {goal}: {'; '.join(verdicts)}"


def hopper_verdict(report: Report) -> str:
    device = report.devices[HOPPER]
    outcomes = [outcome for _, target, outcome in report.outcomes() if target == HOPPER]
    counts = Counter(outcome.verdict for outcome in outcomes)
    with_wgmma = sum(bool(x.facts.get("has_wgmma")) for x in outcomes)
    objections = {
        "it did not run": device.state != "ready",
        "checks failed": any(outcome.is_fault() for outcome in outcomes),
        "the device is emulated": device.is_emulated,
        f"{counts['unreached']} checks were not reached": counts["unreached"] > 0,
        "no module that was checked uses wgmma": with_wgmma == 0,
    }
    for objection, holds in objections.items():
        if holds:
            return f"{HOPPER} is NOT confirmed: {objection}"
    return f"{HOPPER} is confirmed: {counts['right']} checks are right, {with_wgmma} with wgmma"


def conclude(report: Report) -> tuple[int, str]:
    counts = Counter(outcome.verdict for _, _, outcome in report.outcomes())
    faults = counts["wrong"] + counts["failed"]
    faults += sum(device.state == "failed" for device in report.devices.values())
    if faults:
        return FAILED, f"FAILED: {faults} faults, and {counts['right']} checks are right"
    if not report.ready_devices():
        return FAILED, "FAILED: no GPU could be used"
    if not counts["right"]:
        return FAILED, "FAILED: nothing was checked"
    if counts["unreached"]:
        return (
            INCOMPLETE,
            f"INCOMPLETE: no fault, but {counts['unreached']} checks were not reached",
        )
    if all(device.is_emulated for device in report.ready_devices().values()):
        return PASSED, f"PASSED, but only on emulated devices: {counts['right']} checks are right"
    return PASSED, f"PASSED: {counts['right']} checks are right"


def summarize(report: Report) -> Iterator[str]:
    for target, device in report.devices.items():
        note = f"; emulated, so with {device.size} sizes and no times" if device.is_emulated else ""
        yield f"{target}: {device.state}: {shorten(device.description, 300)}{note}"
    if report.ready_devices() and report.checks:
        yield from ("", *table(report), "", *bars(report))
    for target in report.ready_devices():
        cases = report.cases.get(target)
        yield f"conformance on {target}: {count_verdicts(cases) if cases else 'no cases'}"
    if HOPPER in report.devices:
        yield hopper_verdict(report)

    untimed = [
        name
        for name, by_target in report.checks.items()
        if any(
            x.is_right() and not report.devices[target].is_emulated
            for target, x in by_target.items()
            if cell(report, name, target) == "right"
        )
    ]
    if untimed:
        yield f"Timings that were not reached: {', '.join(untimed)}"
    faults = [row for row in report.outcomes() if row[2].is_fault()]
    for name, target, outcome in faults[:MOST_FAULTS_LISTED]:
        yield f"{outcome.verdict.upper()} {name} on {target}: {shorten(outcome.detail, 200)}"
    yield f"All results are in {report.folder / 'results.json'}"
    yield conclude(report)[1]
