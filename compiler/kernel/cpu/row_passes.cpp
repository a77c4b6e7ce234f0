#include "compiler/kernel/cpu/row_passes.h"

#include "compiler/kernel/sum_loop.h"

#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

Values mergeLanes(VectorBuilder &builder, const Totals &code, Values totals) {
  for (int64_t distance = builder.width() / 2; distance > 0; distance /= 2) {
    SmallVector<int64_t> partners = llvm::map_to_vector(
        llvm::seq(builder.width()), [&](int64_t lane) { return lane ^ distance; });
    totals = code.mergeWith(totals, [&](Value own) -> Value {
      return vector::ShuffleOp::create(builder, own, own, partners);
    });
  }
  for (Value &total : totals)
    if (isVarying(total))
      total = vector::ExtractOp::create(builder, total, 0);
  return totals;
}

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
  Row row(emitter_, placement_, outer);
  Stretch wholeRow{{emitter_.space().constant(0), rowLength_, rowLength_}, {}};
  for (const RowPass &pass : passes_)
    emitPass(row, pass, storeResult, stretches.empty() ? wholeRow : stretches);
}

void RowPasses::emitPass(const Row &row, const RowPass &pass, StoreResult storeResult,
                         ArrayRef<Stretch> stretches) {
  bool waitsForTotals = !pass.isCostly && !pass.reductions.empty();
  int64_t copies = waitsForTotals ? interleavedTotals(rowLength_.constant(), builder_.width()) : 1;

  Values totals = row.start(pass, copies);
  for (const Stretch &stretch : stretches) {
    auto visit = [&](Index column, int64_t copy, Values &partial) {
      VectorBuilder::Scope scope(builder_);
      Position inner = delinearize(column, placement_.innerSizes());
      if (stretch.bind)
        stretch.bind(column, inner);
      exchangeWithScratch(row, pass, column, inner);
      row.step(pass, inner, partial, copies, copy);
      for (unsigned result : pass.results)
        storeResult(result, column, inner);
    };
    auto visitBlock = [&](VectorBuilder::Span block, ValueRange partial) {
      return builder_.vectorLoop(block, copies, partial, visit);
    };
    totals = SumLoop(builder_, pass.sums(copies))
                 .runBlocks(stretch.span, copies * builder_.width(), totals, visitBlock);
  }

  row.finish(pass, totals, std::bind_front(mergeLanes, std::ref(builder_)), copies);
}

void RowPasses::exchangeWithScratch(const Row &row, const RowPass &pass, Index column,
                                    ArrayRef<Index> inner) {
  for (Value value : pass.restored)
    generator_.bind(value, builder_.load(saved_[value], column));
  for (Value value : llvm::reverse(pass.saved)) {
    Value element = generator_.element(value, row.positionOf(value, inner));
    builder_.store(saved_[value], column, element);
    generator_.bind(value, element);
  }
}

} // namespace tegula::cpu
