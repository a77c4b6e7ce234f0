#include "compiler/kernel/integer_dot.h"

#include "compiler/ir/index_maps.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

constexpr unsigned kHalfBits = 16;
/// Enough to get past a zero point, a conversion and a few views.
constexpr int kLongestSearch = 8;

/// A bound on the bits that an integer, or any element of a tensor, takes as a signed number.
unsigned signedBits(Value value, int budget = kLongestSearch) {
  unsigned width = getElementTypeOrSelf(value).getIntOrFloatBitWidth();
  auto follow = [&](Value source, unsigned extra = 0) {
    return budget > 0 ? std::min(signedBits(source, budget - 1) + extra, width) : width;
  };

  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto generic = dyn_cast<linalg::GenericOp>(argument.getOwner()->getParentOp());
    OpOperand *operand = generic ? generic.getMatchingOpOperand(argument) : nullptr;
    return operand && generic.isDpsInput(operand) ? follow(operand->get()) : width;
  }

  Operation *op = value.getDefiningOp();
  if (APInt number; matchPattern(value, m_ConstantInt(&number)))
    return number.getSignificantBits();
  if (isa<arith::ExtUIOp>(op))
    return op->getOperand(0).getType().getIntOrFloatBitWidth() + 1;
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return std::max(follow(op->getOperand(0), 1), follow(op->getOperand(1), 1));
  if (APInt shift; isa<arith::ShRSIOp, arith::ShRUIOp>(op) &&
                   matchPattern(op->getOperand(1), m_ConstantInt(&shift)) && shift.ult(width))
    return std::min<unsigned>(width - shift.getZExtValue() + 1, width);
  if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    unsigned number = cast<OpResult>(value).getResultNumber();
    return isReduction(op) ? width : follow(generic.getBody()->getTerminator()->getOperand(number));
  }
  return isa<arith::ExtSIOp>(op) || hasIndexMaps(op) ? follow(op->getOperand(0)) : width;
}

VectorType halves(VectorBuilder &builder, int64_t count) {
  return VectorType::get({count}, builder.getIntegerType(kHalfBits));
}

/// The pairs that are made of the elements `order` of `first` and `second`, put end to end.
Value pairsOf(VectorBuilder &builder, Value first, Value second, ArrayRef<int64_t> order) {
  auto narrow = [&](Value value) -> Value {
    return arith::TruncIOp::create(builder, halves(builder, builder.width()),
                                   builder.spread(value));
  };
  Value low = narrow(first);
  Value elements = vector::ShuffleOp::create(builder, low, narrow(second), order);
  return vector::BitCastOp::create(builder, builder.vectorOf(builder.getI32Type()), elements);
}

} // namespace

std::optional<unsigned> pairSteps(Product &product) {
  if (!product.left.factor.getType().isInteger(32) || product.depthSizes.empty() ||
      !mod(product.depthSizes.back(), 2).is(0) || signedBits(product.left.factor) > kHalfBits ||
      signedBits(product.right.factor) > kHalfBits)
    return std::nullopt;

  unsigned loop = matchContraction(product.generic)->depthLoops.back();
  product.depthSizes.back() = floorDiv(product.depthSizes.back(), 2);
  product.loopsAt = [loop, single = product.loopsAt](Index batch, Index row, Index column,
                                                     ArrayRef<Index> depth) {
    Position loops = single(batch, row, column, depth);
    loops[loop] = loops[loop] * 2;
    return loops;
  };
  return loop;
}

Value readPair(ElementGenerator &generator, linalg::GenericOp generic,
               const Contraction::Side &side, Position loops, unsigned pairedLoop) {
  VectorBuilder &builder = generator.builder();
  int64_t lanes = builder.width();
  Index step = loops[pairedLoop];
  auto readAt = [&](Index index) {
    loops[pairedLoop] = index;
    return generator.bodyValue(generic, loops, side.factor);
  };

  // Where the lanes run along the depth, two plain vectors already hold the pairs in order.
  Index start = exposeLanes(step) - builder.lane() * 2;
  if (!builder.mask() && !start.isVarying() &&
      llvm::count_if(loops, std::mem_fn(&Index::isVarying)) == 1) {
    Value first = readAt(start + builder.lane());
    return pairsOf(builder, first, readAt(start + builder.lane() + lanes),
                   llvm::to_vector(llvm::seq(2 * lanes)));
  }

  Value first = readAt(step);
  Value second = readAt(step + 1);
  if (isVarying(first) || isVarying(second)) {
    SmallVector<int64_t> order;
    for (int64_t lane = 0; lane < lanes; ++lane)
      order.append({lane, lanes + lane});
    return pairsOf(builder, first, second, order);
  }

  auto number = [&](int64_t value) { return arith::ConstantIntOp::create(builder, value, 32); };
  Value low = arith::AndIOp::create(builder, first, number((1 << kHalfBits) - 1));
  return arith::OrIOp::create(builder, low,
                              arith::ShLIOp::create(builder, second, number(kHalfBits)));
}

/// This is the form in which LLVM knows the instruction, and it is right on any other machine too.
Value multiplyPairs(VectorBuilder &builder, Value left, Value right) {
  VectorType type = halves(builder, 2 * builder.width());
  auto widen = [&](Value pairs) -> Value {
    return arith::ExtSIOp::create(builder, type.clone(builder.getI32Type()),
                                  vector::BitCastOp::create(builder, type, pairs));
  };
  Value wideLeft = widen(left);
  Value products = arith::MulIOp::create(builder, wideLeft, widen(right));

  auto everyOther = [&](int64_t first) -> Value {
    SmallVector<int64_t> order;
    for (int64_t lane = 0; lane < builder.width(); ++lane)
      order.push_back(2 * lane + first);
    return vector::ShuffleOp::create(builder, products, products, order);
  };
  Value even = everyOther(0);
  return arith::AddIOp::create(builder, even, everyOther(1));
}

} // namespace tegula
