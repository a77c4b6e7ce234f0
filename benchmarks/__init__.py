"""Benchmarks time the package that is built in this checkout, whichever other is installed."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "build/python"))
