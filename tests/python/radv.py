"""Compiles SPIR-V for an AMD GPU that is not there, with Mesa's driver, RADV."""

import json
import os
import platform
import subprocess
import tempfile
from pathlib import Path

from new_vulkan import ROOT, radv_settings

COMPILE_SPIRV = ROOT / "build/bin/compile-spirv"

# A Radeon RX 6800, the newest that Debian 12's Mesa knows well.
SETTINGS = {
    "VK_ICD_FILENAMES": f"/usr/share/vulkan/icd.d/radeon_icd.{platform.machine()}.json",
    "RADV_FORCE_FAMILY": "navi21",
    "MESA_SHADER_CACHE_DISABLE": "true",
}


def compile_with_radv(kernels, listings=False, is_new=False):
    """Gives a report on each, as tests/vulkan_driver/compile_spirv.cpp describes it."""
    environment = os.environ | SETTINGS | (radv_settings() if is_new else {})
    reports = []
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.spv") for number in range(len(kernels))]
        for path, code in zip(paths, kernels, strict=True):
            path.write_bytes(code)

        while waiting := paths[len(reports) :]:
            command = [COMPILE_SPIRV, *["--listings"] * listings, *waiting]
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, errors="replace"
            )
            assert done.returncode <= 0, done.stderr
            reports += map(json.loads, done.stdout.splitlines())
            if done.returncode < 0:
                reports.append({"error": f"signal {-done.returncode} {done.stderr[-2000:]}"})
    return reports
