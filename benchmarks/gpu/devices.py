"""Finds out which targets this machine can run.

A target is excused only if the runtime says that its device is absent or lacks something. Any other
failure is a fault, such as code that the driver rejects, or a GPU that does not open.
"""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .layout import PROBE, Bundle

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


def find_device(bundle: Bundle, target: str, scratch: Path, patience: float) -> Device:
    module = scratch / f"{PROBE}.{target}.tgm"
    module.write_bytes(bundle.read_module(PROBE, "small", target))
    flags = ["--input=4xf32=1,2,3,4", "--expected-output=4xf32=2,4,6,8", "--print-statistics"]
    try:
        done = subprocess.run(
            [str(bundle.command), "run", str(module), *flags],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=patience,
        )
    except (subprocess.TimeoutExpired, OSError) as error:
        return Device("failed", str(error))

    needs = re.search(r"cannot run the module: target \S+ (needs .*)", done.stderr)
    if done.returncode == RESOURCE_FAILED and needs and EXCUSES.match(needs[1]):
        return Device("unavailable", needs[1])
    model = re.search(r"^device: (.*)$", done.stderr, re.MULTILINE)
    if done.returncode != 0 or not model:
        return Device("failed", f"exit code {done.returncode}: {done.stderr.strip()}")

    is_emulated = any(word in model[1].lower() for word in EMULATED)
    sizes = bundle.read_manifest().sizes
    size = "small" if is_emulated else "full"
    return Device("ready", model[1], is_emulated, size if size in sizes else sizes[0])
