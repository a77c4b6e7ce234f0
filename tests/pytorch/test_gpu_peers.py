"""The peers of `make gpu-check` compute what its references do. Here they run on the CPU."""

import pytest
import torch

from benchmarks.gpu.in_pytorch import PyTorchContestant
from benchmarks.gpu.report import PEERS
from benchmarks.gpu.tasks import Prepared
from benchmarks.gpu.workloads import WORKLOADS
from gpu_check import CUDA, build_bundle, time_as_if_real

WITH_PEERS = [name for name, sizes in WORKLOADS.items() if sizes["full"].peers]


@pytest.mark.parametrize("name", WITH_PEERS)
def test_eager_pytorch(tmp_path, name):
    prepared = Prepared(tmp_path, name, "small")
    prepared.write()
    with torch.no_grad():
        contestant = PyTorchContestant(prepared.workload, "cpu", is_compiled=False)
        contestant.call()
    assert prepared.judge(contestant.results(), 0, name) <= prepared.workload.tolerance


@pytest.mark.long
def test_every_peer_takes_its_turns(tmp_path, monkeypatch):
    bundle = build_bundle(tmp_path, f"--targets={CUDA}")
    report = time_as_if_real(bundle, WITH_PEERS, list(PEERS), monkeypatch)
    for name in WITH_PEERS:
        details = {engine: x.detail for engine, x in report.timings[name].items()}
        assert details == dict.fromkeys([CUDA, *WORKLOADS[name]["full"].peers], "")
        assert all(report.seconds(name, engine) for engine in details)
