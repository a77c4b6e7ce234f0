"""Finds out which targets this machine can run.

A target is excused only if the runtime says that its device is absent or lacks something. Any other
failure is a fault, such as code that the driver rejects, or a GPU that does not open.
"""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .layout import PROBE, PRODUCT_PROBE, Bundle

RESOURCE_FAILED = 3
EXCUSES = re.compile(
    r"needs (NVIDIA's driver|a GPU of NVIDIA's|a newer driver|sm_\w+, and|\w+:\d+, but"
    r"|Vulkan's loader|a loader for Vulkan|a Vulkan device|.*, which \S+ lacks)"
)
# In the names of GPUs that are software.
EMULATED = ("emulated", "llvmpipe", "swiftshader")


@dataclass(frozen=True)
class Device:
    state: Literal["ready", "unavailable", "failed"]
    # The GPU's name, or else the reason.
    description: str
    is_emulated: bool = False
    # Of the workloads that it is given.
    size: str = "full"


@dataclass(frozen=True)
class Prober:
    bundle: Bundle
    target: str
    scratch: Path
    patience: float

    def run(self, name: str, *flags: str) -> "subprocess.CompletedProcess[str]":
        module = self.scratch / f"{name}.{self.target}.tgm"
        module.write_bytes(self.bundle.read_module(name, "small", self.target))
        words = [str(self.bundle.command), "run", str(module), "--print-statistics", *flags]
        try:
            return subprocess.run(
                words, capture_output=True, text=True, errors="replace", timeout=self.patience
            )
        except (subprocess.TimeoutExpired, OSError) as error:
            return subprocess.CompletedProcess(words, -1, "", str(error))

    def describe_products(self) -> str:
        """A failure here is left to the workloads, which say more of it."""
        done = self.run(PRODUCT_PROBE, "--input=64x64xf16=1", "--output=")
        variant = re.search(r"^variant: (.*)$", done.stderr, re.MULTILINE)
        return f", with products by {variant[1]}" if variant and variant[1] != self.target else ""


def find_device(bundle: Bundle, target: str, scratch: Path, patience: float) -> Device:
    prober = Prober(bundle, target, scratch, patience)
    done = prober.run(PROBE, "--input=4xf32=1,2,3,4", "--expected-output=4xf32=2,4,6,8")
    needs = re.search(r"cannot run the module: target \S+ (needs .*)", done.stderr)
    if done.returncode == RESOURCE_FAILED and needs and EXCUSES.match(needs[1]):
        return Device("unavailable", needs[1])
    model = re.search(r"^device: (.*)$", done.stderr, re.MULTILINE)
    if done.returncode != 0 or not model:
        return Device("failed", f"exit code {done.returncode}: {done.stderr.strip()}")

    is_emulated = any(word in model[1].lower() for word in EMULATED)
    sizes = bundle.read_manifest().sizes
    size = "small" if is_emulated else "full"
    description = model[1] + (prober.describe_products() if target == "vulkan" else "")
    return Device("ready", description, is_emulated, size if size in sizes else sizes[0])
