// Slices of one matrix in the stages of a ring, laid out as the copy engine writes them and the
// tensor cores read them.
//
// A slice keeps the orientation that its matrix has in memory. It is cut into *strips* that are one
// run of 128 bytes wide, and a strip's runs follow each other. The eight chunks of a run are
// *swizzled*: a chunk's place is its number xor that of its run. The same chunk of eight
// neighbouring runs then lies in eight different groups of banks.
#pragma once

#include "compiler/kernel/gpu/warpgroups/matrix_view.h"
#include "compiler/kernel/gpu/warpgroups/ring.h"

namespace tegula::gpu {

class SwizzledSlices {
public:
  struct Shape {
    /// Multiples of `kRunFactors`.
    int64_t lines;
    int64_t depth;
    int64_t stages;
  };

  /// Where a slice starts in its matrix.
  struct Origin {
    Index batch;
    Index line;
    Index step;
  };

  /// `offsetBytes`, in the workgroup's pool, is a multiple of 1024.
  SwizzledSlices(Workgroup &workgroup, MatrixView view, Shape shape, int64_t offsetBytes);

  mlir::Type element() const { return view_.element(); }
  bool isAlongLines() const { return !view_.isAlongDepth(); }
  int64_t sliceBytes() const;

  /// One thread has the engine copy a slice.
  void copy(Ring &ring, Index turn, Origin origin);
  /// Or else `threads` of them do its work, if it cannot.
  void store(Index stage, Origin origin, Index thread, int64_t threads);

  /// One for each `kWarpgroupDepth` steps below `depth`, of the lines from a multiple of 64 on.
  Values descriptors(Index stage, Index firstLine, int64_t depth);

private:
  Origin moved(Origin origin, Index run, Index along) const;
  /// Before the swizzle.
  Index offsetOf(Index stage, Index run, Index along) const;

  VectorBuilder &builder_;
  MatrixView view_;
  int64_t strips_;
  /// In a strip, and in one copy.
  int64_t runs_;
  int64_t boxRuns_;
  Buffer slices_;
  mlir::Value map_;
};

/// How many threads fill a stage: one with the copy engine, or else `threads`.
mlir::Value fillersOf(VectorBuilder &builder, int64_t threads);

} // namespace tegula::gpu
