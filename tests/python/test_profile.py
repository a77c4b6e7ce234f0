"""What `tegula bench` says about each dispatch. Only counts are checked, never a time."""

import json

import jax
import numpy as np
import pytest

from harness import compile_program, export, tegula

LAYERS = """
func.func @main(%x: tensor<?x32xf32>, %w: tensor<32x32xf32>) -> tensor<?x32xf32> {
  %0 = stablehlo.dot %x, %w : (tensor<?x32xf32>, tensor<32x32xf32>) -> tensor<?x32xf32> loc("first")
  %1 = stablehlo.dot %0, %w : (tensor<?x32xf32>, tensor<32x32xf32>) -> tensor<?x32xf32> loc("last")
  return %1 : tensor<?x32xf32>
}
"""
BRIEFLY = ("--seconds=0.01", "--threads=1")


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    module = compile_program(tmp_path_factory.mktemp("profile"), LAYERS).path
    return ("bench", module, "--input=5x32xf32=1", "--input=32x32xf32=1", *BRIEFLY)


def profile_of(folder, function, *arguments, **options):
    module = compile_program(folder, export(function, *arguments, **options))
    flags = (*module.input_flags(arguments), *BRIEFLY, "--profile", "--json")
    return json.loads(tegula("bench", module.path, *flags).stdout)["profile"]


def test_dispatches_have_their_names_and_the_work_of_their_dynamic_sizes(layers):
    profile = json.loads(tegula(*layers, "--profile", "--json").stdout)["profile"]
    operations, size_bytes = 2 * 5 * 32 * 32, 4 * (2 * 5 * 32 + 32 * 32)
    assert [(d["source"], d["operations"], d["bytes"]) for d in profile["dispatches"]] == [
        ("first", operations, size_bytes),
        ("last", operations, size_bytes),
    ]

    (kernel,) = profile["kernels"]
    assert (kernel["launches"], kernel["operations"]) == (2, 2 * operations)
    assert kernel["tensors"].endswith("-> 5x32xf32")
    assert kernel["gflop_per_s"] == pytest.approx(kernel["operations"] / kernel["total_ms"] / 1e6)

    rate = "gflop_per_s" if kernel["limit"] == "compute" else "gb_per_s"
    limit = profile["limits"][f"{kernel['limit']}_{rate}"]
    assert kernel["share_of_limit"] == pytest.approx(kernel[rate] / limit)

    text = tegula(*layers, "--profile").stdout
    assert all(word in text for word in ("first", "last", "GFLOP/s", "GB/s", "of the limit"))


def test_a_gather_counts_only_the_rows_that_it_reads(tmp_path):
    table, rows = np.ones((1000, 64), "float32"), np.int32([3, 999])
    profile = profile_of(tmp_path, lambda table, rows: table[rows], table, rows)
    assert 2 * 2 * 64 * 4 <= sum(kernel["bytes"] for kernel in profile["kernels"]) < 1200


def test_an_update_in_place_counts_only_what_it_writes(tmp_path):
    def update(cache, row):
        return jax.lax.dynamic_update_slice(cache, row, (7, 0))

    cache, row = np.ones((1000, 64), "float32"), np.ones((1, 64), "float32")
    (kernel,) = profile_of(tmp_path, update, cache, row, donate=(0,))["kernels"]
    assert (kernel["operations"], kernel["bytes"]) == (0, 2 * 64 * 4)


def test_trace_has_each_launch_within_its_call(tmp_path, layers):
    report = json.loads(tegula(*layers, "--json", "--trace", tmp_path / "trace.json").stdout)
    assert "profile" not in report

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    first, last, call = [event for event in events if event["ph"] == "X"][:3]
    assert [first["args"]["source"], last["args"]["source"], call["name"]] == [
        "first",
        "last",
        "main",
    ]
    ends = [first["ts"], first["ts"] + first["dur"], last["ts"], last["ts"] + last["dur"]]
    times = [call["ts"], *ends, call["ts"] + call["dur"]]
    assert np.all(np.diff(times) >= -1e-3)
    assert any(event["ph"] == "C" and event["args"]["calibration_us"] > 0 for event in events)

    tegula(*layers, "--trace", tmp_path / "absent/trace.json", exit_code=2)


def test_one_call_is_not_called_stable(layers):
    report = json.loads(tegula(*layers[:-2], "--seconds=0", "--json").stdout)
    assert (report["runs"], report["stable"], report["symptom"]) == (1, False, "too_few_calls")
    assert report["median_low_ms"] is None
