"""Integer weights, at the width that their values need.

PyTorch holds 4-bit codes in bytes, and zero points in whole tensors even if all are 0. A module's
weights never change once it is compiled, so the program may say what their values are.
"""

import torch

from tegula._torch.builder import Tensor

# Not int64, which is the type of indices.
_HOLDERS = {torch.int8, torch.uint8, torch.int16, torch.int32}

# From the narrowest on, with the least and the greatest value of each.
_RANGES = {
    torch.int2: (-2, 1),
    torch.uint2: (0, 3),
    torch.int4: (-8, 7),
    torch.uint4: (0, 15),
    torch.int8: (-128, 127),
    torch.uint8: (0, 255),
}


def range_of(data: torch.Tensor) -> tuple[float, float]:
    """The least and the greatest element of a tensor that has some."""
    least, most = data.aminmax()
    return least.item(), most.item()


def are_all_equal(data: torch.Tensor) -> bool:
    return data.dtype in _HOLDERS and len(set(range_of(data))) == 1


def narrowed(weight: Tensor, data: torch.Tensor) -> Tensor:
    """The same values, by way of the narrowest type. The compiler stores what is narrowest."""
    if data.dtype not in _HOLDERS or data.ndim < 2:
        return weight
    least, most = range_of(data)
    for dtype, (lowest, highest) in _RANGES.items():
        if lowest <= least and most <= highest:
            is_narrower = highest - lowest + 1 < 256**data.itemsize
            return weight.to(dtype).to(data.dtype) if is_narrower else weight
    return weight
