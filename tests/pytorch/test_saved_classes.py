"""Classes of the user's among the arguments of a module that has been saved."""

import dataclasses

import pytest
import torch

import tegula


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    bias: torch.Tensor | None = None


torch.export.register_dataclass(Batch)


class Shift(torch.nn.Module):
    def forward(self, batch):
        return batch.x + (1 if batch.bias is None else batch.bias)


def test_a_field_that_was_none_must_stay_so(tmp_path):
    x = torch.ones(2)
    tegula.compile(Shift(), Batch(x)).save(tmp_path / "m.tgm")
    module = tegula.load(tmp_path / "m.tgm")
    assert module(Batch(x)).tolist() == [2, 2]
    with pytest.raises(tegula.InputError, match="bias was fixed"):
        module(Batch(x, x))
