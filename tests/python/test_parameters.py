"""Arguments bound to safetensors, GGUF and .npz files, at compile time and at load."""

import json
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from gguf_files import GGML_TYPES, encode, write_gguf
from harness import TEGULA, Module, assert_matches, compile_program, export, flatten, tegula
from tegula import load

EXTERNAL = "--external-parameters"
IDS = np.array([3, 1, 4, 1, 5], np.int32)


def network(params, ids):
    x = params["embedding"][ids]
    for layer in params["layers"]:
        x = jnp.tanh(x @ layer["w"] + layer["b"])
    return x @ params["embedding"].T


def nest(named):
    layers = [{key: named[f"layers.{i}.{key}"] for key in "wb"} for i in range(2)]
    return {"embedding": named["embedding"], "layers": layers}


@pytest.fixture
def named(rng):
    shapes = {"embedding": (200, 64)}
    for i in range(2):
        shapes |= {f"layers.{i}.w": (64, 64), f"layers.{i}.b": (64,)}
    return {name: 0.2 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def write_safetensors(folder, named):
    save_file(named, folder / "weights", metadata={"format": "np"})
    return folder / "weights"


def write_shards(folder, named):
    for name, tensor in named.items():
        save_file({name: tensor}, folder / f"{name}.shard")
    index = {"metadata": {}, "weight_map": {name: f"{name}.shard" for name in named}}
    (folder / "index").write_text(json.dumps(index))
    return folder / "index"


def write_npz(folder, named):
    spelled = {name.replace(".", "/"): np.asfortranarray(x) for name, x in named.items()}
    np.savez(folder / "weights.npz", **spelled)
    return folder / "weights.npz"


def write_compressed_npz(folder, named):
    np.savez_compressed(folder / "weights.npz", **{f"params.{k}": x for k, x in named.items()})
    return folder / "weights.npz"


def compile_network(folder, named, file, *flags, route="artifact"):
    program = export(network, nest(named), IDS, route=route)
    return compile_program(folder, program, [f"--parameters={file}", *flags])


def check(module, named, flags=()):
    expected = flatten(network(nest(named), IDS))
    assert_matches(module.run([IDS], expected, flags), expected)


@pytest.mark.parametrize(
    "write", [write_safetensors, write_shards, write_npz, write_compressed_npz]
)
def test_parameters_are_embedded(tmp_path, named, write):
    file = write(tmp_path, named)
    module = compile_network(tmp_path, named, file)
    file.unlink()
    check(module, named)


@pytest.mark.parametrize("route", ["exported", "artifact", "serialized"])
def test_external_parameters_take_their_values_at_load(tmp_path, named, route):
    file = write_safetensors(tmp_path, named)
    module = compile_network(tmp_path, named, file, EXTERNAL, route=route)
    other = {name: -x for name, x in named.items()}
    check(module, other, [f"--parameters={write_npz(tmp_path, other)}"])


@pytest.mark.parametrize("route", ["exported", "artifact", "serialized"])
def test_names_are_found_in_an_export_with_symbolic_shapes(tmp_path, named, route):
    ids = jax.ShapeDtypeStruct(jax.export.symbolic_shape("length"), jnp.int32)
    flags = [f"--parameters={write_safetensors(tmp_path, named)}"]
    check(compile_program(tmp_path, export(network, nest(named), ids, route=route), flags), named)


def test_gguf_is_widened_and_expanded(tmp_path, named):
    module = compile_network(tmp_path, named, write_gguf(tmp_path, named), EXTERNAL)
    for encoding in GGML_TYPES:
        values = {name: encode(x, encoding)[1] for name, x in named.items()}
        check(module, values, [f"--parameters={write_gguf(tmp_path, named, encoding)}"])


def test_external_parameters_mix_with_constants_and_loops(tmp_path, rng):
    scale, x = rng.standard_normal((2, 64, 64), np.float32)
    params = {"w": rng.integers(256, size=(64, 64), dtype=np.uint8), "n": np.array(2, np.int32)}

    def function(params, x):
        weights = params["w"] * scale / 1000
        return jax.lax.fori_loop(0, params["n"], lambda _, x: x @ weights, x), params["w"]

    flags = [f"--parameters={write_safetensors(tmp_path, params)}"]
    program = export(function, params, x, route="artifact")
    module = compile_program(tmp_path, program, [*flags, EXTERNAL])
    expected = flatten(function(params, x))
    assert_matches(module.run([x], expected, flags), expected)


def test_functions_share_one_packed_copy(tmp_path, named):
    file, module = write_safetensors(tmp_path, named), tmp_path / "both.tgm"
    for name, ids in {"many": IDS, "one": IDS[:1]}.items():
        (tmp_path / name).write_bytes(export(network, nest(named), ids, route="artifact"))
    models = [f"{name}={tmp_path / name}" for name in ("many", "one")]
    flags = [*models, f"--parameters={file}", EXTERNAL]

    graph = tegula("compile", *flags, "--compile-to=graph").stdout
    assert graph.count("ml_program.global ") == len(named)
    assert graph.count("ml_program.global private @weight") == 3

    (tmp_path / "graph.mlir").write_text(graph)
    tegula("compile", tmp_path / "graph.mlir", "--compile-from=graph", "-o", module)
    loaded = load(module, parameters=file)
    file.unlink()
    for name, ids in {"many": IDS, "one": IDS[:1]}.items():
        assert_matches([loaded[name](ids)], flatten(network(nest(named), ids)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_an_index_with_a_byte_order_mark(tmp_path, named, encoding):
    index = write_shards(tmp_path, named)
    (tmp_path / "embedding.shard").rename(tmp_path / "é.shard")
    text = index.read_text().replace("embedding.shard", "é.shard")
    index.write_text(f"\ufeff\r\n{text}\r\n", encoding)
    check(compile_network(tmp_path, named, index), named)


def test_an_index_names_only_files_in_its_folder(tmp_path, named):
    """Those may be links to anywhere, as in Hugging Face's cache."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    text = write_shards(blobs, named).read_text()
    for blob in blobs.iterdir():
        (snapshot / blob.name).symlink_to(f"../blobs/{blob.name}")
    module = compile_network(tmp_path, named, snapshot / "index", EXTERNAL)
    check(module, named, [f"--parameters={snapshot / 'index'}"])

    for folder in ["../blobs", "./../blobs", blobs]:
        (snapshot / "other").write_text(text.replace("embedding.", f"{folder}/embedding."))
        flags = [*module.input_flags([IDS]), f"--parameters={snapshot / 'other'}"]
        error = tegula("run", module.path, *flags, exit_code=2).stderr
        assert f"'{folder}/embedding.shard' is outside the index's folder" in error


def test_run_takes_a_model_and_its_parameters(tmp_path, named):
    (tmp_path / "model").write_bytes(export(network, nest(named), IDS, route="artifact"))
    check(Module(tmp_path / "model"), named, [f"--parameters={write_shards(tmp_path, named)}"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "no file"),
        (np.zeros((64, 32), np.float32), "expected 64x64xf32, got 64x32xf32"),
        (np.zeros((64, 64), np.float64), "expected 64x64xf32, got 64x64xf64"),
    ],
)
def test_a_missing_or_misshapen_parameter_is_named(tmp_path, named, change, message):
    module = compile_network(tmp_path, named, write_safetensors(tmp_path, named), EXTERNAL)
    changed = {name: x for name, x in (named | {"layers.1.w": change}).items() if x is not None}
    flag = f"--parameters={write_safetensors(tmp_path, changed)}"

    at_load = tegula("run", module.path, flag, "--input=5xi32=0", exit_code=2).stderr
    assert message in at_load
    assert "layers.1.w" in at_load
    early = tegula(
        "compile", tmp_path / "program.mlir", flag, "-o", module.path, exit_code=2
    ).stderr
    assert message in early
    assert "params['layers'][1]['w']" in early


def test_two_trees_that_fit_equally_are_refused(tmp_path):
    tree = {"w": np.ones(4, np.float32)}
    source = tmp_path / "model"
    source.write_bytes(export(lambda a, b: a["w"] - b["w"], tree, tree, route="artifact"))
    flag = f"--parameters={write_safetensors(tmp_path, tree)}"
    assert "fits both" in tegula("compile", source, flag, "-o", "-", exit_code=2).stderr


@pytest.mark.parametrize("write", [write_safetensors, write_npz, write_compressed_npz, write_gguf])
def test_damaged_files_never_crash(tmp_path, rng, named, write):
    file = write(tmp_path, named)
    module, content = compile_network(tmp_path, named, file, EXTERNAL), file.read_bytes()
    command = ["run", module.path, f"--parameters={file}", "--input=5xi32=0", "--threads=1"]

    for size in (0, 3, 9, 30, 200, len(content) // 2, len(content) - 1):
        file.write_bytes(content[:size])
        assert file.name in tegula(*command, exit_code=2).stderr
    for place in rng.integers(-400, 400, 40):  # Tables of contents are at either end.
        damaged = bytearray(content)
        damaged[place] ^= 1 << rng.integers(8)
        file.write_bytes(damaged)
        assert subprocess.run([TEGULA, *command], capture_output=True).returncode in (0, 2)
