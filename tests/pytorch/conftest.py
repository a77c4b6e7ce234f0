"""These tests need PyTorch, so they run in the peers' environment: `make test-pytorch`."""

import gc
import os
import subprocess
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import torch

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def current_commit():
    """Empty outside a checkout."""
    command = ["git", "-C", Path(__file__).parent, "rev-parse", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True).stdout[:12]


def pytest_addoption(parser):
    parser.addoption("--sample", default=current_commit(), help="seeds the choice of operators")
    parser.addoption("--all", action="store_true", help="run the long suites whole, not a sample")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: runs only with --all")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("all"):
        items[:] = [item for item in items if not item.get_closest_marker("long")]


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("all"):
        terminalreporter.line(f"The same operators run with --sample={config.getoption('sample')}")


def pytest_collection_finish():
    gc.freeze()  # PyTorch's and transformers' many objects would make each collection slow.


@pytest.fixture(scope="session", autouse=True)
def registered_backend():
    """As installing the package would."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    [(name, value)] = project["entry-points"]["torch_dynamo_backends"].items()
    if name not in torch.compiler.list_backends():
        torch._dynamo.register_backend(EntryPoint(name, value, "").load(), name)


@pytest.fixture(autouse=True)
def reproducible(tmp_path, monkeypatch):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path / "cache"))
