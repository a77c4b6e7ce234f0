"""Weights of several processes: each holds its shard, packed as any weight is."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import save_file

import processes
from gguf_files import write_gguf
from harness import TEGULA, compile_program, input_flag, tegula
from machines import CUDA
from shard_programs import Cut, peak_bytes, program, run
from test_parameters import write_npz, write_safetensors, write_shards

MIB = 1 << 20
EXTERNAL = ["--external-parameters"]
EMBEDDED_AND_LONG_EXTERNAL = [[], pytest.param(EXTERNAL, marks=pytest.mark.long)]

SUM_OVER_PROCESSES = """"stablehlo.all_reduce"(%part) ({
      ^bb0(%left: tensor<f32>, %right: tensor<f32>):
        %sum = stablehlo.add %left, %right : tensor<f32>
        stablehlo.return %sum : tensor<f32>
    }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, use_global_device_ids,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>}"""


def layers(x, named, count=2):
    """Two products, split as a transformer's are. The second has its weights transposed."""
    parts = (1, 2) if count > 1 else ()
    rows, up = Cut(x), Cut(named["w.up"], parts, "w.up")
    down, hidden = Cut(named["w.down"], parts, "w.down"), Cut(x @ named["w.up"], parts)
    total = SUM_OVER_PROCESSES if count > 1 else "stablehlo.reshape %part"
    body = f"""
        %h = stablehlo.dot_general %a0, %a1, contracting_dims = [1] x [0]
            : ({rows.type}, {up.type}) -> {hidden.type}
        %part = stablehlo.dot_general %h, %a2, contracting_dims = [1] x [1]
            : ({hidden.type}, {down.type}) -> {rows.type}
        %r0 = {total} : ({rows.type}) -> {rows.type}"""
    return program(count, [rows, up, down], [rows], body)


@pytest.fixture
def x(rng):
    return rng.integers(-2, 3, (8, 64)).astype("float32")


@pytest.fixture
def named(rng):
    """GGUF's scales for these are exactly 1 or 2."""
    named = {name: rng.integers(-7, 8, (64, 256)).astype("float32") for name in ["w.up", "w.down"]}
    for weights in named.values():
        weights[:, ::32] = 7
        weights[::3] *= 2
    return named


def result_of(module, x, *flags):
    path = module.parent / "y.npy"
    run(2, module, input_flag(x, module.parent / "x"), f"--output=@{path}", *flags)
    return np.load(path)


def described(module):
    return json.loads(tegula("inspect", module, "--json").stdout)


def products_of(module):
    return [text for text in described(module)["variants"][0]["schedules"] if "product" in text]


def test_a_module_has_every_shard_and_needs_no_other_file(tmp_path, x, named):
    file = write_safetensors(tmp_path, named)
    module = compile_program(tmp_path, layers(x, named), ["--parameters", file]).path
    file.unlink()
    np.testing.assert_array_equal(result_of(module, x), x @ named["w.up"] @ named["w.down"].T)

    whole_bytes = sum(weights.nbytes for weights in named.values())
    assert described(module)["functions"][0]["weight_and_state_bytes"] < 0.6 * whole_bytes
    assert module.stat().st_size < 1.3 * whole_bytes

    # The last bytes are of a shard that only one process reads.
    data = bytearray(module.read_bytes())
    data[-100] ^= 1
    module.write_bytes(data)
    refusal = run(2, module, "--input=8x64xf32", exit_code=2).stderr
    assert re.search(r"rank 1: the module is damaged: blob \d+ \(weights\) fails", refusal)
    assert "fails its checksum" in tegula("inspect", module, exit_code=2).stderr


def write_compressed_npz(folder, named):
    np.savez_compressed(folder / "weights.npz", **named)
    return folder / "weights.npz"


def test_external_shards_are_read_from_each_format(tmp_path, x, named):
    flags = ["--parameters", write_safetensors(tmp_path, named), *EXTERNAL]
    module = compile_program(tmp_path, layers(x, named), flags).path
    expected = x @ named["w.up"] @ named["w.down"].T
    writers = [write_shards, write_npz, write_compressed_npz]
    writers += [lambda *given, kind=kind: write_gguf(*given, kind) for kind in ["f16", "q4_0"]]
    for write in writers:
        got = result_of(module, x, "--parameters", write(tmp_path, named))
        np.testing.assert_array_equal(got, expected)

    halves = write_safetensors(tmp_path, {name: w[:, :128].copy() for name, w in named.items()})
    refusal = run(2, module, "--input=8x64xf32", "--parameters", halves, exit_code=2).stderr
    assert refusal.count("parameter w.up: expected 64x256xf32, got 64x128xf32") == 1


@pytest.mark.parametrize("flags", [[], EXTERNAL], ids=["embedded", "external"])
def test_blocks_are_cut_between_blocks(tmp_path, x, named, flags):
    file = write_gguf(tmp_path, named, "q4_0")
    module = compile_program(tmp_path, layers(x, named), ["--parameters", file, *flags]).path
    got = result_of(module, x, *(["--parameters", file] if flags else []))
    np.testing.assert_array_equal(got, x @ named["w.up"] @ named["w.down"].T)
    held_bytes = described(module)["functions"][0]["weight_and_state_bytes"]

    halves = {name: weights[:, :128].copy() for name, weights in named.items()}
    given = ["--parameters", write_gguf(tmp_path, halves, "q4_0"), *flags]
    ordinary = compile_program(tmp_path, layers(x, halves, count=1), given).path
    assert held_bytes == described(ordinary)["functions"][0]["weight_and_state_bytes"]

    narrow = {name: weights[:, :96].copy() for name, weights in named.items()}
    (tmp_path / "narrow.mlir").write_text(layers(x, narrow))
    command = ["compile", tmp_path / "narrow.mlir", "-o", module, *flags]
    refusal = tegula(*command, "--parameters", write_gguf(tmp_path, narrow, "q4_0"), exit_code=2)
    assert "rows of 48, which are not whole Q4_0 blocks of 32" in refusal.stderr


def sliced_constant(x, weights, made=None):
    """What JAX writes for a closed-over array that each device takes its columns of."""
    whole, part, result = Cut(weights).type, Cut(weights, (1, 2)), Cut(x @ weights, (1, 2))
    rows, columns = len(weights), weights.shape[1] // 2
    made = made or f'%w = stablehlo.constant dense<"0x{weights.tobytes().hex()}"> : {whole}'
    body = f"""
        {made}
        %id = stablehlo.partition_id : tensor<ui32>
        %table = stablehlo.constant dense<[0, {columns}]> : tensor<2xi32>
        %entry = stablehlo.dynamic_slice %table, %id, sizes = [1]
            : (tensor<2xi32>, tensor<ui32>) -> tensor<1xi32>
        %start = stablehlo.reshape %entry : (tensor<1xi32>) -> tensor<i32>
        %zero = stablehlo.constant dense<0> : tensor<i32>
        %own = stablehlo.dynamic_slice %w, %zero, %start, sizes = [{rows}, {columns}]
            : ({whole}, tensor<i32>, tensor<i32>) -> {part.type}
        %r0 = stablehlo.dot_general %a0, %own, contracting_dims = [1] x [0]
            : ({Cut(x).type}, {part.type}) -> {result.type}"""
    return program(2, [Cut(x)], [result], body)


@pytest.mark.parametrize(
    "flags", [[], pytest.param(["--quantize=int8"], marks=pytest.mark.long), ["--quantize=int4"]]
)
def test_shards_get_the_kernels_of_ordinary_weights(tmp_path, rng, x, flags):
    weights = rng.normal(size=(64, 512)).astype("float32")

    def compiled(count, whole, *more):
        parts = (1, 2) if count > 1 else ()
        cut, result = Cut(whole, parts, "w"), Cut(x @ whole, parts)
        body = f"""%r0 = stablehlo.dot_general %a0, %a1, contracting_dims = [1] x [0]
            : ({Cut(x).type}, {cut.type}) -> {result.type}"""
        given = ["--parameters", write_safetensors(tmp_path, {"w": whole}), *flags, *more]
        return compile_program(tmp_path, program(count, [Cut(x), cut], [result], body), given)

    def facts(module):
        function = described(module.path)["functions"][0]
        return products_of(module.path), function["dispatches"], function["weight_and_state_bytes"]

    halves = []
    for half in np.split(weights, 2, axis=1):
        ordinary = compiled(1, half.copy())
        halves += ordinary.run([x], [x])
    expected = facts(ordinary)
    assert expected[0]

    assert facts(compiled(2, weights, *EXTERNAL)) == expected
    for make in [
        lambda: compiled(2, weights),
        lambda: compile_program(tmp_path, sliced_constant(x, weights), flags),
    ]:
        module = make()
        assert facts(module) == expected
        np.testing.assert_array_equal(result_of(module.path, x), np.hstack(halves))


@pytest.mark.parametrize(
    "length", [pytest.param(16, marks=pytest.mark.long), 8192], ids=["small", "large"]
)
def test_work_on_the_rank_that_is_no_shard(tmp_path, length):
    """Eight whole copies of a large constant would swell the module, so the loader makes them."""
    values = np.arange(length, dtype="int32")
    kind = Cut(values).type
    body = f"""
        %values = stablehlo.constant dense<"0x{values.tobytes().hex()}"> : {kind}
        %id = stablehlo.partition_id : tensor<ui32>
        %rank = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>
        %ranks = stablehlo.broadcast_in_dim %rank, dims = [] : (tensor<i32>) -> {kind}
        %r0 = stablehlo.multiply %values, %ranks : {kind}"""
    expected = np.concatenate([values * rank for rank in range(8)])
    module = compile_program(tmp_path, program(8, [], [Cut(expected, (8,))], body)).path
    assert module.stat().st_size < 3 * 4 * 8192
    run(8, module, f"--output=@{tmp_path}/y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), expected)


@pytest.mark.parametrize("flags", EMBEDDED_AND_LONG_EXTERNAL, ids=["embedded", "external"])
def test_a_process_holds_only_its_shards(tmp_path, rng, flags):
    """The weights are 64 MiB, and each of four processes takes some columns of each."""

    def peak_with(size):
        x = Cut(np.ones((1, size), "float32"))
        named = {f"w.{index}": rng.random((size, 1024), "float32") for index in range(4)}
        cuts = [Cut(weights, (1, 4), name) for name, weights in named.items()]
        result = Cut(np.ones((1, 1024), "float32"), (1, 4))
        body = "\n".join(
            f"""%r{index} = stablehlo.dot_general %a0, %a{index + 1}, contracting_dims = [1] x [0]
                : ({x.type}, {cut.type}) -> {result.type}"""
            for index, cut in enumerate(cuts)
        )
        save_file(named, tmp_path / "w.safetensors")
        file = ["--parameters", tmp_path / "w.safetensors"]
        module = compile_program(tmp_path, program(4, [x, *cuts], [result] * 4, body), file + flags)
        peak = peak_bytes(4, module.path, f"--input=1x{size}xf32=1", *(file if flags else []))
        module.path.unlink()
        file[1].unlink()
        return peak

    assert peak_with(4096) - peak_with(16) < (16 + 16) * MIB


def test_the_budget_is_for_one_process_and_counts_exchanges(tmp_path):
    rows = Cut(np.ones((2048, 256), "float32"), (2, 1))
    total, gathered = Cut(np.ones(256, "float32")), Cut(rows.whole).type
    body = f"""
        %all = "stablehlo.all_gather"(%a0) {{all_gather_dim = 0, use_global_device_ids,
            replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>,
            channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>}}
            : ({rows.type}) -> {gathered}
        %square = stablehlo.dot_general %all, %all, contracting_dims = [1] x [1]
            : ({gathered}, {gathered}) -> tensor<2048x2048xf32>
        %back = stablehlo.dot_general %square, %all, contracting_dims = [0] x [0]
            : (tensor<2048x2048xf32>, {gathered}) -> {gathered}
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %r0 = stablehlo.reduce(%back init: %zero) applies stablehlo.maximum across dimensions = [0]
            : ({gathered}, tensor<f32>) -> {total.type}"""
    text = program(2, [rows], [total], body)
    assert described(compile_program(tmp_path, text).path)["functions"][0]["peak_bytes"] > 16 * MIB

    module = compile_program(tmp_path, text, ["--memory-budget=8MiB"]).path
    (function,) = described(module)["functions"]
    assert function["argument_bytes"] == MIB
    assert 3 * MIB <= function["peak_bytes"] <= 8 * MIB
    flags = ["--input=2048x256xf32=1", "--expected-output=256xf32=524288", "--threads=1"]
    statistics = run(2, module, *flags, "--print-statistics").stderr
    assert 3 * MIB <= int(re.search(r"peak: (\d+)", statistics)[1]) <= 8 * MIB

    # The shard and what is gathered cannot be sliced.
    command = ["compile", tmp_path / "program.mlir", "-o", module, "--memory-budget=2.5MiB"]
    assert "does not fit in 2.5 MiB" in tegula(*command, exit_code=3).stderr


def test_tuning_needs_no_other_process(tmp_path, x, named):
    flags = ["--parameters", write_safetensors(tmp_path, named), "--tune"]
    module = compile_program(tmp_path, layers(x, named), flags).path
    assert "product" in module.with_suffix(".tgm.tuning").read_text()
    np.testing.assert_array_equal(result_of(module, x), x @ named["w.up"] @ named["w.down"].T)


def test_weights_that_are_widened_before_the_slice_stay_narrow(tmp_path, rng, x):
    codes = rng.integers(-127, 128, (2, 32, 512)).astype("int8")
    scales = 2.0 ** rng.integers(-2, 2, (2, 512)).astype("float32")
    weights = (codes * scales[:, None]).reshape(64, 512)
    made = f"""
        %codes = stablehlo.constant dense<"0x{codes.tobytes().hex()}"> : tensor<2x32x512xi8>
        %scales = stablehlo.constant dense<"0x{scales.tobytes().hex()}"> : tensor<2x512xf32>
        %wide = stablehlo.convert %codes : (tensor<2x32x512xi8>) -> tensor<2x32x512xf32>
        %each = stablehlo.broadcast_in_dim %scales, dims = [0, 2]
            : (tensor<2x512xf32>) -> tensor<2x32x512xf32>
        %scaled = stablehlo.multiply %wide, %each : tensor<2x32x512xf32>
        %w = stablehlo.reshape %scaled : (tensor<2x32x512xf32>) -> tensor<64x512xf32>"""
    module = compile_program(tmp_path, sliced_constant(x, weights, made)).path
    np.testing.assert_array_equal(result_of(module, x), x @ weights)
    assert described(module)["functions"][0]["weight_and_state_bytes"] < 0.6 * codes.nbytes


def test_shards_survive_several_targets_and_the_text_of_a_form(tmp_path, rng, x):
    weights = rng.integers(-7, 8, (64, 512)).astype("float32")
    targets = ["--target=vmvx", "--target=aarch64", "--target=x86-64-v2"]
    module = compile_program(tmp_path, sliced_constant(x, weights), targets).path
    np.testing.assert_array_equal(result_of(module, x), x @ weights)

    graph = tegula("compile", tmp_path / "program.mlir", "--compile-to=graph").stdout
    assert "tg.held_shards = array<i32: 0, 1>" in graph
    module = compile_program(tmp_path, graph, ["--compile-from=graph"]).path
    np.testing.assert_array_equal(result_of(module, x), x @ weights)


def test_the_module_is_not_needed_once_it_is_loaded(tmp_path, rng, x):
    weights = rng.integers(-7, 8, (64, 512)).astype("float32")
    module = compile_program(tmp_path, sliced_constant(x, weights)).path

    # Inputs are opened after the load, so the writer of this pipe knows when that is over.
    script = """
        if mkfifo x.npy 2> /dev/null; then
          { : > "$1"; cat given.npy; } > x.npy &
          exec "$0" run "$1" --input=@x.npy --output=@y.npy
        fi
        exec "$0" run "$1" --input=@given.npy --output=@y.npy"""
    np.save(tmp_path / "given.npy", x)
    processes.run(2, "sh", "-c", script, TEGULA, module, cwd=tmp_path)
    assert module.stat().st_size == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x @ weights)


@pytest.mark.parametrize("flags", EMBEDDED_AND_LONG_EXTERNAL, ids=["embedded", "external"])
def test_shards_reach_an_emulated_gpu(tmp_path, x, named, flags):
    file = ["--parameters", write_safetensors(tmp_path, named)]
    module = compile_program(tmp_path, layers(x, named), [*file, *flags, f"--target={CUDA}"]).path
    given = [input_flag(x, tmp_path / "x"), "--output=@y.npy", *(file if flags else [])]
    processes.run(2, *CUDA.runtime, "run", module, *given, cwd=tmp_path)
    np.testing.assert_array_equal(
        np.load(tmp_path / "y.npy"), x @ named["w.up"] @ named["w.down"].T
    )
