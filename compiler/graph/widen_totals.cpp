// Gives the running total of a reduction, a scan or a scatter a wider type, where its own would let
// rounding errors pile up.
//
// A total of 16 bits or fewer stops growing after a few hundred terms, so it becomes an f32. A sum
// in f32 needs nothing more, because kernels add it up in blocks (kernel/sum_loop.h). They cannot
// do so for the sums of a scatter, whose terms come in any order, nor for a combiner such as
// logaddexp. Long ones of those run in f64, but for the scatters that a GPU adds up as a tree.
#include "compiler/graph/compact_scatter.h"
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/analysis/sums.h"
#include "compiler/ir/dialect/lines.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

/// As many steps as a kernel adds up without blocks.
constexpr int64_t kLongestChain = 128;
/// Widening a scatter copies its target or its updates, and its updates seldom all land on one
/// element.
constexpr int64_t kMostCollisionsInF32 = 512;
constexpr int64_t kMostNarrowCollisions = 4;

/// Null unless `type` is a float or a complex number.
FloatType floatOf(Type type) {
  auto complex = dyn_cast<ComplexType>(type);
  return dyn_cast<FloatType>(complex ? complex.getElementType() : type);
}

bool isNarrow(Type type) {
  return floatOf(type).getWidth() < 32;
}

Type widerThan(Type type) {
  Builder builder(type.getContext());
  Type wider = isNarrow(type) ? builder.getF32Type() : builder.getF64Type();
  return isa<ComplexType>(type) ? ComplexType::get(wider) : wider;
}

Value convertScalar(ImplicitLocOpBuilder &builder, Value value, Type type) {
  if (isa<ComplexType>(type)) {
    Value real = convertScalar(builder, complex::ReOp::create(builder, value), floatOf(type));
    Value imaginary = convertScalar(builder, complex::ImOp::create(builder, value), floatOf(type));
    return complex::CreateOp::create(builder, type, real, imaginary);
  }
  if (floatOf(type).getWidth() > floatOf(value.getType()).getWidth())
    return arith::ExtFOp::create(builder, type, value);
  return arith::TruncFOp::create(builder, type, value);
}

Value convertTensor(ImplicitLocOpBuilder &builder, Value tensor, Type element) {
  SmallVector<OpFoldResult> sizes = sizesOf(builder, tensor);
  return makeElementwise(builder, sizes, element, tensor,
                         {builder.getMultiDimIdentityMap(sizes.size())},
                         [&](ValueRange x) { return convertScalar(builder, x[0], element); })
      .getResult(0);
}

bool rounds(Operation *op) {
  return isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp, complex::AddOp,
             complex::SubOp, complex::MulOp, complex::DivOp>(op) ||
         (isa<math::MathDialect>(op->getDialect()) && floatOf(op->getResult(0).getType()) &&
          !isa<math::AbsFOp, math::CopySignOp>(op));
}

/// Whether `op` means the same in a wider type, but for its rounding.
bool canWiden(Operation *op) {
  return rounds(op) || isa<arith::NegFOp, arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp,
                           arith::MinNumFOp, arith::CmpFOp, arith::SelectOp, math::AbsFOp>(op);
}

/// Whether `next` is made from `total`, by way of an op that rounds.
bool piles(Value total, Value next) {
  DenseMap<Value, bool> isRounded{{total, false}};
  for (Operation &op : total.getParentBlock()->without_terminator())
    for (Value operand : op.getOperands())
      if (canWiden(&op) && isRounded.contains(operand)) {
        bool wasRounded = isRounded.lookup(operand);
        isRounded[op.getResult(0)] |= wasRounded || rounds(&op);
      }
  return isRounded.lookup(next);
}

/// How many steps one total of `op` may take. Nothing if that is dynamic.
std::optional<int64_t> stepsOf(Operation *op) {
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return staticExtent(generic, reductionLoops(generic));
  if (auto collisions = op->getAttrOfType<IntegerAttr>(kCollisionsAttr))
    return collisions.getInt();

  int64_t steps = 1;
  auto scatter = dyn_cast<tg::ScatterOp>(op);
  for (auto [dimension, size] :
       llvm::enumerate(cast<ShapedType>(op->getOperands().back().getType()).getShape())) {
    bool isInOrder = scatter ? !llvm::is_contained(scatter.getParallelDimensions(), dimension)
                             : cast<tg::ScanOp>(op).getDimension() == dimension;
    if (isInOrder && (ShapedType::isDynamic(size) || llvm::MulOverflow(steps, size, steps)))
      return std::nullopt;
  }
  return steps;
}

bool needsWidening(Operation *op, Value total, Value next) {
  Type type = total.getType();
  if (!floatOf(type) || floatOf(type).getWidth() > 32 || !piles(total, next))
    return false;

  int64_t steps = stepsOf(op).value_or(INT64_MAX);
  if (isa<tg::ScatterOp>(op))
    return !op->hasAttr(kAssociativeAttr) &&
           steps > (isNarrow(type) ? kMostNarrowCollisions : kMostCollisionsInF32);
  if (isSum(total, next))
    return isNarrow(type);

  // A plain product rounds as much in any order, so a pairwise one would be no better.
  bool isProduct = total.hasOneUse() && *total.user_begin() == next.getDefiningOp() &&
                   isa<arith::MulFOp, complex::MulOp>(next.getDefiningOp());
  return steps > kLongestChain && (isNarrow(type) || !isProduct);
}

class Widener {
public:
  explicit Widener(Operation *op)
      : op_(op), body_(op->getRegions().back().front()), builder_(op->getLoc(), op) {}

  void run() {
    // A generic has its totals after its inputs. The other ops have them first.
    auto generic = dyn_cast<linalg::GenericOp>(op_);
    unsigned first = generic ? generic.getNumDpsInputs() : 0;
    unsigned count = op_->getNumResults();
    Operation *yield = body_.getTerminator();
    SmallVector<unsigned> chosen = llvm::filter_to_vector(llvm::seq(count), [&](unsigned number) {
      return needsWidening(op_, body_.getArgument(first + number), yield->getOperand(number));
    });
    SmallVector<Operation *> ops(llvm::make_pointer_range(body_.without_terminator()));

    if (auto scatter = dyn_cast<tg::ScatterOp>(op_); scatter && !chosen.empty())
      compactScatter(scatter);
    for (unsigned number : chosen) {
      widenOperand(op_->getOpOperand(first + number));
      if (isa<tg::ScatterOp>(op_))
        widenOperand(op_->getOpOperand(count + number));
      widenResult(op_->getResult(number));

      widenInPlace(body_.getArgument(first + number));
      if (!generic)
        widenInPlace(body_.getArgument(count + number));
    }
    llvm::for_each(ops, [&](Operation *inner) { follow(inner); });

    builder_.setInsertionPoint(yield);
    for (unsigned number : chosen)
      yield->setOperand(number, widened(yield->getOperand(number)));
  }

private:
  void widenOperand(OpOperand &operand) {
    builder_.setInsertionPoint(op_);
    Type element = widerThan(getElementTypeOrSelf(operand.get()));
    operand.set(convertTensor(builder_, operand.get(), element));
  }

  void widenResult(Value result) {
    auto type = cast<RankedTensorType>(result.getType());
    SmallVector<OpOperand *> uses(llvm::make_pointer_range(result.getUses()));
    result.setType(type.clone(widerThan(type.getElementType())));

    builder_.setInsertionPointAfter(op_);
    Value narrow = convertTensor(builder_, result, type.getElementType());
    for (OpOperand *use : uses)
      use->set(narrow);
  }

  /// Its users get it rounded to its old type, until they are widened too.
  void widenInPlace(Value scalar) {
    Type type = scalar.getType();
    SmallVector<OpOperand *> uses(llvm::make_pointer_range(scalar.getUses()));
    scalar.setType(widerThan(type));

    builder_.setInsertionPointAfterValue(scalar);
    Value narrow = convertScalar(builder_, scalar, type);
    for (OpOperand *use : uses)
      use->set(narrow);
    unrounded_[narrow] = scalar;
  }

  /// Widens an op that computes with a widened value.
  void follow(Operation *inner) {
    auto isWidened = [&](Value operand) { return unrounded_.contains(operand); };
    if (!canWiden(inner) || llvm::none_of(inner->getOperands(), isWidened))
      return;

    builder_.setInsertionPoint(inner);
    for (OpOperand &operand : inner->getOpOperands())
      if (floatOf(operand.get().getType()))
        operand.set(widened(operand.get()));
    for (Value result : inner->getResults())
      if (floatOf(result.getType()))
        widenInPlace(result);
  }

  /// A narrow product has its factors widened, which keeps a matmul one.
  Value widened(Value scalar) {
    if (Value known = unrounded_.lookup(scalar))
      return known;
    auto product = scalar.getDefiningOp<arith::MulFOp>();
    if (!product || !isNarrow(scalar.getType()))
      return convertScalar(builder_, scalar, widerThan(scalar.getType()));

    Value left = convertScalar(builder_, product.getLhs(), builder_.getF32Type());
    Value right = convertScalar(builder_, product.getRhs(), builder_.getF32Type());
    return arith::MulFOp::create(builder_, left, right);
  }

  Operation *op_;
  Block &body_;
  ImplicitLocOpBuilder builder_;
  /// For a rounded value, the wide one that it was rounded from.
  DenseMap<Value, Value> unrounded_;
};

} // namespace

LogicalResult widenTotals(ModuleOp module) {
  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) {
    if (isReduction(op) || isa<tg::ScanOp, tg::ScatterOp>(op))
      ops.push_back(op);
  });
  for (Operation *op : ops)
    Widener(op).run();
  return success();
}

} // namespace tegula
