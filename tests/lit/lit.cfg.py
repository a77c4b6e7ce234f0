"""Configures lit: each .mlir file below this folder is a test, driven by its RUN lines.

The tools on PATH are tegula, FileCheck, not, count and split-file. Files in a folder named
`inputs` are data for other tests.
"""

import os
import subprocess
from pathlib import Path

import lit.formats

ROOT = Path(__file__).resolve().parents[2]
TEGULA = Path(os.environ.get("TEGULA", ROOT / "build/bin/tegula")).resolve()
LLVM_TOOLS = subprocess.check_output(["llvm-config-22", "--bindir"], text=True).strip()

config.name = "Tegula"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["inputs"]
config.test_source_root = str(ROOT / "tests/lit")
config.test_exec_root = str(ROOT / "build/lit")
config.environment["PATH"] = os.pathsep.join([str(TEGULA.parent), LLVM_TOOLS, os.environ["PATH"]])
