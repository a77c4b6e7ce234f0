"""`make check-newest` notices what is lacking. Here it looks at the pinned JAX and ONNX."""

import pytest

from harness import tegula
from tools import list_gaps

SOURCES = [each for each in list_gaps.SOURCES.values() if each is not list_gaps.pytorch_operators]


def lacking(read):
    return {name for source in SOURCES for name, is_present in source(read) if not is_present}


@pytest.fixture(scope="module")
def read():
    return set(tegula("opt", "--list-ops").stdout.split())


def test_each_gap_has_a_reason(read, capsys):
    reasons = list_gaps.read_reasons(list_gaps.KNOWN_GAPS.read_text())
    assert list_gaps.report(lacking(read), reasons) == 0, capsys.readouterr().out
    assert list_gaps.report(["vhlo.add_v9", "onnx.ImageDecoder-99"], reasons) == 2
    with pytest.raises(SystemExit, match="has no reason"):
        list_gaps.read_reasons("# A reason.\nfirst\n\nsecond")


def test_an_op_or_a_version_that_is_not_read_is_found(read):
    gone = {"vhlo.dot_general_v2", "stablehlo.add", "chlo.erf", "custom_call.lapack_sgetrf_ffi"}
    others = {name for name in read - gone if not name.startswith("onnx.opset.")} - {"onnx.Sin"}
    found = lacking(others | {"onnx.opset.13"})
    assert found >= gone | {"onnx.Sin-7", "onnx.Add-14"}
    assert found.isdisjoint({"vhlo.dot_general_v1", "onnx.Add-13"})
