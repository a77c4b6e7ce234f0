// One side of a product, as NVIDIA's copy engine sees it.
//
// The engine copies *boxes* out of a view of up to five dimensions, each with a size and a stride,
// and gives zeros for what lies outside. An element's address is a polynomial, and each of its
// terms becomes a dimension. So weights in panels, `column / 64 * p + step * 64 + column % 64`, are
// a view of three, and heads, groups of heads and slices need no cases of their own.
#pragma once

#include "compiler/kernel/product.h"

namespace tegula::gpu {

/// In 16 bytes.
constexpr int64_t kChunkFactors = 8;

enum class Side : uint8_t { Left, Right };

class MatrixView {
public:
  /// Nothing if the matrix is computed, or the engine can never reach it. It is taken in slices of
  /// `sliceDepth`, and steps past its depth will be zero.
  static std::optional<MatrixView> find(Emitter &emitter, const Product &product, Side side,
                                        int64_t sliceDepth);

  mlir::Type element() const { return buffer_.element; }
  /// Whether a *run*, of `kRunFactors` neighbours in memory, lies along the depth or the lines.
  bool isAlongDepth() const { return isAlongDepth_; }
  /// A box is a power of two of neighbouring runs, and at most this many.
  int64_t mostRuns() const { return mostRuns_; }

  /// The `tg.tensor_map` for boxes of that many runs.
  mlir::Value declare(VectorBuilder &builder, int64_t runs) const;
  /// Of the box that starts there.
  Position coordinatesOf(Index batch, Index line, Index step) const;
  /// Without the engine: the chunk of a run that starts there. It is zero outside the matrix.
  Values loadChunk(VectorBuilder &builder, Index batch, Index line, Index step) const;

private:
  struct Dimension {
    /// In terms of `placeholders_`.
    Index coordinate;
    Index stride;
    Index size = {};
  };

  bool findDimensions();
  Index sizeOf(Index coordinate) const;
  std::optional<size_t> dimensionAlong(Index variable, int64_t count) const;
  bool orderDimensions(bool isAlongDepth);
  bool mayBeAligned() const;

  Buffer buffer_;
  /// A batch, a line and a step, and how many there are of each.
  Position placeholders_;
  Position sizes_;
  Index address_;
  Index start_;
  /// The first is along a run, and the second across the runs of a box.
  llvm::SmallVector<Dimension> dimensions_;
  bool isAlongDepth_ = true;
  int64_t mostRuns_ = 0;
};

} // namespace tegula::gpu
