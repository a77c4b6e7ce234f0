#include "compiler/kernel/gpu/attention/mask_bounds.h"

#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

using formula::Term;

/// Integers are of 64 bits here, whatever their type. A truth value is `lowest` if it holds
/// throughout, and `highest` if it may hold. A float is the truth value that it hides no key.
struct Interval {
  Term lowest;
  Term highest;
};

bool isTruth(Type type) {
  return type.isInteger(1) || isa<FloatType>(type);
}

bool hasRule(Operation *op) {
  Type type = op->getResult(0).getType();
  if (isa<arith::SelectOp>(op))
    return type.isIntOrIndexOrFloat();
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return isa<arith::ExtFOp>(op) || type.isBF16() || type.isF32();
  if (isa<arith::CmpIOp>(op))
    return !isTruth(op->getOperand(0).getType());
  if (type.isInteger(1))
    return isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op);
  return isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::MinSIOp, arith::MaxSIOp,
             math::AbsIOp, arith::ExtSIOp, arith::TruncIOp, arith::IndexCastOp>(op) &&
         !isTruth(op->getOperand(0).getType());
}

Term hides(Term addend) {
  Type wide = addend.bitWidth() < 32 ? addend.builder().getF32Type() : addend.type();
  return convert(addend, wide) < kHidingAddend;
}

Term lower(Term x, Term y) {
  return x.type().isInteger(1) ? x & y : select(x < y, x, y);
}

Term higher(Term x, Term y) {
  return x.type().isInteger(1) ? x | y : select(x < y, y, x);
}

Interval negated(Interval truth) {
  return {!truth.highest, !truth.lowest};
}

Interval choose(Interval condition, Interval ifTrue, Interval ifFalse) {
  auto bound = [&](Term first, Term second, Term either) {
    return select(condition.lowest, first, select(condition.highest, either, second));
  };
  return {bound(ifTrue.lowest, ifFalse.lowest, lower(ifTrue.lowest, ifFalse.lowest)),
          bound(ifTrue.highest, ifFalse.highest, higher(ifTrue.highest, ifFalse.highest))};
}

Interval multiply(Interval x, Interval y) {
  Interval all{x.lowest * y.lowest, x.lowest * y.lowest};
  for (Term corner : {x.lowest * y.highest, x.highest * y.lowest, x.highest * y.highest})
    all = {lower(all.lowest, corner), higher(all.highest, corner)};
  return all;
}

/// Unsigned numbers are ordered as signed ones where none is negative.
Interval compare(arith::CmpIPredicate predicate, Interval x, Interval y) {
  using enum arith::CmpIPredicate;
  if (llvm::is_contained({ne, sge, sle, uge, ule}, predicate))
    return negated(compare(arith::invertPredicate(predicate), x, y));
  if (predicate == sgt || predicate == ugt)
    std::swap(x, y);
  if (predicate == eq)
    return {(x.highest <= y.lowest) & (y.highest <= x.lowest),
            (x.lowest <= y.highest) & (y.lowest <= x.highest)};

  Interval isLess{x.highest < y.lowest, x.lowest < y.highest};
  if (predicate == slt || predicate == sgt)
    return isLess;
  Term isNegative = lower(x.lowest, y.lowest) < 0;
  return {isLess.lowest & !isNegative, isLess.highest | isNegative};
}

Interval applyRule(Operation *op, ArrayRef<Interval> operands) {
  Interval x = operands.front();
  Interval y = operands.back();
  if (isa<arith::SelectOp>(op))
    return choose(x, operands[1], y);
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    return compare(comparison.getPredicate(), x, y);
  if (isa<arith::AndIOp, arith::MinSIOp>(op))
    return {lower(x.lowest, y.lowest), lower(x.highest, y.highest)};
  if (isa<arith::OrIOp, arith::MaxSIOp>(op))
    return {higher(x.lowest, y.lowest), higher(x.highest, y.highest)};
  if (isa<arith::XOrIOp>(op))
    return choose(y, negated(x), x);
  if (isa<arith::AddIOp>(op))
    return {x.lowest + y.lowest, x.highest + y.highest};
  if (isa<arith::SubIOp>(op))
    return {x.lowest - y.highest, x.highest - y.lowest};
  if (isa<arith::MulIOp>(op))
    return multiply(x, y);
  if (isa<math::AbsIOp>(op))
    return {atLeast(higher(x.lowest, 0 - x.highest), 0), higher(0 - x.lowest, x.highest)};
  return x;
}

} // namespace

/// Nothing overflows as long as every integer fits both its type and 32 bits, so that is checked.
class MaskBounds::Evaluation {
public:
  Evaluation(const MaskBounds &bounds, Index batch, Index query, Index first, Index last)
      : builder_(bounds.kernel_.emitter().builder()),
        generator_(bounds.kernel_.emitter().generator()), formulas_(builder_),
        placeholders_{bounds.batch_, bounds.query_, bounds.key_}, first_{batch, query, first},
        last_{batch, query, last}, fits_(!formulas_(builder_.zero(builder_.getI1Type()))) {}

  Verdict run(const Node &root, bool showsWhen) {
    Interval shown = showsWhen ? intervalOf(root) : negated(intervalOf(root));
    return {(shown.lowest & fits_).value(), (shown.highest | !fits_).value()};
  }

private:
  Interval intervalOf(const Node &node) {
    if (auto found = known_.find(&node); found != known_.end())
      return found->second;
    Interval interval = compute(node);
    if (Type type = node.value.getType(); !isTruth(type)) {
      int64_t limit =
          int64_t{1} << (type.isIndex() ? 31 : std::min(type.getIntOrFloatBitWidth(), 32U) - 1);
      fits_ = fits_ & (interval.lowest >= -limit) & (interval.highest < limit);
    }
    return known_.try_emplace(&node, interval).first->second;
  }

  /// What is unknown is a truth value, since nothing is computed from an integer that is.
  Interval compute(const Node &node) {
    if (node.kind == Node::Kind::Unknown) {
      Term no = formulas_(builder_.zero(builder_.getI1Type()));
      return {no, !no};
    }
    if (node.kind == Node::Kind::Computed) {
      SmallVector<Interval, 3> operands;
      for (const Node *operand : node.operands)
        operands.push_back(intervalOf(*operand));
      Operation *op = node.value.getDefiningOp();
      return op ? applyRule(op, operands) : operands.front();
    }

    Term atFirst = valueAt(node, first_);
    if (node.kind == Node::Kind::Fixed)
      return {atFirst, atFirst};
    Term atLast = valueAt(node, last_);
    return {lower(atFirst, atLast), higher(atFirst, atLast)};
  }

  Term valueAt(const Node &node, ArrayRef<Index> place) {
    Term x = formulas_(generator_.bodyValue(
        node.generic, substitute(node.loops, placeholders_, place), node.value));
    Type wide = formulas_.getI64Type();
    if (x.type().isIndex())
      return x.with(arith::IndexCastOp::create(formulas_, wide, x.value()));
    if (x.isFloat())
      return !hides(x);
    return x.type().isInteger(1) ? x : convert(x, wide);
  }

  VectorBuilder &builder_;
  ElementGenerator &generator_;
  Formulas formulas_;
  Position placeholders_;
  Position first_;
  Position last_;
  Term fits_;
  DenseMap<const Node *, Interval> known_;
};

MaskBounds::MaskBounds(const SoftmaxKernel &kernel)
    : kernel_(kernel), mask_(kernel.masking().value_or(Masking())),
      batch_(kernel.emitter().space().counter(kernel.scoring().batches)),
      query_(batch_.space().counter(kernel.scoring().rows)),
      key_(batch_.space().counter(kernel.keyCount())),
      root_(trace(mask_.generic, kernel.maskLoops(batch_, query_, key_),
                  mask_.addend ? mask_.addend : mask_.condition)) {}

MaskFacts MaskBounds::facts() const {
  auto compares = [](const Node &node) {
    return node.kind != Node::Kind::Fixed && node.value.getDefiningOp<arith::CmpIOp>();
  };
  return {.isAdded = mask_.addend != nullptr,
          .hasBounds = root_->kind != Node::Kind::Unknown,
          .hasValues = root_->isVague,
          .comparisons = llvm::count_if(llvm::make_second_range(nodes_), compares)};
}

const MaskBounds::Node *MaskBounds::trace(linalg::GenericOp generic, ArrayRef<Index> loops,
                                          Value value) {
  auto [found, isNew] = nodes_.try_emplace({value.getAsOpaquePointer(), Position(loops)},
                                           Node{generic, Position(loops), value});
  Node &node = found->second;
  if (!isNew || value.getParentBlock() != generic.getBody())
    return &node;

  if (auto argument = dyn_cast<BlockArgument>(value))
    traceOperand(*generic.getMatchingOpOperand(argument), node);
  else
    traceOp(value.getDefiningOp(), node);
  node.isVague |= node.kind == Node::Kind::Unknown;
  for (const Node *operand : node.operands) {
    node.dependsOnQuery |= operand->dependsOnQuery;
    node.isVague |= operand->isVague;
  }
  return &node;
}

/// For a node of which only that is known that it depends on those.
void MaskBounds::addIndices(ArrayRef<Index> indices, Node &node) const {
  node.kind = dependsOnAny(indices, key_) ? Node::Kind::Unknown : Node::Kind::Fixed;
  node.dependsOnQuery = dependsOnAny(indices, query_);
}

void MaskBounds::traceOperand(OpOperand &operand, Node &node) {
  IndexSpace &space = key_.space();
  Value tensor = operand.get();
  if (!isa<RankedTensorType>(tensor.getType()))
    return;

  Position position = operandPosition(space, operand, node.loops);
  while (OpOperand *source = kernel_.emitter().generator().bufferOf(tensor).memref
                                 ? nullptr
                                 : viewedOperand(tensor)) {
    position = operandPosition(space, *source, loopsOfResult(cast<OpResult>(tensor), position));
    tensor = source->get();
  }
  // The only constants within a kernel are splats.
  if (matchPattern(tensor, m_Constant()))
    return;
  Value yielded = yieldedFor(tensor);
  if (!yielded)
    return addIndices(position, node);

  const Node *source = trace(tensor.getDefiningOp<linalg::GenericOp>(),
                             loopsOfResult(cast<OpResult>(tensor), position), yielded);
  node.operands = {source};
  node.kind = source->kind == Node::Kind::Ramp ? Node::Kind::Computed : source->kind;
}

void MaskBounds::traceOp(Operation *op, Node &node) {
  if (auto index = dyn_cast<linalg::IndexOp>(op)) {
    Index loop = node.loops[index.getDim()];
    addIndices(loop, node);
    if (node.kind == Node::Kind::Unknown && loop.strideAlong(key_))
      node.kind = Node::Kind::Ramp;
    return;
  }
  if (op->getNumRegions() > 0)
    return addIndices(node.loops, node);

  for (Value operand : op->getOperands())
    node.operands.push_back(trace(node.generic, node.loops, operand));
  auto count = [&](Node::Kind kind) {
    return llvm::count_if(node.operands,
                          [&](const Node *operand) { return operand->kind == kind; });
  };
  if (count(Node::Kind::Fixed) == std::ssize(node.operands))
    return;

  // An unknown truth value leaves something to say, if the other operands move with the key.
  bool takesUnknown = llvm::all_of(node.operands, [](const Node *operand) {
    return operand->kind != Node::Kind::Unknown || isTruth(operand->value.getType());
  });
  bool isInformed = count(Node::Kind::Ramp) + count(Node::Kind::Computed) > 0;
  node.kind =
      hasRule(op) && takesUnknown && isInformed ? Node::Kind::Computed : Node::Kind::Unknown;
}

MaskBounds::Verdict MaskBounds::judge(Index batch, Index query, Index first, Index last) const {
  return Evaluation(*this, batch, query, first, last).run(*root_, mask_.showsWhen);
}

Value MaskBounds::isShown(Index batch, Index query, Index key) const {
  Emitter &emitter = kernel_.emitter();
  Value decider = emitter.generator().bodyValue(mask_.generic, kernel_.maskLoops(batch, query, key),
                                                root_->value);
  Formulas formulas(emitter.builder());
  if (mask_.addend)
    return (!hides(formulas(decider))).value();
  return mask_.showsWhen ? decider : (!formulas(decider)).value();
}

} // namespace tegula::gpu
