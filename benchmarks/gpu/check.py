"""Checks Tegula's results on this machine's GPUs, and then times it beside PyTorch and JAX.

The exit code is 0 if every check is right, 3 if some were not reached, and 1 after any fault or if
nothing could be checked. No speed changes it.
"""

import argparse
import importlib.util
import math
import re
import signal
import tempfile
from dataclasses import replace
from pathlib import Path

from .campaign import Campaign, Settings, default_jobs, side_by_side
from .devices import Device, find_device
from .layout import Bundle, Manifest
from .report import PEERS, Report
from .summary import conclude, summarize
from .workers import Deadline, Workplace

# Leaves half a minute of ten for unpacking and for the end.
DEADLINE_SECONDS = 570
EMULATED_CASES = 100


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number above 0, got {text}")
    return float(text)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1, got {text}")
    return int(text)


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def parse_options(manifest: Manifest) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--output", type=Path, default=Path("gpu-results"), help="a folder for the JSON and the log"
    )
    add("--deadline", type=positive, default=DEADLINE_SECONDS, help="in seconds")
    add("--targets", nargs="+", choices=manifest.targets, help="each of these must be able to run")
    add("--workloads", nargs="*", choices=manifest.workloads, default=manifest.workloads)
    add("--cases", type=pattern, default="", help="only the conformance cases that match")
    add("--sample", type=count, help=f"so many cases; all by default, {EMULATED_CASES} if emulated")
    installed = [peer for peer, package in PEERS.items() if importlib.util.find_spec(package)]
    add("--peers", nargs="*", choices=PEERS, default=installed)
    add("--seconds", type=positive, default=0.2, help="of each of an engine's turns")
    add("--patience", type=positive, default=60, help="seconds after which a case counts as hung")
    add("--jobs", type=count, default=default_jobs(), help="processes for the conformance cases")
    return parser.parse_args()


def choose_cases(manifest: Manifest, device: Device, options: argparse.Namespace) -> list[str]:
    names = [name for shard in manifest.shards for name in shard if options.cases.search(name)]
    wanted = min(len(names), options.sample or (EMULATED_CASES if device.is_emulated else math.inf))
    return [names[index * len(names) // int(wanted)] for index in range(int(wanted))]


def find_devices(
    bundle: Bundle, scratch: Path, deadline: Deadline, options: argparse.Namespace
) -> dict[str, Device]:
    targets = [x for x in bundle.read_manifest().targets if x in (options.targets or [x])]
    found: dict[str, Device] = {}

    def find(target: str) -> None:
        device = find_device(bundle, target, scratch, min(options.patience, deadline.seconds))
        is_missed = options.targets and device.state == "unavailable"
        found[target] = replace(device, state="failed") if is_missed else device

    side_by_side(find, targets)
    return {target: found[target] for target in targets}


def main(folder: Path) -> int:
    bundle = Bundle(folder)
    manifest = bundle.read_manifest()
    options = parse_options(manifest)
    deadline = Deadline(options.deadline)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: deadline.end_now())
    try:
        report = Report(options.output, deadline, manifest.commit)
    except OSError as error:
        raise SystemExit(f"cannot write in {options.output}: {error.strerror}") from None

    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        report.devices = find_devices(bundle, Path(scratch), deadline, options)
        ready = report.ready_devices()
        for target, device in ready.items():
            report.say(f"{target}: {device.description}")
        report.plan(
            [name for name in manifest.workloads if name in options.workloads],
            {target: choose_cases(manifest, device, options) for target, device in ready.items()},
        )
        settings = Settings(options.peers, options.jobs, options.patience, options.seconds)
        Campaign(Workplace(folder, Path(scratch), deadline), manifest, settings, report).run()

        lines, (exit_code, _) = list(summarize(report)), conclude(report)
        report.save(exit_code=exit_code, summary=lines)
        report.write("\n".join(["", *lines]))
    return exit_code
