// Follows one axis of a program, such as its batch, from tensor to tensor.
//
// An axis need not be a whole dimension. In [batch * heads, length, length] the batch is the outer
// part of dimension 0 and the heads are its inner part. So an axis is a factor of a dimension:
//
//     size = outer * count * inner
//
// and a slice keeps some of the `count`, with all of `outer` and `inner`. A reshape moves no
// element, so the axis is wherever the same number of elements follows it. A generic hands it on
// through a parallel loop. The *cut* of an op is the axis among its loops, as index_maps.h defines
// those.
#pragma once

#include "compiler/ir/index/index.h"

#include <mlir/IR/Operation.h>

#include <set>

namespace tegula {

struct Axis {
  unsigned dimension = 0;
  Index count;
  Index inner;

  bool operator==(const Axis &) const = default;
  Axis at(unsigned other) const { return {other, count, inner}; }
};

/// Nothing stands for the whole of a value.
using OptionalAxis = std::optional<Axis>;

/// A use, by an op or within its regions, and the part of the value that a slice of the op needs.
struct Read {
  mlir::OpOperand *use;
  OptionalAxis axis;
};

/// False for a dynamic argument or result of control flow, which is only read through a reshape.
bool hasKnownSizes(mlir::Value tensor);

/// All uses of values from outside `op`, each of the whole value.
llvm::SmallVector<Read> wholeReadsOf(mlir::Operation *op);

/// The axis of `result` when its op is cut, and the reverse.
Axis axisOfResult(mlir::OpResult result, Axis cut);
std::optional<Axis> cutForResult(mlir::OpResult result, Axis axis);

class AxisTracker {
public:
  IndexSpace &space() { return space_; }

  /// Nothing if `op` cannot be cut that way.
  std::optional<llvm::SmallVector<Read>> readsOf(mlir::Operation *op, Axis cut);

  /// The only cut of `op` that could need just a slice through `use`. `readsOf` decides.
  std::optional<Axis> cutForUse(mlir::Operation *op, mlir::OpOperand &use, Axis axis);

  /// Since the last call: where reshapes split an axis in two, the count of the inner part.
  std::set<Index> takeSplits() { return std::exchange(splits_, {}); }

private:
  std::optional<Axis> throughReshape(mlir::Value from, Axis axis, mlir::Value to);
  bool traceGeneric(mlir::Operation *op, Axis cut, llvm::MutableArrayRef<Read> reads);
  bool keepsDimension(mlir::Operation *op, unsigned dimension);

  IndexSpace space_;
  std::set<Index> splits_;
};

} // namespace tegula
