"""Matrix products and attention. Operands keep their ranks, so no reshape stands between them."""

from typing import Any

from tegula._torch.arrange import transpose
from tegula._torch.builder import Operand, Tensor, common_shape
from tegula._torch.combine import SUM, dot, reduce, widen
from tegula._torch.rules.table import Op, rule
from tegula._torch.spelling import UnsupportedError


@rule("matmul mm bmm mv dot _int_mm")
def _matmul(op: Op, left: Tensor, right: Tensor) -> Tensor:
    left, right = op.exact(left), op.exact(right)
    if right.rank <= 2:
        return dot(left, right, (left.rank - 1, 0))
    if left.rank > 2:
        batch = common_shape([left.shape[:-2], right.shape[:-2]])
        left, right = (x.broadcast((*batch, *x.shape[-2:])) for x in (left, right))
        return dot(left, right, (left.rank - 1, right.rank - 2), len(batch))

    # The one matrix or vector on the left is shared by the whole batch.
    product = dot(right, left, (right.rank - 2, left.rank - 1))
    last = product.rank - 1
    return transpose(product, [*range(last - 1), last, last - 1]) if left.rank == 2 else product


@rule("linear")
def _linear(op: Op, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = dot(op.exact(x), op.exact(weight), (x.rank - 1, weight.rank - 1))
    return product if bias is None else product + bias.to(product.dtype)


def _add_scaled(op: Op, addend: Tensor, product: Tensor, beta: Operand, alpha: Operand) -> Tensor:
    """With a `beta` of 0 not even a NaN in the addend counts."""
    product = product if alpha == 1 else product * alpha
    if beta == 0:
        return product
    return product + (op.working(addend) if beta == 1 else op.working(addend) * beta)


@rule("addmm addmv baddbmm")
def _add_product(
    op: Op, addend: Tensor, left: Tensor, right: Tensor, beta: Operand, alpha: Operand
) -> Tensor:
    return _add_scaled(op, addend, _matmul(op, left, right), beta, alpha)


@rule("addbmm")
def _add_products(
    op: Op, addend: Tensor, left: Tensor, right: Tensor, beta: Operand, alpha: Operand
) -> Tensor:
    return _add_scaled(op, addend, reduce(_matmul(op, left, right), SUM, [0]), beta, alpha)


@rule("bilinear")
def _bilinear(op: Op, left: Tensor, right: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    half = dot(left, weight, (left.rank - 1, 1))
    product = dot(half, widen(right), (half.rank - 1, right.rank - 1), right.rank - 1)
    return product if bias is None else product + widen(bias)


@rule("scaled_dot_product_attention")
def _attention(
    op: Op,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: "Operand | None",
    enable_gqa: bool,
) -> Tensor:
    """A query that may see no key gets zeros, as in PyTorch."""
    if dropout != 0:
        raise UnsupportedError("dropout is for training; call the module's eval() first")
    own = 3 if enable_gqa else 2
    batch = common_shape([x.shape[:-own] for x in (queries, keys, values)])
    return op.builder.layer(
        "attention",
        [x.broadcast((*batch, *x.shape[-own:])) for x in (queries, keys, values)],
        [(op.shape, op.dtype)],
        scale=None if scale is None else op.working(scale),
        mask=mask,
        is_causal=is_causal,
        shares_heads=enable_gqa,
        allows_empty_rows=True,
    )[0]


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _fused_attention(
    op: Op, *operands: Any, attn_mask: Tensor | None, scale: "Operand | None"
) -> list[Tensor | None]:
    """What torch.compile has made of the same op by the time that it calls a backend."""
    queries, keys, values, dropout, is_causal = operands
    is_grouped = queries.shape[1] != keys.shape[1]
    result = _attention(op, queries, keys, values, attn_mask, dropout, is_causal, scale, is_grouped)
    return [result, None]
