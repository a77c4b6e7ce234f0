#include "compiler/kernel/cpu/row_passes.h"

#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/kernel/sum_loop.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

/// Independent sums that hide the latency of an addition, in passes with nothing else to do.
constexpr int64_t kInterleavedSums = 4;

} // namespace

RowPasses::RowPasses(Emitter &emitter, const Placement &placement, ValueRange results)
    : emitter_(emitter), builder_(emitter.builder()), generator_(emitter.generator()),
      placement_(placement), passes_(planRowPasses(placement, results)),
      rowLength_(product(emitter.space(), placement.innerSizes())) {
  for (const RowPass &pass : passes_)
    for (Value value : pass.saved)
      saved_[value] = emitter_.scratch(getElementTypeOrSelf(value), rowLength_);
}

void RowPasses::emitRow(ArrayRef<Index> outer, StoreResult storeResult,
                        ArrayRef<Stretch> stretches) {
  row_ = Position(outer);
  Stretch wholeRow{{emitter_.space().constant(0), rowLength_, rowLength_}, {}};
  for (const RowPass &pass : passes_) {
    emitPass(pass, storeResult, stretches.empty() ? wholeRow : stretches);
    for (Value value : pass.enabled)
      generator_.bind(value, generator_.element(value, positionOf(value)));
  }
}

void RowPasses::emitPass(const RowPass &pass, StoreResult storeResult,
                         ArrayRef<Stretch> stretches) {
  bool isLong =
      rowLength_.constant().value_or(INT64_MAX) >= 2 * kInterleavedSums * builder_.width();
  int64_t copies = isLong && !pass.isCostly && !pass.reductions.empty() ? kInterleavedSums : 1;

  // The partial totals of reduction r are at r * copies and after.
  VectorBuilder::Values totals;
  SmallVector<Type> sums;
  for (auto [reduction, sum] : llvm::zip_equal(pass.reductions, pass.sums())) {
    Value identity = arith::ConstantOp::create(builder_, matchAccumulation(reduction)->identity);
    totals.append(copies, builder_.spread(identity));
    sums.append(copies, sum);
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
    auto visitBlock = [&](VectorBuilder::Span block, ValueRange partial) {
      return builder_.vectorLoop(block, copies, partial, visit);
    };
    totals = SumLoop(builder_, sums)
                 .runBlocks(stretch.span, copies * builder_.width(), totals, visitBlock);
  }

  for (auto [number, reduction] : llvm::enumerate(pass.reductions))
    finishReduction(reduction, ArrayRef(totals).slice(number * copies, copies));
}

void RowPasses::exchangeWithScratch(const RowPass &pass, Index column, ArrayRef<Index> inner) {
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

} // namespace tegula::cpu
