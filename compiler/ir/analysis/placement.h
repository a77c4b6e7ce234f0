// Where, in a kernel's loops, each op that follows its seed is computed.
//
// A kernel takes its loops from one op, the seed. What the seed reads is computed on demand, at
// whatever position is asked for. What reads the seed cannot be: a matmul has only one element in
// its registers. Such an op must be *placed*: each of its elements belongs to exactly one
// iteration, the one that has the elements it reads. Fusion places ops to learn whether they may
// join a kernel, and the emitters place them again to learn where to store their results.
//
// A row kernel has two levels of loops. An op is *narrow* if it has one element for each row, and
// *wide* if it has one for each element of each row. In other kernels every op is narrow.
#pragma once

#include "compiler/ir/index/index.h"

#include <llvm/ADT/MapVector.h>
#include <mlir/IR/Operation.h>

#include <optional>

namespace tegula {

/// Marks the seed among the ops of a kernel.
constexpr llvm::StringLiteral kSeedAttr = "tg.seed";

/// On an elementwise generic: the short dimensions of its result that a kernel should unroll
/// completely, because neighbours along them share most of their work. Such an op is always a seed.
constexpr llvm::StringLiteral kUnrolledAttr = "tg.unrolled";

class Placement {
public:
  struct Place {
    /// The op's loops, in terms of the kernel's placeholders.
    Position loops;
    bool isWide = false;
  };

  /// `innerLoops` are those of `seed` that run along a row. If they are parallel, the seed is wide.
  Placement(IndexSpace &space, mlir::Operation *seed, llvm::ArrayRef<unsigned> innerLoops = {});

  /// Places those of `ops`, given in program order, that read placed ops. If one has no place,
  /// nothing changes and the answer is false.
  bool extend(llvm::ArrayRef<mlir::Operation *> ops);

  /// In program order, the seed first.
  const llvm::MapVector<mlir::Operation *, Place> &places() const { return places_; }
  const Place *placeOf(mlir::Value value) const;

  /// Placeholders for the dimensions of the seed's result, and their sizes. Dimensions along a row
  /// count as of size 1.
  llvm::ArrayRef<Index> outer() const { return outer_; }
  llvm::ArrayRef<Index> outerSizes() const { return outerSizes_; }
  /// The same for the inner level.
  llvm::ArrayRef<Index> inner() const { return inner_; }
  llvm::ArrayRef<Index> innerSizes() const { return innerSizes_; }

  /// The loops of the placed `op` in one iteration. `inner` may be empty for a narrow result.
  Position loopsAt(mlir::Operation *op, llvm::ArrayRef<Index> outer,
                   llvm::ArrayRef<Index> inner = {}) const;

private:
  bool readsPlacedOp(mlir::Operation *op) const;
  Position positionOf(mlir::Value placed) const;
  std::optional<Place> findPlace(mlir::Operation *op) const;
  std::optional<Place> followOperand(mlir::OpOperand &operand) const;
  bool reducesRows(mlir::Operation *op, const Place &place) const;

  IndexSpace &space_;

  Position outer_;
  Position outerSizes_;
  Position inner_;
  Position innerSizes_;
  llvm::MapVector<mlir::Operation *, Place> places_;
};

} // namespace tegula
