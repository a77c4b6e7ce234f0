// What all the code of a running softmax (running_softmax.cpp) works with.
#pragma once

#include "compiler/ir/analysis/softmax.h"
#include "compiler/ir/dialect/formula.h"
#include "compiler/kernel/gpu/tile_product.h"
#include "compiler/schedule/gpu/attention.h"

namespace tegula::gpu {

/// The kernel's ops, seen as a softmax between two products.
class SoftmaxKernel : public AttentionKernel {
public:
  explicit SoftmaxKernel(Emitter &emitter);

  Emitter &emitter() const { return emitter_; }
  const Attention &attention() const { return attention_; }
  const Placement &epilogue() const { return epilogue_; }
  const Product &scoring() const { return first_; }
  const Product &mixing() const { return second_; }
  /// Null if the weights are no softmax. Nothing below is of use then.
  const std::optional<Softmax> &softmax() const { return softmax_; }
  const std::optional<Masking> &masking() const { return masking_; }

  /// Of scores and totals: f32 or f64.
  mlir::FloatType type() const;
  Index keyCount() const { return first_.columns; }
  /// The features of a key, and of a value.
  int64_t depth() const;
  int64_t columns() const;

  /// With queries and keys as lines.
  Factors queriesAndKeys(Index batch) const;
  /// With columns as lines, and keys as steps.
  Matrix values(Index batch) const;

  /// The loops of the op that hides scores.
  Position maskLoops(Index batch, Index query, Index key) const;
  Position logitPosition(Index batch, Index query, Index key) const;
  /// Adds what a logit reads beside the sum of products, such as a bias or a mask.
  void findLogit(AccessFinder &finder, Index batch, Index query, Index key) const;
  /// How many of those loads depend on the key.
  int64_t loadsByKey() const;
  /// What the program makes of a sum of products. With `isShown`, it is known that no select hides
  /// it. Without a sum, it is known that one does.
  mlir::Value logitOf(mlir::Value sum, Index batch, Index query, Index key,
                      bool isShown = false) const;

private:
  std::optional<Softmax> softmax_;
  std::optional<Masking> masking_;
};

/// Neighbouring blocks of keys.
struct BlockRange {
  Index first;
  Index count;
};

/// What is known of a block of keys.
enum class BlockKind : uint8_t {
  Any,
  Whole, ///< It does not reach past the last key.
  Shown, ///< It is whole, and no select hides any of it.
};

/// One workgroup's queries.
struct AttentionTile {
  /// Past the last query, the rows of a tile repeat that.
  Index queryOf(Index row) const { return clampBelow(firstQuery + row, kernel.scoring().rows); }
  /// Of all keys.
  Index blockCount() const { return ceilDiv(kernel.keyCount(), schedule.keys); }
  /// The first key of the block number `turn` in `range`.
  Index firstKeyOf(BlockRange range, Index turn) const;
  /// As `SoftmaxKernel::logitOf`, for neighbouring columns of the block from `firstKey`, whose
  /// loads are joined. `column` is a multiple of their number, which is a power of two. Past the
  /// last key logits are -inf.
  Values logitsOf(mlir::ValueRange sums, Index row, Index firstKey, Index column,
                  BlockKind kind = BlockKind::Any) const;

  const SoftmaxKernel &kernel;
  SoftmaxSchedule schedule;
  Workgroup &workgroup;
  /// Null outside `Emitter::forEachTile`.
  Index batch = {};
  Index firstQuery = {};
};

/// Formulas at the place where `builder` is now.
struct Formulas : formula::Builder {
  explicit Formulas(VectorBuilder &builder) : formula::Builder(builder.getLoc(), builder) {}

  formula::Term operator()(mlir::Value value) { return {*this, value}; }
  formula::Term number(mlir::Type type, double value);
};

} // namespace tegula::gpu
