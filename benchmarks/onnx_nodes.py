"""Scores Tegula, or ONNX Runtime, on the node tests that come with the `onnx` package.

    python -m benchmarks.onnx_nodes [--engine onnxruntime] [--match REGEX] [--every N] [--jobs N]

Only the tests whose inputs and outputs are all tensors of numbers count. Each is compiled as it
stands and compared as ONNX's own runner does. For Tegula, the exit code is 1 unless every test
passes or is among the exceptions that docs/onnx.md lists.
"""

import argparse
import ctypes
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend.test.loader import load_model_tests

ROOT = Path(__file__).resolve().parents[1]
TEGULA = Path(os.environ.get("TEGULA", ROOT / "build/bin/tegula"))

Array = NDArray[Any]

# What Tegula's message says about each test that it may refuse.
KNOWN_REFUSAL = re.compile(
    r"unsupported op (DequantizePacked|ImageDecoder|TfIdfVectorizer"
    r"|ai\.onnx\.ml\.|ai\.onnx\.preview\.training\.)"
    r"|AveragePool: counting the padding of a dilated|If: a value is a .* on one path"
)

# Tests whose expected values are not what their graphs compute. They count as wrong, but do not
# fail the run if they are within the given absolute tolerance.
FLAWED_TESTS = {
    # The exact answer is 0. They expect 1.9e-7, the rounding error of NumPy's transform.
    r"dft_inverse(_opset19)?": 3e-7,
    # The graph is log(1 + tiny), whose sum rounds to 1. They expect the fused operator's tiny.
    r"logsoftmax_small_log_probability_float16_.*_expanded(_ver18)?": 2**-10,
    r"logsoftmax_small_log_probability_float32_.*_expanded(_ver18)?": 2**-23,
    r"logsoftmax_small_log_probability_float64_.*_expanded(_ver18)?": 2**-52,
    # They expect the very numbers that NumPy draws, so only types and shapes are compared.
    r"bernoulli.*|training_dropout(_default)?(_mask)?": np.inf,
}

# The element types that .npy cannot name. They travel as raw bytes.
RAW_TYPES = {
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8E4M3FN",
    "float8_e4m3fnuz": "f8E4M3FNUZ",
    "float8_e5m2": "f8E5M2",
    "float8_e5m2fnuz": "f8E5M2FNUZ",
    "float8_e8m0fnu": "f8E8M0FNU",
    "float6_e2m3fn": "f6E2M3FN",
    "float6_e3m2fn": "f6E3M2FN",
    "float4_e2m1fn": "f4E2M1FN",
    "int2": "i2",
    "int4": "i4",
    "uint2": "ui2",
    "uint4": "ui4",
}


@dataclass(frozen=True)
class Case:
    name: str
    model: bytes
    inputs: list[Array]
    outputs: list[Array]
    rtol: float
    atol: float


class Outcome(NamedTuple):
    verdict: Literal["passed", "refused", "wrong", "crashed"]
    detail: str = ""


class RefusedError(Exception):
    """An engine said that it cannot run a model."""


def as_arrays(values: Iterable[Any]) -> list[Array]:
    return [
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
        for value in values
    ]


def is_numeric(graph: onnx.GraphProto) -> bool:
    elements = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)]
    return not {onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING} & set(elements)


def load_cases() -> list[Case]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The tests overflow and divide by zero on purpose.
        tests = load_model_tests(kind="node")
    cases = []
    for test in tests:
        if test.model and test.data_sets and is_numeric(test.model.graph):
            ((inputs, outputs),) = test.data_sets
            name, model = test.name.removeprefix("test_"), test.model.SerializeToString()
            cases.append(
                Case(name, model, as_arrays(inputs), as_arrays(outputs), test.rtol, test.atol)
            )
    return sorted(cases, key=lambda case: case.name)


def input_flag(array: Array, stem: Path) -> str:
    if array.dtype.name not in RAW_TYPES:
        np.save(stem.with_suffix(".npy"), array)
        return f"--input=@{stem}.npy"
    stem.write_bytes(array.tobytes())
    return f"--input={'x'.join([*map(str, array.shape), RAW_TYPES[array.dtype.name]])}=@{stem}"


def run_tegula(case: Case) -> list[Array]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.onnx").write_bytes(case.model)
        results = [folder / f"result{number}.npy" for number in range(len(case.outputs))]
        command = [str(TEGULA), "run", "model.onnx", "--threads=1"]
        command += [input_flag(x, folder / f"input{n}") for n, x in enumerate(case.inputs)]
        command += [f"--output=@{path}" for path in results]
        process = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
        if process.returncode != 0:
            raise (RefusedError if process.returncode == 2 else RuntimeError)(process.stderr)
        arrays = [np.load(path) for path in results]
    return [
        array.view(like.dtype) if array.dtype.kind == "V" else array
        for array, like in zip(arrays, case.outputs, strict=True)
    ]


def run_onnxruntime(case: Case) -> list[Array]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(case.model, options, ["CPUExecutionProvider"])
        names = [value.name for value in session.get_inputs()]
        results = session.run_with_ort_values(
            None, dict(zip(names, map(to_ort_value, case.inputs), strict=True))
        )
    except Exception as error:
        raise RefusedError(str(error)) from error
    return list(map(from_ort_value, results))


def to_ort_value(array: Array) -> Any:
    """By raw bytes, as its Python interface knows few element types."""
    import onnxruntime

    tensor = onnx.numpy_helper.from_array(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    ctypes.memmove(value.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return value


def from_ort_value(value: Any) -> Array:
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=raw)
    return onnx.numpy_helper.to_array(tensor)


def compare(case: Case, actual: list[Array]) -> None:
    """ONNX's tolerances, but integers must be equal."""
    for got, want in zip(actual, case.outputs, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{got.dtype}{got.shape}"
        if case.atol == np.inf:
            continue
        if "float" not in want.dtype.name:
            np.testing.assert_array_equal(got, want)
            continue
        rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
        if want.dtype.name in RAW_TYPES:
            got, want = got.astype(np.float32), want.astype(np.float32)
        np.testing.assert_allclose(got, want, rtol=rtol, atol=case.atol)


def judge(case: Case, run: Callable[[Case], list[Array]] = run_tegula) -> Outcome:
    try:
        compare(case, run(case))
    except RefusedError as error:
        return Outcome("refused", str(error))
    except AssertionError as error:
        return Outcome("wrong", str(error))
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        return Outcome("crashed", str(error))
    return Outcome("passed")


def is_acceptable(case: Case, outcome: Outcome) -> bool:
    if outcome.verdict == "refused":
        return KNOWN_REFUSAL.search(outcome.detail) is not None
    for pattern, atol in FLAWED_TESTS.items():
        if outcome.verdict == "wrong" and re.fullmatch(pattern, case.name):
            outcome = judge(replace(case, atol=atol))
    return outcome.verdict == "passed"


def score(cases: list[Case], run: Callable[[Case], list[Array]], jobs: int) -> list[Outcome]:
    outcomes = []
    with ThreadPoolExecutor(jobs) as pool:
        for case, outcome in zip(
            cases, pool.map(lambda case: judge(case, run), cases), strict=True
        ):
            outcomes.append(outcome)
            if outcome.verdict != "passed":
                detail = " ".join(outcome.detail.split())[:300]
                print(f"{outcome.verdict} {case.name}: {detail}", flush=True)
    counts = Counter(outcome.verdict for outcome in outcomes)
    summary = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    print(f"{len(cases)} tests: {summary} ({counts['passed'] / len(cases):.1%} passed)")
    return outcomes


def main() -> int:
    engines = {"tegula": run_tegula, "onnxruntime": run_onnxruntime}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--engine", choices=engines, default="tegula")
    parser.add_argument("--match", default="", help="only the tests whose names hold this pattern")
    parser.add_argument("--every", type=int, default=1, help="only every Nth test")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
    options = parser.parse_args()

    cases = [case for case in load_cases() if re.search(options.match, case.name)]
    if not cases:
        parser.error("no test matches")
    cases = cases[:: options.every]
    outcomes = score(cases, engines[options.engine], options.jobs)
    return int(options.engine == "tegula" and not all(map(is_acceptable, cases, outcomes)))


if __name__ == "__main__":
    sys.exit(main())
