"""Writes the torch_* files of this folder: linalg from torch-mlir, with PyTorch's own results.

Needs torch and torch-mlir, which the tests do not. Made with torch 2.8.0 and torch-mlir 20261001.
"""

from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch_mlir import fx, ir

FOLDER = Path(__file__).parent


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.head = nn.Linear(8, 11)

    def forward(self, tokens):
        return (self.head(self.layer(self.embedding(tokens))),)


class Convolutions(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Conv2d(2, 4, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(4, 4, 3, padding=1, groups=4),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )

    def forward(self, images):
        return (super().forward(images),)


class BeyondLinalg(nn.Module):
    """One of each tm_tensor op."""

    def forward(self, x, indices, queries, keys, mask):
        return (
            x.cumsum(1),
            *x.sort(dim=1, descending=True),
            *queries.kthvalue(2),
            x.scatter_add(1, indices, x),
            functional.scaled_dot_product_attention(queries, keys, keys, mask),
            functional.scaled_dot_product_attention(queries, keys, keys, mask > -1),
        )


def export(name, model, calls, as_bytecode=False, **options):
    """Saves the model, traced on the first of `calls`, and the arguments and results of each."""
    model.eval()
    text = str(fx.export_and_import(model, *calls[0], output_type="linalg-on-tensors", **options))
    if as_bytecode:
        with ir.Context(), open(FOLDER / f"{name}.mlirbc", "wb") as file:
            ir.Module.parse(text).operation.write_bytecode(file)
    else:
        (FOLDER / f"{name}.mlir").write_text(text)

    arrays = {}
    for call, arguments in enumerate(calls):
        for role, tensors in ("argument", arguments), ("result", model(*arguments)):
            arrays |= {f"{call}.{role}.{i}": x.detach().numpy() for i, x in enumerate(tensors)}
    np.savez_compressed(FOLDER / f"{name}.npz", **arrays)


def main():
    torch.manual_seed(0)
    free = torch.export.Dim.AUTO
    tokens = [(torch.randint(11, (batch, 5)),) for batch in (2, 1, 7)]
    export("torch_transformer", Transformer(), tokens, dynamic_shapes=[{0: free}])

    images = [(torch.randn(shape),) for shape in ((2, 2, 13, 17), (3, 2, 8, 9))]
    sizes = [{0: free, 2: free, 3: free}]
    export("torch_convolutions", Convolutions(), images, as_bytecode=True, dynamic_shapes=sizes)

    with_ties = torch.randint(4, (3, 7)).float()
    attention = torch.randn(2, 2, 3, 4), torch.randn(2, 2, 5, 4), torch.randn(2, 2, 3, 5)
    arguments = (with_ties, torch.randint(7, (3, 7)), *attention)
    export("torch_tm_tensor", BeyondLinalg(), [arguments], decomposition_table={})


if __name__ == "__main__":
    main()
