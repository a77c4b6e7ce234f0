"""The profile, the trace and --trace-dispatches of several processes. Overlap is judged by the
order of events, never by a time."""

import json
import re
from itertools import pairwise

import pytest

import processes
from exchange_programs import module_of, moves, overlapped
from harness import ROOT, TEGULA, tegula
from machines import CUDA_EMULATOR


def compiled(folder, program, *flags):
    (folder / "model.mlir").write_text(program)
    tegula("compile", folder / "model.mlir", "-o", folder / "model.tgm", *flags)
    return folder / "model.tgm"


def bench(count, module, *flags, **options):
    command = [TEGULA, "bench", module, "--seconds=0.02", "--threads=1", *flags]
    return processes.run(count, *command, **options).stdout


def slices(events, rank, category):
    found = [e for e in events if e["pid"] == rank + 1 and e.get("cat") == category]
    return sorted(found, key=lambda event: event["ts"])


def end_of(event):
    return event["ts"] + event["dur"]


@pytest.mark.parametrize("target", ["host", "cuda:sm_80"])
def test_an_exchange_shows_with_the_launches_that_it_overlaps(tmp_path, target):
    module = compiled(tmp_path, module_of(2, overlapped(2)), f"--target={target}")
    env = {"LD_LIBRARY_PATH": f"{CUDA_EMULATOR}:{ROOT}/build/nccl-emulator", "TMPDIR": tmp_path}
    flags = ["--input=8x4xf32=1", "--profile", "--json", "--trace", tmp_path / "trace.json"]
    report = bench(2, module, *flags, env=env | {"TEGULA_EMULATOR_DEVICES": 2})

    profile = json.loads(report)["profile"]
    [row] = profile["exchanges"]
    assert (row["name"], row["kind"], row["source"]) == ("gather_0", "gather", "psum")
    assert (row["exchanges"], row["sent_bytes"], row["received_bytes"]) == (1, 64, 64)
    assert 0 < row["waited_ms"] < row["under_way_ms"]
    assert row["waited_ms"] <= row["most_waited_ms"]
    hidden = [profile["dispatches"][number]["name"] for number in row["overlaps"]]
    assert [name.split("_")[0] for name in hidden] == ["sort", "sort"]

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = [e["args"]["name"] for e in events if e["name"] == "process_name"]
    assert names == ["rank 0", "rank 1"]
    for rank in range(2):
        call, exchange = (slices(events, rank, category)[0] for category in ("call", "exchange"))
        work = slices(events, rank, "dispatch") + slices(events, rank, "wait")
        order = [e["name"] for e in sorted(work, key=lambda e: e["ts"]) if e["ts"] < end_of(call)]
        assert order[-5:-1] == ["start gather_0", *hidden, "finish gather_0"]
        assert exchange["tid"] != call["tid"]
        assert (exchange["args"]["source"], exchange["args"]["sent_bytes"]) == ("psum", 64)


def test_exchanges_that_are_under_way_together_have_tracks_of_their_own(tmp_path):
    module = compiled(tmp_path, module_of(3, moves(3)))
    bench(3, module, "--input=9x7xi8=1", "--trace", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]

    for rank, broadcast in enumerate([(0, 21), (21, 0), (0, 0)]):
        exchanges = slices(events, rank, "exchange")
        sizes = {e["args"]["kind"]: e["args"] for e in exchanges}
        assert (sizes["broadcast"]["sent_bytes"], sizes["broadcast"]["received_bytes"]) == broadcast
        assert (sizes["gather"]["sent_bytes"], sizes["all_to_all"]["sent_bytes"]) == (42, 14)

        tracks = {e["tid"] for e in exchanges}
        assert len(tracks) > 1
        for track in tracks:
            own = [e for e in exchanges if e["tid"] == track]
            assert all(end_of(a) <= b["ts"] + 1e-3 for a, b in pairwise(own))


def test_the_text_lists_the_exchanges(tmp_path):
    module = compiled(tmp_path, module_of(2, overlapped(2)))
    text = bench(2, module, "--input=8x4xf32=1", "--profile")
    assert re.search(r"64 bytes +64 bytes .* gather_0  psum; overlaps sort_\d, sort_\d\n", text), (
        text
    )


def test_a_traced_dispatch_names_its_rank(tmp_path):
    module = compiled(tmp_path, module_of(2, overlapped(2)), "--trace-dispatches")
    stderr = processes.run(2, TEGULA, "run", module, "--input=8x4xf32=1").stderr
    for rank in range(2):
        assert stderr.count(f"=== rank {rank}: main_dispatch_0::") == 2
