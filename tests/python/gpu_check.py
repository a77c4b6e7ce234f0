"""Builds small bundles of the GPU check, and runs them on the emulated devices."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gpu.campaign import Campaign, Settings
from benchmarks.gpu.devices import Device
from benchmarks.gpu.layout import Bundle
from benchmarks.gpu.report import Report
from benchmarks.gpu.workers import Deadline, Workplace

ROOT = Path(__file__).resolve().parents[2]
EMULATOR = str(ROOT / "build/cuda-emulator")
CUDA = "cuda:sm_80"


def build_bundle(folder, *flags):
    """Without conformance cases, unless a later `--suite` gives some."""
    own = [f"--cache={folder}/cache", f"--suite={folder}/none", "--sizes=small"]
    command = [sys.executable, "-m", "benchmarks.gpu.bundle", folder / "bundle", *own, *flags]
    subprocess.run(command, cwd=ROOT, check=True)
    return Bundle(folder / "bundle")


@dataclass
class Checked:
    exit_code: int
    printed: str
    results: dict


def check(bundle, *flags, **environment):
    output = bundle.folder.parent / "results"
    done = subprocess.run(
        [sys.executable, bundle.folder / "check.py", f"--output={output}", "--jobs=1", *flags],
        env={**os.environ, "LD_LIBRARY_PATH": EMULATOR, **environment},
        stdout=subprocess.PIPE,
        text=True,
        timeout=1200,
    )
    return Checked(done.returncode, done.stdout, json.loads((output / "results.json").read_text()))


def time_as_if_real(bundle, workloads, peers, monkeypatch):
    """Takes the emulator for a GPU and runs the peers on the CPU. The times mean nothing."""
    monkeypatch.setenv("LD_LIBRARY_PATH", EMULATOR)
    folder, deadline = bundle.folder.parent / "timed", Deadline(3600)
    report = Report(folder, deadline, commit="")
    report.devices = {CUDA: Device("ready", "pretended", size="small")}
    report.plan(workloads, {})
    settings = Settings(peers, jobs=1, patience=300, turn_seconds=1e-6, peer_platform="cpu")
    workplace = Workplace(bundle.folder, folder, deadline)
    Campaign(workplace, bundle.read_manifest(), settings, report).run()
    return report
