// What a BlockProduct does differently when its elements are words (word_dot.h).
//
// The bf16 instructions take denormals as zeros, and Tegula keeps them. So the packing of both
// matrices looks out for a factor so small that a sum could be denormal, and from the first one on,
// the block multiplies in f32.
#include "compiler/kernel/cpu/block_product.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

/// The bits of 2^-56. A bf16 that is no smaller is a multiple of 2^-63, so a sum of products of
/// such is a multiple of the smallest normal f32.
constexpr int64_t kSmallestSafeBFloat = (127 - 56) << 7;
constexpr int64_t kMagnitudeMask = 0x7fff;

Value asHalves(VectorBuilder &builder, Value words, const WordDot &dot) {
  auto type = VectorType::get({builder.width() * dot.steps()}, builder.getI16Type());
  return vector::BitCastOp::create(builder, type, builder.spread(words));
}

Value splatLike(VectorBuilder &builder, Value model, int64_t number) {
  auto type = cast<VectorType>(model.getType());
  return arith::ConstantOp::create(
      builder, DenseElementsAttr::get(type, builder.getIntegerAttr(type.getElementType(), number)));
}

} // namespace

void BlockProduct::chooseWords(std::optional<int64_t> rows) {
  elementType_ = sumType_;
  if (product_.depthSizes.empty() || givenLeft_.rowStride)
    return;
  dot_ = chooseWordDot(emitter_.machine(), product_.left.factor, product_.right.factor, rows,
                       product_.depthSizes.back());
  if (!dot_)
    return;

  elementType_ = builder_.getIntegerType(dot_->wordBits());
  dot_->loop = matchContraction(product_.generic)->depthLoops.back();
  product_.depthSizes.back() = floorDiv(product_.depthSizes.back(), dot_->steps());
  product_.loopsAt = [dot = *dot_, single = product_.loopsAt](Index batch, Index row, Index column,
                                                              ArrayRef<Index> depth) {
    Position loops = single(batch, row, column, depth);
    loops[dot.loop] = loops[dot.loop] * dot.steps();
    return loops;
  };
  if (dot_->flushes())
    smallest_ = emitter_.scratch(elementType_, space_.constant(emitter_.machine().vectorBytes / 4));
}

bool BlockProduct::multipliesSquares() const {
  return dot_ && dot_->is(DotInstruction::Form::Matrix) && !keepsDenormals_;
}

void BlockProduct::forgetSmallest() {
  builder_.store(smallest_, builder_.lane(),
                 arith::ConstantIntOp::create(builder_, elementType_, -1));
}

/// Keeps the least magnitude of each part, less one, so that a zero counts as the largest.
void BlockProduct::noteSmallest(Value words) {
  Value halves = asHalves(builder_, words, *dot_);
  halves = arith::AndIOp::create(builder_, halves, splatLike(builder_, halves, kMagnitudeMask));
  halves = arith::SubIOp::create(builder_, halves, splatLike(builder_, halves, 1));

  Value before = builder_.load(smallest_, builder_.lane());
  Value least = arith::MinUIOp::create(builder_, halves, asHalves(builder_, before, *dot_));
  builder_.store(smallest_, builder_.lane(),
                 vector::BitCastOp::create(builder_, before.getType(), least));
}

void BlockProduct::multiplyStripUnlessTiny(const Strip &strip) {
  Value least = asHalves(builder_, builder_.load(smallest_, builder_.lane()), *dot_);
  Value areTiny = arith::CmpIOp::create(builder_, arith::CmpIPredicate::ult, least,
                                        splatLike(builder_, least, kSmallestSafeBFloat - 1));
  auto multiply = [&](bool keepsDenormals) {
    keepsDenormals_ = keepsDenormals;
    multiplyStrip(strip);
    return Values();
  };
  builder_.branch(
      vector::ReductionOp::create(builder_, vector::CombiningKind::OR, areTiny),
      [&] { return multiply(true); }, [&] { return multiply(false); });
}

/// A matrix instruction needs the rows in twos, and their sums in squares.
BlockProduct::Values BlockProduct::multiplyRunInSquares(const Strip &strip, ArrayRef<Index> rows,
                                                        Index run, Values sums) {
  size_t count = sums.size();
  Position evenRows(rows);
  if (rows.size() % 2 != 0) {
    evenRows.push_back(rows.back());
    sums.append(strip.vectors, builder_.zero(sums.front().getType()));
  }

  auto regroup = [&](bool makesSquares) {
    for (int64_t first = 0; first < std::ssize(sums); first += 2 * strip.vectors)
      for (int64_t number = first; number < first + strip.vectors; ++number)
        regroupSums(builder_, *dot_, sums[number], sums[number + strip.vectors], makesSquares);
  };
  regroup(true);
  sums = multiplyRun(strip, evenRows, run, sums);
  regroup(false);
  sums.truncate(count);
  return sums;
}

} // namespace tegula::cpu
