"""These tests need PyTorch, so they run in the peers' environment: `make test-pytorch`."""

import gc

import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run the long suites whole, not a sample")


def pytest_collection_finish():
    gc.freeze()  # PyTorch's and transformers' many objects would make each collection slow.


@pytest.fixture(autouse=True)
def reproducible(tmp_path, monkeypatch):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path / "cache"))
