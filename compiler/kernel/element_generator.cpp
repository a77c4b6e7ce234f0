#include "compiler/kernel/element_generator.h"

#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/analysis/sums.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"
#include "compiler/kernel/region_evaluator.h"
#include "compiler/kernel/sum_loop.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

constexpr int64_t kLargestUnrolledWindow = 9;

/// The multiplication of a sum of products that a multiply-add can do, or null.
Operation *fusedProduct(linalg::GenericOp generic) {
  Value term = termOf<arith::AddFOp>(generic);
  bool isWide = term && term.getType().getIntOrFloatBitWidth() >= 32;
  return isWide ? term.getDefiningOp<arith::MulFOp>() : nullptr;
}

} // namespace

Buffer ElementGenerator::bufferOf(Value tensor) const {
  return buffers_.lookup(withoutReshapes(tensor));
}

Index ElementGenerator::offsetOf(Value tensor, ArrayRef<Index> position) const {
  return linearize(builder_.space(), position, tensorSizes(builder_.space(), tensor));
}

void ElementGenerator::bind(Value tensor, Value value) {
  bindings_[tensor] = {{value}, builder_.currentScope()};
}

void ElementGenerator::preload(Buffer buffer, Index offset, Value value) {
  cache_[{buffer.memref.getAsOpaquePointer(), {offset}}] = {{value}, builder_.currentScope()};
}

Value ElementGenerator::element(Value tensor, ArrayRef<Index> position) {
  auto isUsable = [&](const Cached &cached) {
    return !cached.values.empty() && builder_.isOpen(cached.scope);
  };
  if (Cached bound = bindings_.lookup(tensor); isUsable(bound))
    return bound.values.front();

  if (Buffer buffer = bufferOf(tensor); buffer.memref) {
    Index offset = offsetOf(tensor, position);
    Cached &cached = cache_[{buffer.memref.getAsOpaquePointer(), {offset}}];
    if (!isUsable(cached))
      cached = {{builder_.load(buffer, offset)}, builder_.currentScope()};
    return cached.values.front();
  }

  auto result = cast<OpResult>(tensor);
  if (ElementsAttr splat; matchPattern(tensor, m_Constant(&splat)))
    return splatElement(splat);
  if (!hasIndexMaps(result.getOwner())) // A tensor.empty, whose elements are undefined.
    return builder_.zero(registerType(getElementTypeOrSelf(tensor)));

  Cached &cached = cache_[{result.getOwner(), Position(position)}];
  bool isShared =
      result.getOwner()->getNumResults() == 1 ||
      llvm::all_equal(ArrayRef(cast<linalg::GenericOp>(result.getOwner()).getIndexingMapsArray())
                          .take_back(result.getOwner()->getNumResults()));
  if (!isUsable(cached) || !isShared)
    cached = {compute(result.getOwner(), loopsOfResult(result, position)), builder_.currentScope()};
  return cached.values[result.getResultNumber()];
}

Value ElementGenerator::splatElement(ElementsAttr splat) {
  if (!isa<ComplexType>(splat.getElementType()))
    return arith::ConstantOp::create(builder_, splat.getSplatValue<TypedAttr>());

  Type packed = registerType(splat.getElementType());
  APInt bits(packed.getIntOrFloatBitWidth(), 0);
  ConstantBytes bytes(splat);
  llvm::LoadIntFromMemory(bits, reinterpret_cast<const uint8_t *>(bytes.data().data()),
                          bits.getBitWidth() / 8);
  return arith::ConstantOp::create(builder_, builder_.getIntegerAttr(packed, bits));
}

Values ElementGenerator::compute(Operation *op, Position loops) {
  IndexSpace &space = builder_.space();
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return {element(op->getOperand(0), operandPosition(space, op->getOpOperand(0), loops))};
  if (!isReduction(generic))
    return runBody(generic, loops, {}, generic.getBody()->getTerminator()->getOperands());
  return reduce(generic, loops);
}

Values ElementGenerator::reduceTogether(Value tensor, ArrayRef<Position> positions) {
  SmallVector<Position> points;
  for (const Position &position : positions)
    points.push_back(loopsOfResult(cast<OpResult>(tensor), position));
  return reduce(tensor.getDefiningOp<linalg::GenericOp>(), points);
}

/// `points` have the parallel loops. The totals of one come after those of another.
Values ElementGenerator::reduce(linalg::GenericOp generic, MutableArrayRef<Position> points) {
  Values totals;
  for (const Position &loops : points) {
    bool varies = llvm::any_of(loops, [](Index loop) { return loop && loop.isVarying(); });
    for (OpOperand &initial : generic.getDpsInitsMutable()) {
      Value value = element(initial.get(), operandPosition(builder_.space(), initial, loops));
      totals.push_back(varies ? builder_.spread(value) : value);
    }
  }
  return reduce(generic, points, reductionLoops(generic), totals);
}

Values ElementGenerator::takeStep(linalg::GenericOp generic, ArrayRef<Index> loops,
                                  ValueRange totals) {
  if (Operation *product = fusedProduct(generic); product && isVarying(totals.front())) {
    Values factors = runBody(generic, loops, {}, product->getOperands());
    Value left = builder_.spread(factors[0]);
    return {vector::FMAOp::create(builder_, left, builder_.spread(factors[1]), totals.front())};
  }
  Values next = runBody(generic, loops, totals, generic.getBody()->getTerminator()->getOperands());
  for (auto [value, total] : llvm::zip_equal(next, totals))
    if (isVarying(total))
      value = builder_.spread(value);
  return next;
}

/// Plain loops in the program's own order, with one reduction in each lane.
Values ElementGenerator::reduce(linalg::GenericOp generic, MutableArrayRef<Position> points,
                                ArrayRef<unsigned> remaining, ValueRange totals) {
  size_t results = generic.getNumResults();
  if (remaining.empty()) {
    Values next;
    for (const Position &loops : points)
      next.append(takeStep(generic, loops, totals.slice(next.size(), results)));
    return next;
  }

  Position sizes = loopSizes(builder_.space(), generic);
  Index count = sizes[remaining.front()];
  auto step = [&](Index index, ValueRange carried) {
    for (Position &loops : points)
      loops[remaining.front()] = index;
    return reduce(generic, points, remaining.drop_front(), carried);
  };
  if (!count.constant() ||
      staticExtent(generic, remaining).value_or(INT64_MAX) > kLargestUnrolledWindow ||
      costOf(generic) == Cost::Costly) {
    SmallVector<Type> sums;
    while (sums.size() < totals.size())
      llvm::append_range(sums, findSums(generic.getRegionOutputArgs()));
    SumLoop loop(builder_, sums);
    int64_t terms = 1;
    for (unsigned inner : llvm::reverse(remaining.drop_front()))
      terms = loop.termsOf(sizes[inner], terms);
    return loop.run(count, terms, totals, step);
  }

  Values carried(totals);
  for (int64_t index = 0; index < *count.constant(); ++index)
    carried = step(builder_.space().constant(index), carried);
  return carried;
}

Value ElementGenerator::bodyValue(linalg::GenericOp generic, ArrayRef<Index> loops, Value wanted) {
  return runBody(generic, loops, {}, wanted).front();
}

Values ElementGenerator::runBody(linalg::GenericOp generic, ArrayRef<Index> loops,
                                 ValueRange totals, ValueRange wanted) {
  RegionEvaluator evaluator(*this, loops);
  evaluator.run(*generic.getBody(), wanted, [&](BlockArgument argument) {
    OpOperand &operand = *generic.getMatchingOpOperand(argument);
    if (generic.isDpsInit(&operand) && !totals.empty())
      return Element{totals[argument.getArgNumber() - generic.getNumDpsInputs()], {}};
    if (!isa<RankedTensorType>(operand.get().getType()))
      return evaluator.lookUp(operand.get());
    return Element{element(operand.get(), operandPosition(builder_.space(), operand, loops)), {}};
  });
  return evaluator.valuesOf(wanted);
}

} // namespace tegula
