// The products of attention by `mma`.
//
// Keys and values take turns: while one is multiplied, those after it are on their way. A fragment
// of sums lies in the registers just as half of a left factor does, so the weights of two only need
// rounding to become one.
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/kernel/gpu/attention/fragment_products.h"
#include "compiler/kernel/gpu/slices.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

Type factorTypeOf(const Product &product, Multiplier multiplier) {
  return multiplier == Multiplier::Half ? tensorType(product.right.operand->get()).getElementType()
                                        : product.right.factor.getType();
}

class WarpProducts final : public FragmentProducts {
public:
  explicit WarpProducts(const AttentionTile &tile)
      : tile_(tile), schedule_(tile.schedule), workgroup_(tile.workgroup),
        builder_(workgroup_.builder()), space_(builder_.space()),
        keyType_(factorTypeOf(tile.kernel.scoring(), schedule_.multiplier)),
        valueType_(factorTypeOf(tile.kernel.mixing(), schedule_.multiplier)),
        depth_(llvm::divideCeilSigned(tile.kernel.depth(), 16) * 16),
        fragmentsDown_(schedule_.queries * kWarpThreads / schedule_.threads / kFragmentRows),
        ahead_(2 * schedule_.stages - 1),
        querySlices_(place(keyType_, {schedule_.queries, depth_}, anyFactors().left)),
        keySlices_(place(keyType_, {schedule_.keys, depth_, schedule_.stages}, anyFactors().right)),
        valueSlices_(place(valueType_,
                           {paddedColumns(tile.kernel), schedule_.keys, schedule_.stages},
                           tile.kernel.values(anyBatch()))) {}

  void begin(BlockRange blocks) override {
    blocks_ = blocks;
    factors_ = tile_.kernel.queriesAndKeys(tile_.batch);
    values_ = tile_.kernel.values(tile_.batch);
    Index zero = space_.constant(0);

    workgroup_.barrier();
    querySlices_.bring(factors_.left, factors_.depth, tile_.firstQuery, zero, zero);
    for (int64_t number = 0; number < ahead_; ++number) {
      tg::AwaitCopiesOp::create(builder_, ahead_);
      bring(zero, number);
    }

    kept_.clear();
    if (!schedule_.keepsQueries)
      return;
    tg::AwaitCopiesOp::create(builder_, ahead_);
    workgroup_.barrier();
    for (int64_t step = 0; step < depth_; step += keySlices_.stepDepth())
      kept_.push_back(loadQueries(step));
  }

  Values score(Index turn) override {
    advance(turn, 0);
    Values sums(fragmentsDown_ * schedule_.keys / 2, builder_.zero(builder_.getF32Type()));
    for (int64_t step = 0; step < depth_; step += keySlices_.stepDepth()) {
      SmallVector<Values> queries =
          kept_.empty() ? loadQueries(step) : kept_[step / keySlices_.stepDepth()];
      multiply(keyType_, queries, sums, [&](Index key) {
        return isTf32() ? keySlices_.loadInterleavedRight(turn, key, space_.constant(step))
                        : keySlices_.loadRight(turn, key, space_.constant(step));
      });
    }
    return sums;
  }

  Values mix(Index turn, ValueRange weights, ValueRange mixtures) override {
    advance(turn, 1);
    Values sums(mixtures);
    for (int64_t key = 0; key < schedule_.keys; key += valueSlices_.stepDepth()) {
      SmallVector<Values> lefts;
      for (int64_t down = 0; down < fragmentsDown_; ++down)
        lefts.push_back(asFactor(weights.drop_front((down * schedule_.keys + key) / 2)));
      multiply(valueType_, lefts, sums, [&](Index column) {
        return valueSlices_.loadRight(turn, column, space_.constant(key));
      });
    }
    return sums;
  }

  void end() override { tg::AwaitCopiesOp::create(builder_, 0); }

  Index keyOf(Index column) const override {
    return isTf32() ? floorDiv(column, 2) + mod(column, 2) * 4 : column;
  }

private:
  bool isTf32() const { return schedule_.multiplier == Multiplier::Tf32; }
  Index anyBatch() const { return space_.counter(tile_.kernel.scoring().batches); }
  Factors anyFactors() const { return tile_.kernel.queriesAndKeys(anyBatch()); }

  Slices place(Type type, SliceShape shape, const Matrix &matrix) {
    int64_t offsetBytes = std::exchange(usedBytes_, usedBytes_ + shape.sizeBytes(type));
    return {workgroup_, type, shape, matrix.isAlongDepth, offsetBytes};
  }

  /// Asks for the slice that is `number` after the keys of `turn`.
  void bring(Index turn, int64_t number) {
    turn = turn + number / 2;
    workgroup_.ifBelow(turn, blocks_.count, [&](Index) {
      Index firstKey = tile_.firstKeyOf(blocks_, turn);
      if (number % 2 == 0)
        keySlices_.bring(factors_.right, factors_.depth, firstKey, space_.constant(0), turn);
      else
        valueSlices_.bring(values_, tile_.kernel.keyCount(), space_.constant(0), firstKey, turn);
    });
  }

  /// Waits for such a slice. By then the one before it has been read, and its stage is free.
  void advance(Index turn, int64_t number) {
    tg::AwaitCopiesOp::create(builder_, ahead_ - 1);
    workgroup_.barrier();
    bring(turn, number + ahead_);
  }

  SmallVector<Values> loadQueries(int64_t step) const {
    Index warp = floorDiv(workgroup_.thread(), kWarpThreads);
    SmallVector<Values> lefts;
    for (int64_t down = 0; down < fragmentsDown_; ++down)
      lefts.push_back(querySlices_.loadLeft(space_.constant(0),
                                            (warp * fragmentsDown_ + down) * kFragmentRows,
                                            space_.constant(step)));
    return lefts;
  }

  /// The left factor that starts with those weights.
  Values asFactor(ValueRange weights) {
    Values words;
    for (int64_t word = 0; word < 4; ++word) {
      if (isTf32())
        words.push_back(arith::BitcastOp::create(builder_, builder_.getI32Type(),
                                                 weights[word % 2 * 2 + word / 2]));
      else
        words.push_back(tg::RoundPairOp::create(builder_, valueType_, weights[2 * word],
                                                weights[2 * word + 1]));
    }
    return words;
  }

  /// One step of the depth. `loadRights` gives the squares of 16 columns.
  void multiply(Type type, ArrayRef<Values> lefts, Values &sums,
                function_ref<Values(Index column)> loadRights) {
    int64_t fragmentsAcross = std::ssize(sums) / fragmentsDown_ / kSumsInFragment;
    Values squares;
    for (int64_t across = 0; across < fragmentsAcross; ++across) {
      if (across % 2 == 0)
        squares = loadRights(space_.constant(across * kFragmentColumns));
      Values right{squares[across % 2 * 2], squares[across % 2 * 2 + 1]};
      for (int64_t down = 0; down < fragmentsDown_; ++down) {
        MutableArrayRef<Value> own = MutableArrayRef(sums).slice(
            (down * fragmentsAcross + across) * kSumsInFragment, kSumsInFragment);
        auto mma =
            tg::MmaOp::create(builder_, ValueRange(own).getTypes(), type, lefts[down], right, own);
        llvm::copy(mma.getResults(), own.begin());
      }
    }
  }

  const AttentionTile &tile_;
  const SoftmaxSchedule &schedule_;
  Workgroup &workgroup_;
  VectorBuilder &builder_;
  IndexSpace &space_;
  Type keyType_;
  Type valueType_;
  /// With padding.
  int64_t depth_;
  int64_t fragmentsDown_;
  /// The slices that are on their way while one is multiplied.
  int64_t ahead_;
  int64_t usedBytes_ = 0;
  Slices querySlices_;
  Slices keySlices_;
  Slices valueSlices_;

  // From `begin` on.
  BlockRange blocks_;
  Factors factors_;
  Matrix values_;
  /// The left factors of each step, if they stay in registers.
  SmallVector<SmallVector<Values>> kept_;
};

} // namespace

std::unique_ptr<FragmentProducts> makeWarpProducts(const AttentionTile &tile) {
  return std::make_unique<WarpProducts>(tile);
}

} // namespace tegula::gpu
