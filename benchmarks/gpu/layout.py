"""Where things are in a bundle."""

import importlib.util
import json
import lzma
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

# Best first.
TARGETS = ("cuda:sm_90a", "cuda:sm_90", "cuda:sm_80", "vulkan")
# The module that finds out whether a target can run. It doubles four floats.
PROBE = "probe"
# One that squares a matrix of f16, which tells the variant that the device takes for products.
PRODUCT_PROBE = "product-probe"


def device_of(target: str) -> str:
    return "cuda" if target.startswith("cuda") else "vulkan"


@dataclass(frozen=True)
class Manifest:
    targets: list[str]
    sizes: list[str]
    workloads: list[str]
    # The names of the conformance cases, in shards that are compressed together.
    shards: list[list[str]]
    # The cases whose published results are known to be off.
    known: list[str]
    commit: str


@dataclass(frozen=True)
class Bundle:
    folder: Path

    @property
    def command(self) -> Path:
        return self.folder / "tegula"

    @property
    def library(self) -> Path:
        return self.folder / "libtegula.so"

    @property
    def suite(self) -> Path:
        """The conformance suite's own file, with its format and its tolerances."""
        return self.folder / "conformance/cases.py"

    def module(self, name: str, size: str, target: str) -> Path:
        return self.folder / f"modules/{name}.{size}.{target.replace(':', '-')}.tgm.xz"

    def read_module(self, name: str, size: str, target: str) -> bytes:
        return lzma.decompress(self.module(name, size, target).read_bytes())

    def shard_cases(self, shard: int) -> Path:
        return self.folder / f"conformance/{shard}.jsonl.xz"

    def shard_modules(self, shard: int) -> Path:
        """Holds TARGET/NAME for each case: its module, or else the compiler's complaint."""
        return self.folder / f"conformance/{shard}.tar.xz"

    def read_manifest(self) -> Manifest:
        return Manifest(**json.loads((self.folder / "manifest.json").read_text()))

    def write_manifest(self, manifest: Manifest) -> None:
        (self.folder / "manifest.json").write_text(json.dumps(asdict(manifest)))


def import_suite(path: Path) -> Any:
    specification = importlib.util.spec_from_file_location("conformance_cases", path)
    assert specification and specification.loader
    suite = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(suite)
    return suite
