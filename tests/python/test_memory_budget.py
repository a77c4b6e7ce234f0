"""--memory-budget, --max-input-shape, and what `inspect` and `run` say about memory."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import Module, assert_matches, compile_program, export, flatten, tegula
from test_random_programs import generate, tolerance_of


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def plan_of(module):
    return json.loads(tegula("inspect", module.path, "--json").stdout)["functions"][0]


def has_copies(module):
    return re.search(r"\bcopy\b", tegula("inspect", module.path, "--disassemble").stdout)


def smallest_budget(folder, flags=()):
    source, output = folder / "program.mlir", folder / "refused.tgm"
    refusal = tegula("compile", source, "-o", output, "--memory-budget=1", *flags, exit_code=3)
    assert not output.exists()
    return int(re.search(r"--memory-budget=(\d+)", refusal.stderr)[1]), refusal.stderr


def feed_forward(x, up, down):
    return x + jnp.tanh(x @ up) @ down / 32


def with_constants(x):
    return feed_forward(x, floats(16, 1024) / 4, floats(1024, 16))


def folded_attention(x, bias):
    """Batch and heads share a dimension. Two readers keep the probabilities in memory."""
    batch, length, _ = x.shape
    heads = x.reshape(batch, length, 4, -1).transpose(0, 2, 1, 3).reshape(batch * 4, length, -1)
    scores = (heads @ heads.swapaxes(1, 2)).reshape(batch, 4, length, length) + bias
    visible = jnp.arange(length)[:, None] >= jnp.arange(length)
    weights = jax.nn.softmax(jnp.where(visible, scores, -1e9)).reshape(-1, length, length)
    mixed = weights @ heads + jnp.sqrt(weights) @ heads / length
    return mixed.reshape(batch, 4, length, -1).transpose(0, 2, 1, 3).reshape(x.shape)


def two_layers(x, bias):
    return folded_attention(folded_attention(x, bias) / 2, bias)


def positions_within_folded_rows(x, up):
    """Only the inner part of the folded dimension is parallel, and an iota reads its index."""
    rows = x.reshape(-1, x.shape[-1])
    hidden = jnp.tanh(rows @ up + jnp.arange(len(rows))[:, None] / len(rows))
    hidden = hidden.reshape(*x.shape[:2], -1)
    return jnp.cumsum(hidden, axis=0).max(axis=0) @ up.T


def sorted_and_joined(x, up):
    left, right = jnp.split(x @ up, 2, axis=-1)
    joined = jnp.concatenate([jnp.sort(right), -left], axis=-1)
    return jnp.pad(joined, [(0, 0), (1, 0)])[:, :-1] @ up.T / 64, joined.argmax(-1)


def convolutions(image, first, second):
    def convolve(x, filters):
        return jax.lax.conv_general_dilated(
            x, filters / 8, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    return convolve(jax.nn.relu(convolve(image, first)), second)


def scanned(x, ups, downs):
    return jax.lax.scan(lambda x, layer: (feed_forward(x, *layer), None), x, (ups, downs))[0]


def normalized_over_rows(x, up, down):
    """A mean over the sliced dimension stands between two chains."""
    y = feed_forward(x, up, down)
    return feed_forward(y - y.mean(axis=0), up, down)


WEIGHTS = [floats(16, 1024) / 4, floats(1024, 16)]
PROGRAMS = {
    "rows": (feed_forward, [floats(512, 16), *WEIGHTS]),
    "prime": (feed_forward, [floats(509, 16), *WEIGHTS]),
    "packed weights": (with_constants, [floats(4, 128, 16)]),
    "batch": (two_layers, [floats(7, 96, 32) / 2, floats(4, 96, 96)]),
    "heads or sequence": (two_layers, [floats(1, 251, 32) / 2, floats(4, 1, 251)]),
    "inner part": (positions_within_folded_rows, [floats(3, 101, 16), WEIGHTS[0]]),
    "sort and concatenation": (sorted_and_joined, [floats(300, 16), WEIGHTS[0]]),
    "images": (convolutions, [floats(9, 24, 24, 3), floats(3, 3, 3, 64), floats(3, 3, 64, 2)]),
    "within a loop": (scanned, [floats(512, 16), floats(3, 16, 1024) / 4, floats(3, 1024, 16)]),
    "two stages": (normalized_over_rows, [floats(512, 16), *WEIGHTS]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_sliced_programs_fit_and_match_jax(tmp_path, name):
    function, arguments = PROGRAMS[name]
    program, expected = export(function, *arguments), flatten(jax.jit(function)(*arguments))
    whole = plan_of(compile_program(tmp_path, program))
    smallest, _ = smallest_budget(tmp_path)
    halved = whole["peak_bytes"] - whole["transient_bytes"] // 2
    assert smallest < halved

    for budget in (halved, smallest):
        module = compile_program(tmp_path, program, [f"--memory-budget={budget}"])
        assert plan_of(module)["peak_bytes"] <= budget
        assert_matches(module.run(arguments, expected), expected)
        assert name == "within a loop" or not has_copies(module)


@pytest.mark.parametrize("family", ["fusion", "convolutions", "operations", "dynamic"])
def test_random_programs_at_their_smallest_budget(tmp_path, family, program_seed):
    program = generate(family, program_seed)
    types = [argument.type for argument in program.arguments]
    arrays = [argument.array for argument in program.arguments]
    source = export(program.function(), *types, route="exported")
    (tmp_path / "program.mlir").write_bytes(source)

    limits = [
        f"--max-input-shape={index}={'x'.join(str(size + program_seed % 3) for size in x.shape)}"
        for index, x in enumerate(arrays)
    ]
    smallest, _ = smallest_budget(tmp_path, limits)
    module = compile_program(tmp_path, source, [*limits, f"--memory-budget={smallest}"])
    actual = module.run(arrays, like=[result.array for result in program.results])
    for got, result in zip(actual, program.results, strict=True):
        assert_matches([got], [result.array], tolerance_of(result))


def statistics_of(module, arguments, flags):
    flags = [*module.input_flags(arguments), "--output=", "--print-statistics", *flags]
    lines = tegula("run", module.path, *flags).stderr
    return {key: int(number) for key, number in re.findall(r"(\w+): (\d+)", lines)}


@pytest.mark.parametrize("name", ["rows", "images", "within a loop", "heads or sequence"])
def test_external_parameters_fit_as_embedded_ones_do(tmp_path, name):
    function, (x, *weights) = PROGRAMS[name]
    names = function.__code__.co_varnames[1 : 1 + len(weights)]
    save_file(dict(zip(names, weights, strict=True)), tmp_path / "weights")
    files = [f"--parameters={tmp_path / 'weights'}"]
    external = [*files, "--external-parameters"]

    program = export(function, x, *weights, route="artifact")
    whole = plan_of(compile_program(tmp_path, program, external))
    budget, _ = smallest_budget(tmp_path, external)
    assert budget == smallest_budget(tmp_path, files)[0] < whole["peak_bytes"]

    module = compile_program(tmp_path, program, [*external, f"--memory-budget={budget}"])
    expected = flatten(jax.jit(function)(x, *weights))
    assert_matches(module.run([x], expected, files), expected)
    assert statistics_of(module, [x], files)["peak"] <= budget


def test_the_external_parameters_of_other_functions_count(tmp_path):
    x, other = floats(512, 16), floats(16, 8192)
    save_file({"up": WEIGHTS[0], "down": WEIGHTS[1], "other": other}, tmp_path / "weights")
    files = [f"--parameters={tmp_path / 'weights'}"]
    (tmp_path / "a").write_bytes(export(feed_forward, x, *WEIGHTS, route="artifact"))
    (tmp_path / "b").write_bytes(export(lambda x, other: x @ other, x[0], other, route="artifact"))

    module, budget = Module(tmp_path / "both.tgm"), 2**20
    models = [f"main={tmp_path / 'a'}", f"second={tmp_path / 'b'}", "--external-parameters"]
    tegula("compile", *models, *files, f"--memory-budget={budget}", "-o", module.path)
    assert statistics_of(module, [x], files)["peak"] <= budget
    assert plan_of(module)["weight_and_state_bytes"] == other.nbytes + 2 * WEIGHTS[0].nbytes


def test_an_ample_budget_slices_nothing(tmp_path):
    program = export(feed_forward, floats(512, 16), *WEIGHTS)
    whole = plan_of(compile_program(tmp_path, program))
    ample = plan_of(compile_program(tmp_path, program, ["--memory-budget=1.5GiB"]))
    assert ample == whole | {"budget_bytes": 3 * 2**29}


def test_dynamic_sizes_hold_up_to_their_limit(tmp_path):
    shape = jax.export.symbolic_shape("batch, length, 16")
    program = export(with_constants, jax.ShapeDtypeStruct(shape, np.float32), route="exported")
    unbounded, page = compile_program(tmp_path, program), tmp_path / "report.html"
    assert plan_of(unbounded)["peak_bytes"] is None
    tegula("inspect", unbounded.path, "--report", page)
    dispatches = page.read_text().split("Dispatches")[1]
    assert "unknown" in dispatches
    assert not re.search("0 bytes|peak", dispatches)

    limit = "--max-input-shape=0=6x200x16"
    whole = plan_of(compile_program(tmp_path, program, [limit]))
    assert whole["transient_bytes"] == 6 * 200 * 1024 * 4
    budget = whole["peak_bytes"] - whole["transient_bytes"] * 9 // 10
    module = compile_program(tmp_path, program, [limit, f"--memory-budget={budget}"])
    assert plan_of(module)["peak_bytes"] <= budget
    assert not has_copies(module)

    for sizes in [(1, 1), (6, 200), (5, 199), (2, 37)]:
        x = floats(*sizes, 16)
        expected = flatten(with_constants(x))
        assert_matches(module.run([x], expected), expected)
    refusal = tegula("run", module.path, "--input=2x201x16xf32", exit_code=2)
    assert "expected at most 200 in dimension 1 (--max-input-shape), got 201" in refusal.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--memory-budget=1GiB"], "--max-input-shape 0=SHAPE"),
        (["--memory-budget=1GiB", "--max-input-shape=0=?x16"], "--max-input-shape 0=SHAPE"),
        (["--memory-budget=lots"], "expected a size such as 6GiB"),
        (["--memory-budget=-1"], "expected a size such as 6GiB"),
        (["--max-input-shape=0=8"], "cannot lie within"),
        (["--max-input-shape=0=8x15"], "cannot lie within"),
        (["--max-input-shape=1=8x16"], "--max-input-shape: no function has an argument '1'"),
    ],
)
def test_bad_limits_are_refused(tmp_path, flags, message):
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 16"), np.float32)
    source = tmp_path / "program.mlir"
    source.write_bytes(export(jnp.tanh, rows, route="exported"))
    assert message in tegula("compile", source, "-o", tmp_path / "m", *flags, exit_code=2).stderr


def named_square(x):
    with jax.named_scope("<gram>"):
        gram = x @ x.T
    return gram @ gram @ x


def test_memory_is_explained_in_the_users_names(tmp_path):
    module = compile_program(tmp_path, export(named_square, floats(256, 8), route="exported"))
    plan = plan_of(module)
    parts = ["weight_and_state", "argument", "result", "transient", "scratch"]
    assert plan["peak_bytes"] == sum(plan[f"{part}_bytes"] for part in parts)
    assert plan["live_at_peak"][0]["size_bytes"] == 256 * 256 * 4
    name = plan["live_at_peak"][0]["name"]
    assert re.search(r"<gram>/dot_general at test_memory_budget.py:\d+", name)

    page = tmp_path / "report.html"
    assert f"256.0 KiB  {name}" in tegula("inspect", module.path, "--report", page).stdout
    assert "&#60;gram&#62;" in page.read_text()
    assert not re.search(r"<gram>|<script|src=|http", page.read_text())
    assert f"256.0 KiB  {name}" in smallest_budget(tmp_path)[1]


def test_a_budget_caps_the_workers(tmp_path):
    x = floats(64, 4096)
    program = export(jnp.sort, x)
    plan = plan_of(compile_program(tmp_path, program))
    for workers in (1, 3):
        budget = plan["peak_bytes"] + (workers - 1) * plan["scratch_bytes"]
        module = compile_program(tmp_path, program, [f"--memory-budget={budget}"])
        statistics = statistics_of(module, [x], ["--threads=8"])
        assert statistics["workers"] == workers
        assert x.nbytes <= statistics["peak"] <= budget
        assert statistics["live"] == statistics["allocated"] - statistics["freed"]


def test_running_out_of_memory_gives_the_sizes(tmp_path):
    column = jax.ShapeDtypeStruct((2**20, 2), np.float32)
    module = compile_program(tmp_path, export(lambda x: x @ x.T, column))
    refusal = tegula("run", module.path, "--input=1048576x2xf32", "--output=", exit_code=3)
    assert "out of memory: cannot allocate 4.0 TiB, with " in refusal.stderr


def test_wide_tensors_wait_until_they_are_needed(tmp_path):
    def function(x, *ups):
        wide = [x @ up for up in ups]
        for hidden, up in zip(wide, ups, strict=True):
            x = x + hidden @ up.T / 256
        return x

    arguments = [floats(128, 16), *(floats(16, 1024, seed=seed) / 4 for seed in range(6))]
    module = compile_program(tmp_path, export(function, *arguments))
    assert plan_of(module)["transient_bytes"] < 2 * 128 * 1024 * 4
    expected = flatten(function(*arguments))
    assert_matches(module.run(arguments, expected), expected)


@pytest.mark.parametrize(("transposes", "buffers"), [(False, 1), (True, 2)])
def test_a_dying_operand_is_overwritten_only_in_step(tmp_path, transposes, buffers):
    def function(x):
        wide = x @ x.T / 8
        for _ in range(3):
            narrow = wide @ x / 512
            wide = (wide.T if transposes else wide) + narrow @ x.T
        return wide @ x / 512

    x = floats(509, 8)
    module = compile_program(tmp_path, export(function, x))
    assert plan_of(module)["transient_bytes"] // (509 * 509 * 4) == buffers
    expected = flatten(function(x))
    assert_matches(module.run([x], expected), expected)
