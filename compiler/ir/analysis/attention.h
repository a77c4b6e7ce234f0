// Recognizes attention by its index maps alone.
//
// Attention is a product whose rows are reduced and transformed, and then multiplied, along those
// same rows, with a second matrix:
//
//     scores  = queries x keys
//     weights = any elementwise ops and reductions along each row of the scores
//     result  = weights x values
//
// Nothing here asks for a softmax, a mask or an order of dimensions. It is enough that every op
// between the products has a place in the rows of the scores (see placement.h).
#pragma once

#include "compiler/ir/analysis/placement.h"
#include "compiler/ir/analysis/reductions.h"

#include <optional>

namespace tegula {

struct Attention {
  mlir::linalg::GenericOp scores;
  /// With the queries as its rows and the keys as its columns.
  Contraction scoring;
  /// The ops between the products. The inner level is the keys.
  Placement rows;

  mlir::linalg::GenericOp mixing;
  Contraction::Side weights;
  Contraction::Side values;
};

/// `ops` are all those of a kernel, in program order, and `mixing` is the second product.
std::optional<Attention> matchAttention(IndexSpace &space, llvm::ArrayRef<mlir::Operation *> ops,
                                        mlir::Operation *mixing);

/// Whether a product has the rows and the columns that the second of attention needs.
bool hasShapeOfAttention(mlir::linalg::GenericOp mixing, const Contraction &sides);

/// The loops of the second product for one weight. Those of the values alone are zero.
Position mixingLoops(IndexSpace &space, const Attention &attention, llvm::ArrayRef<Index> outer,
                     llvm::ArrayRef<Index> key);

} // namespace tegula
