"""The product of a mixture of experts: each row of a matrix with the weights that it has chosen.

It is a batch of products whose weights are gathered, which the compiler reads where they lie. A few
rows are a member of the batch each. More are sorted by expert into tiles, so that the rows of a
tile share one reading of the weights.
"""

from typing import Any

import torch

from tegula._torch import combine
from tegula._torch.arrange import pick, reshape, take, transpose, unsqueeze
from tegula._torch.builder import Tensor
from tegula._torch.combine import REPLACE, SUM, dot
from tegula._torch.rules.table import Op, rule
from tegula._torch.spelling import UnsupportedError, require_static

# Half a tile of each expert is padding on average. A guess between that and the weights' reading.
TILE_ROWS = 16


def _tiles(chosen: Tensor, expert_count: int) -> tuple[Tensor, Tensor]:
    """The row at each place of each tile, and each row's place. Padding repeats row 0."""
    builder, one = chosen.builder, chosen.builder.tensor(1, torch.int64)
    rows = combine.scatter(builder.full([expert_count], 0, torch.int64), {0: chosen}, 0, one, SUM)
    padding = (TILE_ROWS - rows % TILE_ROWS) % TILE_ROWS
    padding_before = combine.scan(padding, SUM, 0) - padding
    tile_count = builder.sizes.measured(combine.reduce(rows + padding, SUM) / TILE_ROWS)

    experts, order = combine.sort(chosen, 0)
    places = builder.iota(chosen.shape) + take(padding_before, 0, experts)
    all_places = builder.full([tile_count * TILE_ROWS], 0, torch.int64)
    row_at_place = combine.scatter(all_places, {0: places}, 0, order, REPLACE)
    place_of_row = combine.scatter(order, {0: order}, 0, places, REPLACE)
    return reshape(row_at_place, [tile_count, TILE_ROWS]), place_of_row


@rule("tegula::expert_linear")
def _expert_linear(op: Op, x: Tensor, weights: Tensor, chosen: Tensor) -> Tensor:
    row_count, (expert_count, width, _) = x.shape[0], weights.shape
    require_static([expert_count], "the number of experts")
    if isinstance(row_count, int) and row_count <= expert_count:
        return dot(unsqueeze(x, 1), take(weights, 0, chosen), (2, 2), 1)

    tiles, place_of_row = _tiles(chosen, expert_count)
    expert_of_tile = take(chosen, 0, pick(tiles, 1, 0))
    products = dot(take(x, 0, tiles), take(weights, 0, expert_of_tile), (2, 2), 1)
    return take(reshape(products, [tiles.shape[0] * TILE_ROWS, width]), 0, place_of_row)


@rule("_grouped_mm transformers::grouped_mm_fallback")
def _grouped_product(op: Op, x: Tensor, weights: Tensor, ends: Tensor | None, *rest: Any) -> Tensor:
    """The rows are sorted by expert already. Those after the last group give zeros."""
    if ends is None or (x.rank, weights.rank) != (2, 3) or (rest and rest[0] is not None):
        raise UnsupportedError("only rows in groups, with a matrix for each and no bias")
    rows = unsqueeze(op.builder.iota(x.shape[:1]), 1)
    groups = combine.reduce((rows >= ends.to(torch.int64)).to(torch.int64), SUM, [1])
    chosen = groups.at_most(weights.shape[0] - 1)
    product = _expert_linear(op, x, transpose(weights, [0, 2, 1]), chosen)
    return unsqueeze(groups.equals(chosen), 1).select(product, 0)
