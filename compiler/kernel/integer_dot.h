// Sums of products of small integers.
//
// Multiplying 32-bit lanes is slow, and wastes most of their bits on integers that came from bytes.
// x86 can instead multiply the two halves of each lane and add the products, exactly: pmaddwd, or
// with VNNI vpdpwssd, which adds the sum as well. So such a matmul takes two steps of depth at
// once. A *pair* of neighbours along the depth travels as one i32, and is packed and broadcast like
// any other element.
#pragma once

#include "compiler/kernel/block_product.h"

namespace tegula {

/// Halves the depth of `product` if its elements can be paired, and gives the loop that pairs them.
std::optional<unsigned> pairSteps(Product &product);

/// The element of `side` at `loops`, and the next one along `pairedLoop`.
mlir::Value readPair(ElementGenerator &generator, mlir::linalg::GenericOp generic,
                     const Contraction::Side &side, Position loops, unsigned pairedLoop);

/// For each lane of two vectors of pairs, the sum of the two products.
mlir::Value multiplyPairs(VectorBuilder &builder, mlir::Value left, mlir::Value right);

} // namespace tegula
