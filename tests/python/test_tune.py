"""`--tune` and `--tuning`. Which schedule wins is a matter of time, so no test depends on that."""

import json
import re

import jax
import numpy as np
import pytest

from harness import Module, assert_matches, compile_program, export, flatten, tegula
from test_integer_products import schedules_of


@pytest.fixture
def model(tmp_path, rng):
    weights = rng.standard_normal((1024, 130), np.float32) / 32
    x = rng.standard_normal((150, 1024), np.float32)
    (tmp_path / "model.mlir").write_bytes(export(lambda x: x @ weights, x))
    return tmp_path / "model.mlir", x, x @ weights


def compile_to(path, model, *flags, exit_code=0):
    flags = ["--target=x86-64-v2", *flags]  # Its schedules are the same on any machine.
    return tegula("compile", model[0], "-o", path, *flags, exit_code=exit_code).stderr


def schedules_in(path):
    return json.loads(path.read_text())["schedules"]


def test_a_later_compile_gives_the_tuned_module(tmp_path, model):
    _, x, expected = model
    tuned, again = tmp_path / "tuned.tgm", tmp_path / "again.tgm"
    assert re.search(r"--tune: [01] of 1 products", compile_to(tuned, model, "--tune"))
    assert_matches(Module(tuned).run([x], [expected]), [expected], tolerance=1e-4)

    assert compile_to(again, model, f"--tuning={tuned}.tuning") == ""
    assert again.read_bytes() == tuned.read_bytes()


def test_the_file_decides_among_the_candidates_alone(tmp_path, model):
    _, x, expected = model
    path, file = tmp_path / "model.tgm", tmp_path / "schedules.json"
    compile_to(path, model)
    usual = schedules_of(Module(path))
    compile_to(path, model, "--tune", f"--tuning={file}")
    (key,) = schedules_in(file)

    # Half the depth in each block is a candidate, and a block of no depth is not.
    steps = re.search(r"block=\d+x\d+x1x(\d+)", usual)
    followed = []
    for wanted in (0, int(steps[1]) // 2):
        schedule = usual[: steps.start(1)] + str(wanted) + usual[steps.end(1) :]
        text = json.dumps({"schedules": {key: schedule}})
        file.write_text(text, encoding="utf-8-sig")
        notes = compile_to(path, model, f"--tuning={file}")
        followed.append(schedules_of(Module(path)) == schedule)
        assert ("only 0 of 1 products" in notes) != followed[-1]
        assert_matches(Module(path).run([x], [expected]), [expected], tolerance=1e-4)
    assert followed == [False, True]


def test_keeps_what_the_file_has_for_other_models(tmp_path, model):
    file = tmp_path / "schedules.json"
    file.write_text(json.dumps({"schedules": {"another": "schedule"}}))
    compile_to(tmp_path / "model.tgm", model, "--tune", f"--tuning={file}")
    assert len(schedules_in(file)) == 2
    assert schedules_in(file)["another"] == "schedule"


@pytest.mark.parametrize("flags", [[], ["--tune"]])
@pytest.mark.parametrize("content", [b"notes", b"[]", b'{"schedules": 1}', "{}".encode("utf-16")])
def test_another_kind_of_file_is_left_alone(tmp_path, model, flags, content):
    file = tmp_path / "notes.txt"
    file.write_bytes(content)
    message = compile_to(tmp_path / "model.tgm", model, *flags, f"--tuning={file}", exit_code=2)
    assert f"cannot read {file}" in message
    assert file.read_bytes() == content


def test_dynamic_sizes_are_timed_at_their_bounds(tmp_path, rng):
    weights, x = rng.standard_normal((2, 64, 64), np.float32)
    rows = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), 64), np.float32)
    program = export(lambda x: x @ weights, rows, route="exported")
    (tmp_path / "model.mlir").write_bytes(program)
    message = compile_to(tmp_path / "model.tgm", [tmp_path / "model.mlir"], "--tune", exit_code=2)
    assert "--max-input-shape" in message

    module = compile_program(tmp_path, program, ["--tune", "--max-input-shape=0=200x64"])
    expected = flatten(x @ weights)
    assert_matches(module.run([x], expected), expected, tolerance=1e-4)


@pytest.mark.parametrize(
    ("flag", "message", "code"),
    [
        ("--target=cuda:sm_999", "cannot run the module", 3),
        ("--compile-to=graph", "planned form", 2),
    ],
)
def test_what_cannot_be_timed(tmp_path, model, flag, message, code):
    assert message in compile_to(tmp_path / "out", model, "--tune", flag, exit_code=code)
    assert not list(tmp_path.glob("out*"))
