"""What each process of test_processes.py runs: `distributed_cases.py FOLDER CASE...`.

Importing PyTorch takes longer than all of them, so they share a launch. One that passes leaves a
file in the folder, and the first that fails ends all.
"""

import os
import sys
from pathlib import Path
from unittest import mock

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.parallel import ColwiseParallel, loss_parallel
from torch.utils._pytree import tree_leaves

import tegula
from distributed_models import (
    Calling,
    Transformer,
    mlp,
    split_mlp,
    split_transformer,
    start_fake_group,
)
from tegula._torch.backend import compile_graph

ops = torch.ops._c10d_functional


def own_numbers(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(dist.get_rank()))


def same_numbers(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(99))


def same_ids(*shape, count=12):
    return torch.randint(count, shape, generator=torch.Generator().manual_seed(99))


def line():
    return init_device_mesh("cpu", (dist.get_world_size(),))


def assert_same(results, expected):
    pairs = []
    for got, wanted in zip(tree_leaves(results), tree_leaves(expected), strict=True):
        if isinstance(wanted, DTensor):
            assert (got.placements, got.shape) == (wanted.placements, wanted.shape)
            got, wanted = got.to_local(), wanted.to_local()
        pairs.append((torch.as_tensor(got).clone(), wanted.clone()))  # That waits for them.
    torch.testing.assert_close(*zip(*pairs, strict=True), atol=1e-5, rtol=1e-4)


def compiled_as_eager(model, *arguments, count=None, **options):
    module = tegula.compile(model, *arguments, tensors=True, **options)
    assert module.process_count == (count or dist.get_world_size())
    with torch.no_grad():
        assert_same(module(*arguments), model(*arguments))
    return module


def functional_collectives():
    group, count = dist.group.WORLD, dist.get_world_size()

    def run(_, x, whole):
        return [
            *(functional.all_reduce(x, how, group) for how in ("sum", "product", "min", "max")),
            *(functional.all_reduce(whole, how, group) for how in ("band", "bor", "bxor")),
            functional.all_reduce(x.bfloat16(), "max", group),
            functional.all_reduce(x.sum(), "sum", group),
            functional.all_reduce_coalesced([x, x[0] * 2], "sum", group),
            functional.all_gather_tensor(x, 1, group),
            functional.all_gather_into_tensor_coalesced([x, x[0] * 2], group),
            functional.all_gather_tensor_autograd(x, 0, group),
            functional.reduce_scatter_tensor(x, "sum", 0, group),
            functional.reduce_scatter_tensor_coalesced([x, -x], "sum", [0, 0], group),
            functional.all_to_all_single(x, None, None, group),
            functional.permute_tensor(x[0], [*range(1, count), 0], group),
            functional.broadcast(x, 1, group),
            ops.wait_tensor(ops.all_reduce_(x + 1, "sum", group.group_name)),
            ops.wait_tensor(ops.broadcast_(x + 1, 0, group.group_name)),
        ]

    compiled_as_eager(Calling(run), own_numbers(4, 3), (own_numbers(5) * 99).int())


def what_gloo_lacks():
    group, count, rank = dist.group.WORLD, dist.get_world_size(), dist.get_rank()

    def run(_, x):
        columns = torch.ops._dtensor.shard_dim_alltoall(x, 0, 1, group.group_name)
        largest = functional.reduce_scatter_tensor(x.T, "max", 0, group)
        return functional.all_reduce(x, "avg", group), ops.wait_tensor(columns), largest

    whole = same_numbers(count * 3, count * 2)
    rows = whole.chunk(count)
    largest = torch.stack(rows).amax(0).T.chunk(count)[rank]
    expected = sum(rows) / count, whole.chunk(count, 1)[rank], largest
    assert_same(tegula.compile(Calling(run), rows[rank])(rows[rank]), expected)


def plain_collectives():
    count, rank = dist.get_world_size(), dist.get_rank()

    def run(_, x):
        total, first, reduced = x + 1, x + 2, x + 3
        dist.all_reduce(total, dist.ReduceOp.MAX, async_op=True).wait()
        dist.broadcast(first, 1)
        dist.barrier()
        dist.reduce(reduced, 0)
        parts, whole = [torch.empty_like(x) for _ in range(count)], x.new_empty(count * 4, 3)
        dist.all_gather(parts, x)
        dist.all_gather_into_tensor(whole, x)
        part, dealt, scattered = x.new_empty(4 // count, 3), torch.empty_like(x), x * 0
        dist.reduce_scatter_tensor(part, x)
        dist.all_to_all_single(dealt, x)
        dist.scatter(scattered, [x * each for each in range(count)] if rank == 1 else None, 1)
        rooted = [torch.empty_like(x) for _ in range(count)] if rank == 0 else []
        dist.gather(x, rooted, 0)
        return (
            total,
            first,
            reduced if rank == 0 else x,
            parts,
            whole,
            part,
            dealt,
            scattered,
            rooted,
        )

    compiled_as_eager(Calling(run), own_numbers(4, 3))


def uneven_all_to_all():
    """Rank 0's own counts are even."""
    count, rank = dist.get_world_size(), dist.get_rank()
    sent = [2 + 3 * rank * other for other in range(count)]
    model = Calling(lambda _, x: functional.all_to_all_single(x, sent, sent, dist.group.WORLD))
    compiled_as_eager(model, own_numbers(sum(sent), 3))


def weights_and_branches_of_each_rank():
    rank = dist.get_rank()

    def run(model, x):
        y = model.layer(x.narrow(1, model.offset, 2))
        if rank == 0:
            y = y.sin() + 1
        dist.all_reduce(y)
        unused = y * rank
        dist.all_reduce(unused)
        model.calls += y.sum()
        return y * model.calls if rank else unused

    torch.manual_seed(rank)
    model = Calling(run, layer=nn.Linear(2, 5), offset=rank, calls=nn.Buffer(torch.ones(())))
    compiled_as_eager(model, own_numbers(3, 8))


def exchanges_keep_their_order():
    """Rank 0 could start the second long before the first, and the others could not."""
    group, rank = dist.group.WORLD, dist.get_rank()

    def run(_, x, y):
        late = (x @ x).sin() @ x
        first = functional.all_reduce(late, "sum", group)
        return first, functional.all_reduce(late[0] if rank else y, "sum", group)

    compiled_as_eager(Calling(run), own_numbers(8, 8), own_numbers(8))


def tensor_parallel_transformer():
    model = split_transformer(Transformer(), line())
    module = compiled_as_eager(model, same_ids(3, 8), dynamic={0: ("batch",)})
    assert_same(module(same_ids(1, 8)), Transformer()(same_ids(1, 8)).detach())


def dynamic_length_that_is_cut():
    model = split_transformer(Transformer(), line())
    module = compiled_as_eager(model, same_ids(3, 8), dynamic={0: (None, "length")})
    for length in 2, 6, 30:
        assert_same(module(same_ids(3, length)), Transformer()(same_ids(3, length)).detach())
    with pytest.raises(tegula.InputError, match=r"where length is 1, some .* an empty shard"):
        module(same_ids(3, 1))


def exported_dtensors():
    torch.utils._pytree.register_constant(DTensorSpec)
    x = same_numbers(3, 6)
    program = torch.export.export(split_mlp(mlp(), line()), (x,))
    assert_same(tegula.compile(program)(x), mlp()(x).detach())


def splits_from_values():
    rank, group = dist.get_rank(), dist.group.WORLD

    def run(_, x, counts):
        sent = counts.tolist()
        received = functional.all_to_all_single(counts, None, None, group).tolist()
        for size in *sent, *received:
            torch._check(size >= 0)
        return functional.all_to_all_single(x, received, sent, group)

    x = own_numbers(5, 2)
    module = compiled_as_eager(Calling(run), x, torch.tensor([1 + rank, 4 - rank]))
    assert_same(module(x, torch.tensor([0, 5])), run(None, x, torch.tensor([0, 5])))


def written_dtensor():
    x = distribute_tensor(same_numbers(4, 2), line(), [Shard(0)])
    module = tegula.compile(Calling(lambda _, x: x.add_(1).sum().full_tensor()), x, donate=0)
    assert_same(module(x), (same_numbers(4, 2) + 1).sum())
    assert_same(x.full_tensor(), same_numbers(4, 2) + 1)


def uneven_shards():
    compiled_as_eager(split_mlp(mlp(hidden=7), line()), same_numbers(3, 6))
    compiled_as_eager(split_transformer(Transformer(13), line()), same_ids(2, 8, count=13))


def dtensor_arguments_and_results():
    mesh = line()

    def run(_, x, y, z):
        return x @ y, (x @ y).redistribute(placements=[Shard(1)]), z.sum(0), z * 2

    x = distribute_tensor(same_numbers(3, 8), mesh, [Shard(1)])
    y = distribute_tensor(same_numbers(8, 4), mesh, [Shard(0)])
    z = distribute_tensor(same_numbers(5, 2), mesh, [Shard(0)])
    module = compiled_as_eager(Calling(run), x, y, z)
    product, columns, _, _ = module(x.to_local(), y, z)
    assert product.placements == (Partial(),)
    assert_same(columns.full_tensor(), same_numbers(3, 8) @ same_numbers(8, 4))
    gathered = module.gather((None, columns, None, None))[1]
    assert_same(gathered, columns.full_tensor())
    with pytest.raises(tegula.InputError, match="expected a DTensor of"):
        module(x.redistribute(placements=[Replicate()]), y, z)


def exported_program():
    torch.manual_seed(dist.get_rank())
    group, x = dist.group.WORLD, own_numbers(3, 4)

    def writing(y):
        return ops.wait_tensor(ops.all_reduce_(y, "sum", group.group_name))

    for total in lambda y: functional.all_reduce(y, "sum", group), writing:
        model = Calling(lambda own, x: own.total(own.layer(x)), layer=nn.Linear(4, 2), total=total)
        program = torch.export.export(model, (x,))
        text = str(program.graph)
        with torch.no_grad():
            assert_same(tegula.compile(program)(x), model(x))
        assert str(program.graph) == text


def saved_modules_of_each_rank():
    rank, x = dist.get_rank(), own_numbers(3)
    model = Calling(lambda _, x: functional.all_reduce(x * rank, "sum", dist.group.WORLD))
    tegula.compile(model, x).save(f"rank{rank}.tgm")
    dist.barrier()
    assert_same(tegula.load(f"rank{rank}.tgm")(x), model(x))
    with pytest.raises(tegula.Error, match="that of PyTorch's rank 0, and MPI's rank 1 runs it"):
        tegula.load("rank0.tgm")(x)


def ranks_that_disagree():
    rank, group = dist.get_rank(), dist.group.WORLD
    other_op = (
        functional.all_reduce if rank else lambda x, _, group: functional.broadcast(x, 0, group)
    )
    with pytest.raises(tegula.Error, match="rank"):
        tegula.compile(Calling(lambda _, x: other_op(x, "sum", group)), torch.ones(3))(
            torch.ones(3)
        )

    x = torch.ones(3 + rank)
    with pytest.raises(tegula.Error, match="rank"):
        tegula.compile(Calling(lambda _, x: functional.all_reduce(x, "sum", group)), x)(x)

    def by_size(_, x):
        return functional.all_reduce(x.sum() if x.shape[0] > 5 else x.max(), "sum", group)

    module = tegula.compile(Calling(by_size), torch.ones(4), dynamic={0: ("size",)})
    assert module(torch.ones(7)) == 7 * dist.get_world_size()
    with pytest.raises(tegula.Error, match="different paths"):
        module(torch.ones(4 + 3 * rank))


def one_module_from_a_checkpoint():
    path = f"whole{dist.get_rank()}.safetensors"
    safetensors.torch.save_model(Transformer(), path)
    compiled_as_eager(split_transformer(Transformer(), line()), same_ids(3, 8), parameters=path)


def one_module_from_each_ranks_model():
    count, group = dist.get_world_size(), dist.group.WORLD

    def run(model, x, ids):
        y = model.layer(x.narrow(1, model.offset, 2))
        if dist.get_rank() == 0:  # The other ranks' ids are out of range.
            y = y + model.layer.bias[ids]
        passed = functional.permute_tensor(y[0], [*range(1, count), 0], group)
        return functional.all_reduce(y, "sum", group), passed

    def model_of(rank):
        torch.manual_seed(rank)
        return Calling(run, layer=nn.Linear(2, 5), offset=rank)

    arguments = own_numbers(3, 8), torch.tensor([3 + 50 * dist.get_rank()])
    module = tegula.compile([model_of(rank) for rank in range(count)], *arguments)
    assert_same(module(*arguments), [x.detach() for x in model_of(dist.get_rank())(*arguments)])
    assert [each.whole_shape for each in module["main"].results] == [(3, 5), (5 * count,)]


def without_mpi():
    with mock.patch.dict(os.environ, TORCHELASTIC_RUN_ID="1"):
        compiled_as_eager(split_transformer(Transformer(), line()), same_ids(3, 8), count=1)


def gradients_of(model, loss):
    model.zero_grad()
    loss().backward()
    return [each.grad for each in model.parameters()]


def training():
    head = ColwiseParallel(input_layouts=Shard(1), use_local_output=False)
    model, ids = split_transformer(Transformer(), line(), head), same_ids(2, 8)

    def loss(run):
        return nn.functional.cross_entropy(run(ids).flatten(0, 1), ids.flatten())

    fast = torch.compile(model, backend=compile_graph, fullgraph=True)
    with loss_parallel():
        assert_same(*(gradients_of(model, lambda: loss(run)) for run in (fast, model)))  # noqa: B023


def plain_collective_in_torch_compile():
    def run(x):
        y = x.sin()
        dist.all_reduce(y)
        return y * 2

    fast = torch.compile(run, backend=compile_graph, fullgraph=True)
    assert_same(fast(own_numbers(5)), run(own_numbers(5)))


def two_dimensional_mesh():
    mesh = init_device_mesh(
        "cpu", (2, dist.get_world_size() // 2), mesh_dim_names=("data", "model")
    )
    ids = same_ids(4, 8).chunk(2)[mesh.get_local_rank("data")]

    def run(model, ids):
        return functional.all_gather_tensor(model.inner(ids), 0, mesh["data"])

    compiled_as_eager(Calling(run, inner=split_transformer(Transformer(), mesh["model"])), ids)

    x = distribute_tensor(same_numbers(4, 8), mesh, [Shard(1), Shard(0)])
    turned = Calling(lambda _, x: (x @ x.T).redistribute(placements=[Shard(0), Shard(0)]))
    module = compiled_as_eager(turned, x)
    assert_same(module.whole(same_numbers(4, 8)), same_numbers(4, 8) @ same_numbers(4, 8).T)


def fake_group():
    """It is the last, since it ends Gloo's."""
    rank, count = dist.get_rank(), dist.get_world_size()
    dist.destroy_process_group()
    start_fake_group(rank, count)
    whole, model, x = mlp(), split_mlp(mlp(), line()), same_numbers(3, 6)
    assert_same(tegula.compile(model, x)(x), whole(x).detach())

    fast = torch.compile(model, backend=compile_graph, fullgraph=True)
    found = gradients_of(model, lambda: fast(x).square().sum())
    expected = gradients_of(whole, lambda: whole(x).square().sum())
    assert_same(found[0].to_local(), expected[0].chunk(count)[rank])
    assert_same(found[2].to_local(), expected[2].chunk(count, 1)[rank])


def main(folder, *cases):
    os.chdir(folder)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rank, count = (
        int(os.environ.get(f"PMI_{name}") or os.environ[f"OMPI_COMM_WORLD_{name}"])
        for name in ("RANK", "SIZE")
    )
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=count)
    for case in cases:
        globals()[case]()
        Path(f"{case}.{rank}").touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
