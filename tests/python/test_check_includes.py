"""The checker that keeps the folders in layers."""

import subprocess
import sys

import pytest

from harness import ROOT


def check(folder, source, include):
    (folder / source).parent.mkdir(parents=True)
    (folder / source).write_text(f"// A file.\n#include {include}\n")
    command = [sys.executable, ROOT / ".ci/check_includes.py", source]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("source", "include"),
    [
        ("runtime/vm/a.cpp", '"format/b.h"'),
        ("runtime/vm/a.cpp", "<vector>"),
        ("compiler/kernel/math/a.cpp", '"compiler/kernel/b.h"'),
        ("compiler/graph/a.cpp", '"compiler/ir/b.h"'),
        ("compiler/graph/a.cpp", "<mlir/IR/Builders.h>"),
        ("compiler/driver/a.cpp", '"runtime/api/tegula.h"'),
        ("tools/tegula-compile/a.cpp", '"compiler/driver/b.h"'),
    ],
)
def test_allowed(tmp_path, source, include):
    assert check(tmp_path, source, include).returncode == 0


@pytest.mark.parametrize(
    ("source", "include", "finding"),
    [
        ("format/a.h", '"runtime/base/b.h"', ":2: runtime/base/b.h: format may not include"),
        ("runtime/vm/a.cpp", '"runtime/device/b.h"', "runtime/vm may not include runtime/device"),
        ("compiler/graph/a.cpp", '"compiler/import/b.h"', "may not include compiler/import"),
        ("compiler/import/a.cpp", "<compiler/graph/b.h>", "may not include compiler/graph"),
        ("runtime/io/a.cpp", "<llvm/ADT/StringRef.h>", "without the compiler and LLVM"),
        ("tools/tegula/a.cpp", '"compiler/driver/b.h"', "without the compiler and LLVM"),
        ("compiler/ir/a.cpp", '"b.h"', "from the root"),
        ("compiler/ir/a.cpp", '"compiler/ir/../graph/b.h"', "from the root"),
        ("compiler/iron/a.cpp", "<vector>", "no place in LAYERS"),
    ],
)
def test_refused(tmp_path, source, include, finding):
    process = check(tmp_path, source, include)
    assert process.returncode == 1
    assert finding in process.stdout
