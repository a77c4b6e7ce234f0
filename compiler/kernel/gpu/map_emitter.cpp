// Kernels in which a thread needs no other: elementwise work, gathers, updates of a slice, short
// reductions, and scatters.
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/gpu/workgroup.h"
#include "compiler/kernel/scatter_update.h"

#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

/// From here on there are threads to spare, and each takes a few elements, whose loads overlap.
constexpr int64_t kManyElements = int64_t{1} << 20;
constexpr int64_t kElementsPerThread = 4;

} // namespace

void forEachElement(Emitter &emitter, ArrayRef<Index> sizes,
                    function_ref<void(ArrayRef<Index>)> body) {
  Index count = product(emitter.space(), sizes);
  Workgroup workgroup(emitter, powerOfTwoFor(count, kWarpThreads, kWorkgroupThreads));
  bool isLarge = count.constant().value_or(0) >= kManyElements && !isReduction(emitter.seed());
  int64_t rounds = isLarge ? kElementsPerThread : 1;

  emitter.forEachTile({ceilDiv(count, rounds * workgroup.threads())}, [&](Position tile) {
    emitter.builder().loop(emitter.space().constant(rounds), [&](Index round) {
      Index number = (tile[0] * rounds + round) * workgroup.threads() + workgroup.thread();
      workgroup.ifBelow(number, count, [&](Index inside) { body(delinearize(inside, sizes)); });
    });
  });
}

void emitMap(Emitter &emitter) {
  if (emitSharedReduction(emitter))
    return;

  ElementGenerator &generator = emitter.generator();
  Placement placement = emitter.placeOps();
  auto storeElements = [&](ArrayRef<Index> outer) {
    // The ops after the seed then find its element, even by a position in another form.
    for (Value seed : emitter.seed()->getResults())
      if (!seed.use_empty())
        generator.bind(seed, generator.element(seed, emitter.positionAt(placement, seed, outer)));
    emitter.storeResults(placement, outer);
  };
  if (!emitTransposingMap(emitter, placement, storeElements))
    forEachElement(emitter, placement.outerSizes(), storeElements);
}

void emitUpdate(Emitter &emitter) {
  ElementGenerator &generator = emitter.generator();
  auto insert = cast<tensor::InsertSliceOp>(emitter.seed());
  Position sizes = tensorSizes(emitter.space(), insert.getSource());

  forEachElement(emitter, sizes, [&](ArrayRef<Index> position) {
    Position target = slicePosition(emitter.space(), insert, position);
    Value element = generator.element(insert.getSource(), position);
    emitter.builder().store(emitter.resultBuffer(0), generator.offsetOf(insert.getDest(), target),
                            element);
  });
}

/// As on a CPU, only the parallel dimensions are shared out, and a thread walks the others in
/// order. That takes no atomics, so every run gives the same bits.
void emitScatter(Emitter &emitter) {
  auto scatter = cast<tg::ScatterOp>(emitter.seed());
  Position sizes = tensorSizes(emitter.space(), scatter.getUpdates().front());
  SmallVector<unsigned> parallel;
  SmallVector<unsigned> ordered;
  for (unsigned dimension : llvm::seq<unsigned>(sizes.size()))
    (llvm::is_contained(scatter.getParallelDimensions(), dimension) ? parallel : ordered)
        .push_back(dimension);

  Position orderedSizes = pick(sizes, ordered);
  forEachElement(emitter, pick(sizes, parallel), [&](ArrayRef<Index> own) {
    Position update(sizes.size());
    assign(update, parallel, own);
    emitter.builder().loop(product(emitter.space(), orderedSizes), [&](Index step) {
      assign(update, ordered, delinearize(step, orderedSizes));
      applyUpdate(emitter.generator(), scatter, update);
    });
  });
}

} // namespace tegula::gpu
