"""torchvision's ops. The compiler builds them as layers, as it does ONNX's."""

from collections.abc import Callable

import torch

from tegula._torch import arrange
from tegula._torch.builder import Tensor
from tegula._torch.combine import MAXIMUM, MINIMUM, reduce, widen
from tegula._torch.rules.indexing import checked
from tegula._torch.rules.table import Op, rule
from tegula._torch.spelling import Size, require_static


@rule("torchvision::nms")
def _suppress(op: Op, boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    operands = [widen(boxes), widen(scores), op.builder.tensor(threshold, torch.float64)]
    return op.builder.layer("nms", operands, [(op.shape, torch.int64)])[0]


@rule("tegula::batched_nms")
def _suppress_by_class(
    op: Op, boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float
) -> Tensor:
    """Each class is moved to a stretch of its own. In float64 that rounds no float32 box."""
    boxes = boxes.to(torch.float64)
    finite = boxes.apply("is_finite", torch.bool).select(boxes, 0)
    stretch = (reduce(finite, MAXIMUM) - reduce(finite, MINIMUM)).apply("ceil") + 1
    moved = boxes + arrange.along(classes.to(torch.float64) * stretch, 0, boxes)
    return _suppress(op, moved, scores.to(torch.float64), threshold)


def _fixed(*sizes: Size) -> list[Size]:
    require_static(sizes, "its bins, strides, padding and groups")
    return list(sizes)


@rule("torchvision::roi_align")
def _align_regions(
    op: Op,
    x: Tensor,
    regions: Tensor,
    scale: float,
    rows: Size,
    columns: Size,
    samples: int,
    is_aligned: bool,
) -> Tensor:
    return op.builder.layer(
        "roi_align",
        [widen(x), widen(regions)],
        [((regions.shape[0], x.shape[1], rows, columns), widen(x).dtype)],
        spatial_scale=float(scale),
        bins=_fixed(rows, columns),
        samples=max(samples, 0),
        is_aligned=is_aligned,
    )[0]


@rule("torchvision::roi_pool")
def _pool_regions(
    op: Op, x: Tensor, regions: Tensor, scale: float, rows: Size, columns: Size
) -> list[Tensor | None]:
    operands, results = [widen(x), widen(regions)], [(op.shape, widen(x).dtype)]
    fields = {"spatial_scale": float(scale), "bins": _fixed(rows, columns)}
    return [*op.builder.layer("roi_pool", operands, results, **fields), None]


# Where a bin starts and ends along one dimension. It is given where its region does, the bin's
# number, the number of bins, and the length of the image. A pixel reaches from n to n + 1.
BinEdges = Callable[[Tensor, Tensor, Tensor, Size, Size], tuple[Tensor, Tensor]]


def _by_position(
    op: Op, x: Tensor, regions: Tensor, scale: float, samples: int, edges_of: BinEdges
) -> Tensor:
    """Each bin reads channels of its own. So those become an image, and the bin a region of it."""
    count, channels, rows, columns = op.shape
    images, _, height, width = x.shape
    x = arrange.move(arrange.reshape(x, [images, channels, rows * columns, height, width]), [1], 2)
    x = arrange.reshape(x, [images * rows * columns, channels, height, width])

    grid = count, rows, columns
    image, *corners = (arrange.pick(widen(regions), 1, at).broadcast(grid, [0]) for at in range(5))
    left, top, right, bottom = (corner * scale for corner in corners)
    row, column = (op.builder.iota(grid, dimension, image.dtype) for dimension in (1, 2))
    top, bottom = edges_of(top, bottom, row, rows, height)
    left, right = edges_of(left, right, column, columns, width)
    image = (checked(image, images).to(image.dtype) * rows + row) * columns + column

    bins = arrange.stack([image, left, top, right, bottom], 3)
    bins = arrange.reshape(bins, [count * rows * columns, 5])
    means = _align_regions(op, x, bins, 1.0, 1, 1, samples, is_aligned=True)
    return arrange.move(arrange.reshape(means, [*grid, channels]), [3], 1)


def _exact_edges(
    start: Tensor, end: Tensor, number: Tensor, count: Size, _: Size
) -> tuple[Tensor, Tensor]:
    """A bin may take a sample for each pixel that it begins. Rounding must not add or drop one."""
    size = ((end - 0.5) - (start - 0.5)) / count
    first = start + number * size
    last = first + size
    surplus = ((last - 0.5) - (first - 0.5)).apply("ceil") - size.apply("ceil")
    step = (first.apply("abs") + last.apply("abs") + 1) * torch.finfo(last.dtype).eps
    return first, last - surplus * step


def _whole_edges(
    start: Tensor, end: Tensor, number: Tensor, count: Size, length: Size
) -> tuple[Tensor, Tensor]:
    """Such a bin's samples are its pixels. As in torchvision, it leaves out the image's last."""
    start, end = (each.apply("round_nearest_afz") for each in (start, end))
    size = (end - start).at_least(1) / count
    edges = (number * size).apply("floor"), ((number + 1) * size).apply("ceil")
    first, last = ((start + edge).at_least(0).at_most(length - 1) for edge in edges)
    return first, last


@rule("torchvision::ps_roi_align")
def _align_by_position(
    op: Op, x: Tensor, regions: Tensor, scale: float, rows: Size, columns: Size, samples: int
) -> list[Tensor | None]:
    return [_by_position(op, x, regions, scale, samples, _exact_edges), None]


@rule("torchvision::ps_roi_pool")
def _pool_by_position(
    op: Op, x: Tensor, regions: Tensor, scale: float, rows: Size, columns: Size
) -> list[Tensor | None]:
    return [_by_position(op, x, regions, scale, 0, _whole_edges), None]


@rule("torchvision::deform_conv2d")
def _convolve_deformed(
    op: Op, x: Tensor, weight: Tensor, offsets: Tensor, mask: Tensor, bias: Tensor, *rest: Size
) -> Tensor:
    *numbers, groups, offset_groups, has_mask = _fixed(*rest)
    strides, (above, beside), dilations = numbers[:2], numbers[2:4], numbers[4:]
    operands = [op.working(each) for each in (x, weight, offsets)]
    return op.builder.layer(
        "deform_conv",
        operands,
        [(op.shape, operands[0].dtype)],
        mask=op.working(mask) if has_mask else None,
        bias=op.working(bias),
        strides=strides,
        dilations=dilations,
        padding=[above, above, beside, beside],
        groups=groups,
        offset_groups=offset_groups,
    )[0]
