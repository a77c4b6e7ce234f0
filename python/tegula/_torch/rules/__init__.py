"""How each of PyTorch's ops is written in StableHLO, in one file for each family. See table.py."""

from tegula._torch.rules import (  # noqa: F401 (Importing a family adds its rules.)
    control_flow,
    creation,
    data_dependent,
    elementwise,
    experts,
    fourier,
    grid_sampling,
    indexing,
    linear_algebra,
    normalization,
    products,
    quantization,
    quantized_products,
    recurrent,
    reductions,
    resampling,
    shapes,
    windows,
)
