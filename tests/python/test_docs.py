"""The manual's examples run, and what it names exists. Small stand-ins play the large models."""

import re
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import onnx_harness
import tegula
from doc_examples import BLOCK, PAGES, run_examples, shell
from harness import ROOT, export

VOCABULARY = 50257
X = np.ones((2, 3), np.float32)
TOKENS = np.arange(4, dtype=np.int32)[None]
TABLE = np.ones((16, 8), np.float32)
CACHE = np.zeros((4, 8), np.float32)
DECODE_ARGUMENTS = {"token": np.int32(1), "position": np.int32(2), "cache": CACHE}


def model(x):
    return jax.nn.softmax(x @ np.eye(3, dtype=np.float32))


def embed(params, ids):
    return params["table"][ids]


def decode(token, position, cache):
    return jnp.full((1, VOCABULARY), token, np.float32), cache.at[position].set(1)


def save(name, function, *arguments, route="exported", **options):
    Path(name).write_bytes(export(function, *arguments, route=route, **options))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Those that pages take for granted."""
    folder = tmp_path_factory.mktemp("files")
    ids = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, length"), np.int32)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name in ("model.mlirbc", "t5.mlirbc"):
            save(name, model, X, route="artifact")
        save("model.mlir", model, X)
        save("m.mlir", jnp.abs, X[:, :2])
        save("add.mlir", jnp.add, X[:, :2], X[:, :2])
        save("encoder.mlir", lambda ids, mask: ids * mask, ids, ids)
        save("gpt2.mlirbc", embed, {"table": TABLE}, ids, route="artifact")
        save("prefill.mlir", lambda ids: jnp.asarray(TABLE)[ids], ids)
        save("decode.mlir", decode, *DECODE_ARGUMENTS.values(), donate=2)
        Path("matmul.mlir").write_text("""func.func @main(
    %x: tensor<1x2xf32>, %w: tensor<2x2xf32>) -> tensor<1x2xf32> {
  %y = stablehlo.dot %x, %w : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  return %y : tensor<1x2xf32>
}""")
        graph = "main (int64[batch, length] input_ids) => (int64[] y) { y = Neg(input_ids) }"
        onnx_harness.save(folder, onnx_harness.parse(graph))

        for name, array in {"x": X, "tokens": TOKENS, "ids": TOKENS}.items():
            np.save(name, array)
        for name in ("model", "finetuned"):
            safetensors.numpy.save_file({"table": TABLE}, f"{name}.safetensors")
        shell("""tegula compile model.mlir -o model.tgm
            tegula compile add.mlir -o add.tgm
            tegula compile decode.mlir --target vulkan -o decode.tgm""")
    return folder


def variables_of(page, patch):
    """Those that the page takes for granted."""
    if page in ("c-api", "host-functions", "processes"):
        shell("cmake --install build --prefix installed")
        (folder,) = Path.cwd().glob("installed/**/pkgconfig")
        patch.setenv("PKG_CONFIG_PATH", str(folder))
        patch.setenv("LD_LIBRARY_PATH", str(folder.parent))
    if page == "processes":
        mesh = jax.sharding.AbstractMesh((2,), ("i",))
        cut, whole = jax.P("i"), jax.P()
        total = jax.shard_map(
            lambda x: jax.lax.psum(x.sum(), "i"), mesh=mesh, in_specs=cut, out_specs=whole
        )
        x = jax.ShapeDtypeStruct((4,), np.float32, sharding=jax.NamedSharding(mesh, cut))
        save("total.mlir", total, x)
        shell("tegula compile total.mlir -o total.tgm")
    if page == "gpus":
        return {"np": np, "tegula": tegula, "shape": CACHE.shape, **DECODE_ARGUMENTS}
    if page == "python":
        return {"gpt2": tegula.compile({"decode": "decode.mlir"}), **DECODE_ARGUMENTS}
    if page == "weights":
        codes, scales = jnp.ones((4, 2, 32), jnp.int4), jnp.ones((4, 2, 1))
        sizes = {"outputs": 4, "inputs": 64}
        return {"jnp": jnp, "codes": codes, "scales": scales, "x": jnp.ones(64), **sizes}
    return {}


# That of PyTorch is run by tests/pytorch/test_docs_page.py.
@pytest.mark.parametrize("page", sorted(set(PAGES) - {"pytorch"}))
def test_examples_run(files, tmp_path, monkeypatch, page):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    (tmp_path / "build").symlink_to(ROOT / "build")
    monkeypatch.chdir(tmp_path)
    run_examples(page, variables_of(page, monkeypatch))


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", PAGES.values(), ids=PAGES)
def test_what_a_page_names_exists(path):
    text = path.read_text()
    prose = BLOCK.sub("", text)
    assert not re.search(r"\n\n {4}\S", prose), "only a fenced example is run"

    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose)):
        linked = path.parent / file if file else path
        assert linked.exists(), file
        assert not anchor or anchor in anchors_of(linked), f"{file}#{anchor}"

    folders = "|".join(
        ["benchmarks", "compiler", "examples", "format", "python", "runtime", "tests"]
    )
    for file in re.findall(rf"`((?:{folders}|tools|requirements|\.ci)/[\w./-]*)[` ]", prose):
        assert (ROOT / file).exists(), file
    for module in re.findall(r"python3? -m ((?:benchmarks|examples)[\w.]+)", text):
        assert (ROOT / f"{module.replace('.', '/')}.py").exists(), module
    for target in re.findall(r"(?:`|^)make ([a-z][\w/-]*)(?=`| +[#A-Z&]|$)", text, re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text(), target


def test_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+)\.md\)", PAGES["README"].read_text()))
    assert listed == set(PAGES) - {"README"}
