"""Collectives and DTensors, against eager PyTorch with Gloo and against the unsplit model."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel

import processes
import tegula
from distributed_models import (
    Calling,
    Transformer,
    mlp,
    split_mlp,
    split_transformer,
    start_fake_group,
)
from doc_examples import BLOCK, PAGES
from tegula._commands import BIN

CASES = """functional_collectives what_gloo_lacks plain_collectives uneven_all_to_all
    weights_and_branches_of_each_rank uneven_shards dtensor_arguments_and_results exported_program
    saved_modules_of_each_rank ranks_that_disagree one_module_from_each_ranks_model without_mpi
    exchanges_keep_their_order splits_from_values written_dtensor
    plain_collective_in_torch_compile fake_group""".split()  # noqa: SIM905
LONG_CASES = ["tensor_parallel_transformer", "one_module_from_a_checkpoint", "training"]
LONG_CASES += ["dynamic_length_that_is_cut", "exported_dtensors"]
CASES_OF_FOUR = ["functional_collectives", "plain_collectives", "uneven_all_to_all"]


@pytest.mark.parametrize(
    ("count", "cases"),
    [
        (2, CASES),
        pytest.param(2, LONG_CASES, marks=pytest.mark.long),
        pytest.param(4, [*CASES_OF_FOUR, "two_dimensional_mesh"], marks=pytest.mark.long),
    ],
)
def test_each_process_compiles(tmp_path, count, cases):
    script = Path(__file__).with_name("distributed_cases.py")
    processes.run_python(count, script, tmp_path, *cases, timeout=600)
    assert all((tmp_path / f"{case}.{rank}").exists() for case in cases for rank in range(count))


@pytest.mark.long
def test_the_manuals_example_runs():
    section = PAGES["sharded-models"].read_text().partition("\n## PyTorch\n")[2]
    processes.run_python(2, BLOCK.search(section)[3], timeout=600)


@contextlib.contextmanager
def alone(*shape, rank=0, names=None):
    start_fake_group(rank, int(np.prod(shape)))
    try:
        yield init_device_mesh("cpu", shape, mesh_dim_names=names)
    finally:
        dist.destroy_process_group()


def checkpoint_of(model, folder):
    safetensors.torch.save_model(model, path := folder / "whole.safetensors")
    return path


def run_saved(module, folder, *arguments, flags=()):
    module.save(folder / "model.tgm")
    for number, argument in enumerate(arguments):
        np.save(folder / f"in{number}.npy", argument)
    outputs = [f"out{number}.npy" for number in range(len(module["main"].results))]
    files = [f"--input=@in{number}.npy" for number in range(len(arguments))]
    files += [f"--output=@{name}" for name in outputs]
    processes.run(
        module.process_count, BIN / "tegula", "run", "model.tgm", *files, *flags, cwd=folder
    )
    return [np.load(folder / name) for name in outputs]


def test_one_process_compiles_for_all_from_the_meta_device(tmp_path):
    whole, ids = Transformer(), torch.randint(12, (3, 8))
    path = checkpoint_of(whole, tmp_path)
    with alone(2) as mesh:
        with torch.device("meta"):
            model = Transformer()
        split_transformer(model, mesh, ColwiseParallel(input_layouts=Shard(1)))
        module = tegula.compile([model] * 2, ids, parameters=path, external_parameters=True)

    assert module["main"].results[0].shape == (3, 8, 6)
    [logits] = run_saved(module, tmp_path, ids, flags=["--parameters", path])
    np.testing.assert_allclose(logits, whole(ids).detach(), atol=1e-5)


def test_uneven_shards_pass_whole(tmp_path):
    whole, x = mlp(hidden=7), torch.randn(5, 6)
    with alone(2, rank=1) as mesh:
        model = Calling(
            lambda model, x: (model.inner(x.full_tensor()), x * 2), inner=split_mlp(mlp(7), mesh)
        )
        rows = distribute_tensor(x, mesh, [Shard(0)], src_data_rank=None)
        path = checkpoint_of(Calling(None, inner=whole), tmp_path)
        module = tegula.compile([model] * 2, rows, parameters=path)

    result, doubled = run_saved(module, tmp_path, x)
    np.testing.assert_allclose(result, whole(x).detach(), atol=1e-5)
    np.testing.assert_array_equal(doubled, x * 2)


@pytest.mark.long
def test_one_process_compiles_for_a_mesh_with_dynamic_sizes(tmp_path):
    whole, ids = Transformer(), torch.randint(12, (6, 8))
    with alone(2, 2, rank=2, names=("data", "model")) as mesh:

        def run(model, ids):
            return functional.all_gather_tensor(model.inner(ids.to_local()), 0, mesh["data"])

        model = Calling(run, inner=split_transformer(Transformer(), mesh["model"]))
        rows = distribute_tensor(ids, mesh, [Shard(0), Replicate()], src_data_rank=None)
        path = checkpoint_of(Calling(None, inner=whole), tmp_path)
        module = tegula.compile([model] * 4, rows, parameters=path, dynamic={0: ("batch",)})

    for given in ids[:4], ids[:2]:
        [logits] = run_saved(module, tmp_path, given)
        np.testing.assert_allclose(logits, whole(given).detach(), atol=1e-5)


def test_exported_programs_of_each_rank_need_no_group(tmp_path):
    x, weights, programs = torch.randn(3, 4), torch.randn(4, 5), []

    def run(model, x):
        part = x.chunk(2, 1)[dist.get_rank()] @ model.weights
        return functional.all_reduce(part, "sum", dist.group.WORLD), part

    for rank in range(2):
        with alone(2, rank=rank):
            programs.append(torch.export.export(Calling(run, weights=weights.chunk(2)[rank]), (x,)))
    with pytest.raises(tegula.InputError, match="its trace is only one rank's"):
        tegula.compile(programs[0])

    total, parts = run_saved(tegula.compile(programs), tmp_path, x)
    np.testing.assert_allclose(total, x @ weights, atol=1e-5)
    np.testing.assert_allclose(parts[3:], x[:, 2:] @ weights[2:], atol=1e-5)


def test_each_path_has_its_own_constants_of_each_rank(tmp_path):
    def run(_, x):
        rank = dist.get_rank()
        return x * torch.tensor([rank + 1.0, 2.0] if x.shape[0] > 4 else [3.0, rank + 4.0])

    with alone(2):
        module = tegula.compile([Calling(run)] * 2, torch.ones(3, 2), dynamic={0: ("rows",)})
    for rows, factors in (3, [[3, 4], [3, 5]]), (5, [[1, 2], [2, 2]]):
        [result] = run_saved(module, tmp_path, torch.ones(rows, 2))
        np.testing.assert_array_equal(result, np.repeat(factors, rows, 0))


def test_what_one_process_cannot_know_is_refused():
    x = torch.ones(4, 6)
    with alone(2) as mesh:

        def refused(message, model, *arguments):
            with pytest.raises(tegula.InputError, match=message):
                tegula.compile(model, *arguments)

        def only_first(_, x):
            return functional.all_reduce(x, "sum", mesh) if dist.get_rank() == 0 else x + 1

        rows = distribute_tensor(x, mesh, [Shard(0)], src_data_rank=None)
        refused("only a shard of 0.weight", [split_mlp(mlp(), mesh)] * 2, x)
        refused("only one rank's", Calling(only_first), x)
        refused("numbers of collectives differ", [Calling(only_first)] * 2, x)
        offset = Calling(lambda model, x: x.full_tensor()[model.start :], start=2 * dist.get_rank())
        refused("only one rank's", offset, rows)
        refused("is a scalar that may differ", [Calling(lambda _, x: x.to_local().sum())] * 2, rows)
        refused("a model for each of 2 ranks, got 3", [Calling(only_first)] * 3, x)


def test_a_model_without_collectives_is_for_one_process():
    model, x = mlp(), torch.randn(3, 6)
    with alone(2):
        module = tegula.compile(model, x)
    assert module.process_count == 1
    np.testing.assert_allclose(module(x), model(x).detach(), atol=1e-5)
