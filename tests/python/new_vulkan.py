"""What `make new-vulkan` installs: a Mesa and validators that know cooperative matrices.

As a command, it prints the environment for that lavapipe, or fails if there is none.
"""

import platform
import shlex
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAVAPIPE = ROOT / "build/new-vulkan/lavapipe"
RADV = ROOT / "build/new-vulkan/radv"

OLD_LAVAPIPE = f"/usr/share/vulkan/icd.d/lvp_icd.{platform.machine()}.json"

IS_INSTALLED = (LAVAPIPE / "installed").exists() and RADV.exists()
SPIRV_VAL = LAVAPIPE / "bin/spirv-val"


def lavapipe_settings():
    """The environment for that device, and for the validation layers that came with it."""
    return {
        "VK_ICD_FILENAMES": f"{LAVAPIPE}/share/vulkan/icd.d/lvp_icd.{platform.machine()}.json",
        "VK_LAYER_PATH": f"{LAVAPIPE}/share/vulkan/explicit_layer.d",
        "LD_LIBRARY_PATH": f"{LAVAPIPE}/lib",
        "LP_NATIVE_VECTOR_WIDTH": "256",  # For subgroups of 8 on any CPU.
    }


def radv_settings():
    """The environment for a Radeon RX 7900 that is not there."""
    return {
        "VK_ICD_FILENAMES": str(next(RADV.glob("usr/share/vulkan/icd.d/radeon_icd*.json"))),
        "LD_LIBRARY_PATH": f"{RADV}/usr/lib/{platform.machine()}-linux-gnu",
        "RADV_FORCE_FAMILY": "navi31",
    }


if __name__ == "__main__":
    if not IS_INSTALLED:
        sys.exit("`make new-vulkan` has not installed a newer Mesa.")
    print(shlex.join(map("=".join, lavapipe_settings().items())))
