// Kernels that scatter.
//
// Updates that land on one element must be applied in order. Two updates that differ in a parallel
// dimension never do, so only those dimensions are spread over tiles and lanes, and each tile walks
// all the others in order. That takes no atomics, and gives the same bits on any number of threads.
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/kernel/cpu/emitters.h"
#include "compiler/kernel/scatter_update.h"

using namespace mlir;

namespace tegula::cpu {

void emitScatter(Emitter &emitter) {
  VectorBuilder &builder = emitter.builder();
  auto scatter = cast<tg::ScatterOp>(emitter.seed());
  Position sizes = tensorSizes(emitter.space(), scatter.getUpdates().front());

  // The dimensions of the updates, by the loop that walks them.
  SmallVector<unsigned> rows;
  SmallVector<unsigned> ordered;
  SmallVector<unsigned> columns;
  for (auto [dimension, size] : llvm::enumerate(sizes)) {
    if (size.is(1) || !llvm::is_contained(scatter.getParallelDimensions(), dimension))
      ordered.push_back(dimension);
    else
      (dimension == innermostDimension(sizes) ? columns : rows).push_back(dimension);
  }
  auto countOf = [&](ArrayRef<unsigned> some) {
    return product(emitter.space(), pick(sizes, some));
  };

  Position update(sizes.size());
  std::function<void(ArrayRef<unsigned>, VectorBuilder::Span)> walkInOrder =
      [&](ArrayRef<unsigned> remaining, VectorBuilder::Span span) {
        if (remaining.empty())
          return builder.vectorLoop(span, [&](Index column) {
            assign(update, columns, delinearize(column, pick(sizes, columns)));
            applyUpdate(emitter.generator(), scatter, update);
          });
        builder.loop(sizes[remaining.front()], [&](Index index) {
          update[remaining.front()] = index;
          walkInOrder(remaining.drop_front(), span);
        });
      };

  LoopSchedule schedule =
      scheduleScatter(emitter.machine(), loopFacts(emitter, countOf(rows), countOf(columns),
                                                   countOf(ordered).constant()));
  forEachRow(emitter, schedule, countOf(rows), countOf(columns), [&](Index row, auto span) {
    assign(update, rows, delinearize(row, pick(sizes, rows)));
    walkInOrder(ordered, span);
  });
}

} // namespace tegula::cpu
