#include "compiler/ir/analysis/placement.h"

#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/index/index_maps.h"

#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {

Placement::Placement(IndexSpace &space, Operation *seed, ArrayRef<unsigned> innerLoops)
    : space_(space), outerSizes_(tensorSizes(space, seed->getResult(0))) {
  outer_ = space.counters(outerSizes_);
  Position loops = loopsOfResult(seed->getResult(0), outer_);
  Position sizes = loopSizes(space, seed);
  for (auto [loop, size] : llvm::zip_equal(loops, sizes))
    if (!loop)
      loop = space.counter(size);

  bool isWide = false;
  for (unsigned loop : innerLoops) {
    if (sizes[loop].is(1))
      continue;
    inner_.push_back(loops[loop]);
    innerSizes_.push_back(sizes[loop]);
    if (auto *dimension = llvm::find(outer_, loops[loop]); dimension != outer_.end()) {
      *dimension = space.constant(0);
      outerSizes_[dimension - outer_.begin()] = space.constant(1);
      isWide = true;
    }
  }
  places_[seed] = {loops, isWide};
}

const Placement::Place *Placement::placeOf(Value value) const {
  const auto *found = places_.find(value.getDefiningOp());
  return found == places_.end() ? nullptr : &found->second;
}

Position Placement::positionOf(Value placed) const {
  return resultPosition(space_, cast<OpResult>(placed), placeOf(placed)->loops);
}

Position Placement::loopsAt(Operation *op, ArrayRef<Index> outer, ArrayRef<Index> inner) const {
  Position from(outer_);
  Position to(outer);
  llvm::append_range(from, ArrayRef(inner_).take_front(inner.size()));
  llvm::append_range(to, inner);
  return substitute(places_.find(op)->second.loops, from, to);
}

bool Placement::extend(ArrayRef<Operation *> ops) {
  size_t placedBefore = places_.size();
  for (Operation *op : ops) {
    if (places_.contains(op) || !readsPlacedOp(op))
      continue;
    if (std::optional<Place> place = findPlace(op)) {
      places_[op] = *place;
      continue;
    }
    while (places_.size() > placedBefore)
      places_.pop_back();
    return false;
  }
  return true;
}

bool Placement::readsPlacedOp(Operation *op) const {
  auto isPlaced = [&](Value value) { return placeOf(value) != nullptr; };
  return anyOpIn(op,
                 [&](Operation *inner) { return llvm::any_of(inner->getOperands(), isPlaced); });
}

std::optional<Placement::Place> Placement::findPlace(Operation *op) const {
  // A slice leaves elements out, and an extract may read any of them.
  if (!isa<linalg::GenericOp, tg::ReshapeOp>(op))
    return std::nullopt;
  WalkResult extracts = op->walk([&](tensor::ExtractOp extract) {
    return placeOf(extract.getTensor()) ? WalkResult::interrupt() : WalkResult::advance();
  });
  SmallVector<OpOperand *> operands = mappedOperands(op);
  llvm::erase_if(operands, [&](OpOperand *operand) { return !placeOf(operand->get()); });
  if (extracts.wasInterrupted() || operands.empty())
    return std::nullopt;

  // The widest operand decides, and the others must agree.
  OpOperand *leader = *llvm::max_element(operands, [&](OpOperand *left, OpOperand *right) {
    return !placeOf(left->get())->isWide && placeOf(right->get())->isWide;
  });
  std::optional<Place> place = followOperand(*leader);
  if (!place)
    return std::nullopt;
  for (OpOperand *operand : operands)
    if (operand != leader &&
        operandPosition(space_, *operand, place->loops) != positionOf(operand->get()))
      return std::nullopt;

  if (isReduction(op)) {
    if (!reducesRows(op, *place))
      return std::nullopt;
    place->isWide = false;
  }
  return place;
}

std::optional<Placement::Place> Placement::followOperand(OpOperand &operand) const {
  Position position = positionOf(operand.get());
  bool isWide = placeOf(operand.get())->isWide;
  auto generic = dyn_cast<linalg::GenericOp>(operand.getOwner());
  if (!generic) {
    Value reshaped = operand.getOwner()->getResult(0);
    return Place{reshapePosition(space_, position, operand.get(), reshaped), isWide};
  }

  Position sizes = loopSizes(space_, generic);
  Position loops(sizes.size());
  for (auto [expression, index, size] :
       llvm::zip_equal(generic.getMatchingIndexingMap(&operand).getResults(), position,
                       tensorSizes(space_, operand.get()))) {
    if (size.is(1))
      continue;
    auto dimension = dyn_cast<AffineDimExpr>(expression);
    if (!dimension || loops[dimension.getPosition()] || sizes[dimension.getPosition()] != size)
      return std::nullopt;
    loops[dimension.getPosition()] = index;
  }

  // The loops that are left broadcast the operand, which only a row can do: along itself.
  SmallVector<unsigned> broadcast;
  for (unsigned loop = 0; loop < loops.size(); ++loop) {
    if (sizes[loop].is(1))
      loops[loop] = space_.constant(0);
    else if (!loops[loop])
      broadcast.push_back(loop);
  }
  if (broadcast.empty())
    return Place{loops, isWide};
  if (isWide || pick(sizes, broadcast) != innerSizes_)
    return std::nullopt;
  assign(loops, broadcast, inner_);
  return Place{loops, true};
}

bool Placement::reducesRows(Operation *op, const Place &place) const {
  auto generic = cast<linalg::GenericOp>(op);
  return place.isWide && matchReducer(generic) &&
         !dependsOnAny(pick(place.loops, parallelLoops(generic)), inner_) &&
         !dependsOnAny(pick(place.loops, reductionLoops(generic)), outer_);
}

} // namespace tegula
