#include "compiler/kernel/row_passes.h"

#include "compiler/ir/costs.h"
#include "compiler/ir/index_maps.h"
#include "compiler/ir/reductions.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

#include <set>

using namespace mlir;

namespace tegula {
namespace {

using Pass = RowPasses::Pass;

/// Independent sums that hide the latency of an addition, in passes with nothing else to do.
constexpr int64_t kInterleavedSums = 4;

/// Decides which passes compute, keep or restore the wide values, from the last op to the first.
void planWideValues(const Placement &placement, DenseMap<Operation *, std::set<size_t>> neededIn,
                    MutableArrayRef<Pass> passes) {
  for (const auto &[op, place] : llvm::reverse(placement.places())) {
    std::set<size_t> runsIn = neededIn[op];
    if (runsIn.empty() || !(place.isWide || isReduction(op)))
      continue;

    if (costOf(op) == Cost::Costly) {
      size_t first = *runsIn.begin();
      passes[first].isCostly = true;
      if (runsIn.size() > 1)
        llvm::append_range(passes[first].saved, op->getResults());
      for (size_t later : llvm::drop_begin(runsIn))
        llvm::append_range(passes[later].restored, op->getResults());
      runsIn = {first};
    }
    for (Value operand : op->getOperands())
      if (const Placement::Place *source = placement.placeOf(operand); source && source->isWide)
        neededIn[operand.getDefiningOp()].insert(runsIn.begin(), runsIn.end());
  }
}

std::vector<Pass> planPasses(const Placement &placement, ValueRange results) {
  std::vector<Pass> passes;
  auto passAt = [&](size_t number) -> Pass & {
    passes.resize(std::max(passes.size(), number + 1));
    return passes[number];
  };

  // How many passes must end before each op's results exist.
  DenseMap<Operation *, size_t> passesBefore;
  DenseMap<Operation *, std::set<size_t>> neededIn;
  for (const auto &[op, place] : placement.places()) {
    size_t before = 0;
    for (Value operand : op->getOperands())
      before = std::max(before, passesBefore.lookup(operand.getDefiningOp()));

    if (isReduction(op) && !place.isWide) {
      passAt(before).reductions.push_back(cast<linalg::GenericOp>(op));
      neededIn[op].insert(before++);
    } else if (!place.isWide) {
      llvm::append_range(passAt(before - 1).enabled, op->getResults());
    }
    passesBefore[op] = before;
  }

  for (auto [number, result] : llvm::enumerate(results)) {
    if (!placement.placeOf(result)->isWide)
      continue;
    size_t pass = passesBefore[result.getDefiningOp()];
    passAt(pass).results.push_back(number);
    neededIn[result.getDefiningOp()].insert(pass);
  }
  planWideValues(placement, std::move(neededIn), passes);
  return passes;
}

} // namespace

RowPasses::RowPasses(Emitter &emitter, const Placement &placement, ValueRange results)
    : emitter_(emitter), builder_(emitter.builder()), generator_(emitter.generator()),
      placement_(placement), passes_(planPasses(placement, results)),
      rowLength_(product(emitter.space(), placement.innerSizes())) {
  for (const Pass &pass : passes_)
    for (Value value : pass.saved)
      saved_[value] = emitter_.scratch(getElementTypeOrSelf(value), rowLength_);
}

void RowPasses::emitRow(ArrayRef<Index> outer, StoreResult storeResult,
                        ArrayRef<Stretch> stretches) {
  row_ = Position(outer);
  Stretch wholeRow{{emitter_.space().constant(0), rowLength_, rowLength_}, {}};
  for (const Pass &pass : passes_) {
    emitPass(pass, storeResult, stretches.empty() ? wholeRow : stretches);
    for (Value value : pass.enabled)
      generator_.bind(value, generator_.element(value, positionOf(value)));
  }
}

void RowPasses::emitPass(const Pass &pass, StoreResult storeResult, ArrayRef<Stretch> stretches) {
  bool isLong =
      rowLength_.constant().value_or(INT64_MAX) >= 2 * kInterleavedSums * builder_.width();
  int64_t copies = isLong && !pass.isCostly && !pass.reductions.empty() ? kInterleavedSums : 1;

  // The partial totals of reduction r are at r * copies and after.
  VectorBuilder::Values totals;
  for (linalg::GenericOp reduction : pass.reductions) {
    Value identity = arith::ConstantOp::create(builder_, matchAccumulation(reduction)->identity);
    totals.append(copies, builder_.spread(identity));
  }

  for (const Stretch &stretch : stretches) {
    auto visit = [&](Index column, int64_t copy, VectorBuilder::Values &partial) {
      VectorBuilder::Scope scope(builder_);
      Position inner = delinearize(column, placement_.innerSizes());
      if (stretch.bind)
        stretch.bind(column, inner);
      exchangeWithScratch(pass, column, inner);
      for (auto [number, reduction] : llvm::enumerate(pass.reductions))
        accumulate(reduction, inner, partial[number * copies + copy]);
      for (unsigned result : pass.results)
        storeResult(result, column, inner);
    };
    totals = builder_.vectorLoop(stretch.span, copies, totals, visit);
  }

  for (auto [number, reduction] : llvm::enumerate(pass.reductions))
    finishReduction(reduction, ArrayRef(totals).slice(number * copies, copies));
}

void RowPasses::exchangeWithScratch(const Pass &pass, Index column, ArrayRef<Index> inner) {
  for (Value value : pass.restored)
    generator_.bind(value, builder_.load(saved_[value], column));
  for (Value value : llvm::reverse(pass.saved)) {
    Value element = generator_.element(value, positionOf(value, inner));
    builder_.store(saved_[value], column, element);
    generator_.bind(value, element);
  }
}

void RowPasses::accumulate(linalg::GenericOp reduction, ArrayRef<Index> inner, Value &total) {
  Accumulation accumulation = *matchAccumulation(reduction);
  Position loops = placement_.loopsAt(reduction, row_, inner);
  Value term = generator_.bodyValue(reduction, loops, accumulation.term);
  Value next = builder_.apply(accumulation.combiner, {total, term}).front();
  total = builder_.mask() ? arith::SelectOp::create(builder_, builder_.mask(), next, total) : next;
}

void RowPasses::finishReduction(linalg::GenericOp reduction, ArrayRef<Value> partial) {
  Operation *combiner = matchAccumulation(reduction)->combiner;
  auto combine = [&](Value left, Value right) {
    return builder_.apply(combiner, {left, right}).front();
  };

  Value total = partial.front();
  for (Value other : partial.drop_front())
    total = combine(total, other);
  for (int64_t distance = builder_.width() / 2; distance > 0; distance /= 2) {
    SmallVector<int64_t> partners = llvm::map_to_vector(
        llvm::seq(builder_.width()), [&](int64_t lane) { return lane ^ distance; });
    total = combine(total, vector::ShuffleOp::create(builder_, total, total, partners));
  }
  if (isVarying(total))
    total = vector::ExtractOp::create(builder_, total, 0);

  Value result = reduction.getResult(0);
  Value initial = generator_.element(reduction.getDpsInits().front(), positionOf(result));
  generator_.bind(result, combine(initial, total));
}

Position RowPasses::positionOf(Value placed, ArrayRef<Index> inner) {
  return emitter_.positionAt(placement_, placed, row_, inner);
}

} // namespace tegula
