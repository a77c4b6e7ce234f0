"""The benchmark of published models: whom it compares, what it accepts, and what it reports."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks.published.accuracy import relative_error
from benchmarks.published.contenders import HOST, list_contenders
from benchmarks.published.report import describe_run
from benchmarks.results import Measurement, Run

ROOT = Path(__file__).resolve().parents[2]
EXPECTED = [np.array([3.0, 4.0])]


def test_the_error_allowed_depends_on_the_precision():
    assert relative_error("int8", [[3.0, 4.5]], EXPECTED) == pytest.approx(0.1)
    with pytest.raises(ValueError, match=r"wrong by 0\.1 "):
        relative_error("f32", [[3.0, 4.5]], EXPECTED)


@pytest.mark.parametrize("results", [[[0.0, 0.0]], [[3.0, np.nan]], [[[3.0, 4.0]]], []])
def test_refuses_a_wrong_result_at_any_precision(results):
    with pytest.raises(ValueError, match="result"):
        relative_error("int8", results, EXPECTED)


def test_a_narrow_precision_brings_tegulas_f32_along():
    contenders = list_contenders(["tegula", "onnxruntime", "openvino"], ["bf16"], HOST)
    names = [x.name for x in contenders]
    assert names == ["tegula.f32.host", "tegula.bf16.host", "openvino.bf16.host"]


def test_leads_are_over_the_fastest_peer_that_worked_at_the_same_precision():
    contenders = list_contenders(["tegula", "tegula-quantize", "openvino"], ["f32", "int8"], HOST)
    times = {"minilm-l6": (20, 1, 10, 5, 40), "resnet-18": (10, 1, 20, 0, 20)}
    run = Run("a CPU", 2, {})
    for model, row in times.items():
        for contender, time in zip(contenders, row, strict=True):
            found = Measurement(model, contender.name, 2, 0, median_seconds=time / 1e3)
            found.failure = "" if time else "it crashed"
            run.measurements.append(found)

    text = describe_run(run, contenders)
    assert "| minilm-l6 (16x128) | 20.0 | 10.0 | 5.00 | 40.0 | 4.00x | 8.00x |" in text
    assert "| 10.0 | 20.0 | failed | 20.0 | 1.00x |  |" in text
    assert "peer: 2.00x in the geometric mean of 2 of 2 models. The worst is resnet-18" in text
    assert "peer: 8.00x in the geometric mean of 1 of 2 models" in text
    assert "own f32: 1.00x in the geometric mean of 2 of 2 models" in text
    assert "failed on resnet-18: `it crashed`" in text


def test_a_whole_run_times_right_results_and_fails_on_wrong_ones(tmp_path):
    folder = tmp_path / "swin-t"
    folder.mkdir()
    program = """<ir_version: 8, opset_import: ["" : 17]>
        negate (float[2] input_0) => (float[2] output) { output = Neg(input_0) }"""
    onnx.save(onnx.parser.parse_model(program), folder / "f32.onnx")
    np.save(folder / "input_0.npy", np.float32([1, 2]))
    (folder / "model.json").write_text('{"source": "", "operations": 0, "donated": []}')

    def run_benchmark(expected):
        np.save(folder / "expected_0.npy", np.float32(expected))
        flags = "--models swin-t --engines tegula --rounds 1 --seconds 0.01"
        command = [sys.executable, "-m", "benchmarks.published", *flags.split()]
        return subprocess.run([*command, "--cache", tmp_path], cwd=ROOT, capture_output=True)

    assert run_benchmark([-1, -2]).returncode == 0
    ended = run_benchmark([-1, 2])
    assert ended.returncode == 1
    assert b"Tegula failed on swin-t: `the result is wrong" in ended.stdout
