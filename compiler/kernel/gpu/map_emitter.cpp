// Kernels in which a thread needs no other: elementwise work, gathers, updates of a slice, short
// reductions, and scatters.
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/gpu/neighbours.h"
#include "compiler/kernel/gpu/workgroup.h"
#include "compiler/kernel/scatter_update.h"
#include "compiler/kernel/unrolling.h"

using namespace mlir;

namespace tegula::gpu {
namespace {

/// Gives each number below `count` to one thread.
void forEachNumber(Emitter &emitter, Index count, ElementSchedule schedule,
                   function_ref<void(Index)> body) {
  auto [threads, rounds, neighbours] = emitter.follow(schedule);
  Workgroup workgroup(emitter, threads);
  emitter.forEachTile({ceilDiv(count, rounds * threads)}, [&](Position tile) {
    emitter.builder().loop(emitter.space().constant(rounds), [&](Index round) {
      workgroup.ifBelow((tile[0] * rounds + round) * threads + workgroup.thread(), count, body);
    });
  });
}

/// The most neighbours whose accesses can all be merged.
int64_t neighboursOfMap(Emitter &emitter, const Placement &placement, Index count) {
  auto canMerge = [&](int64_t neighbours) {
    AccessFinder finder(emitter.generator());
    emitter.findAccesses(finder, placement,
                         delinearize(anyVectorIn(count, neighbours), placement.outerSizes()));
    return mod(count, neighbours).is(0) && areAlignedRuns(finder, neighbours);
  };
  int64_t neighbours = mostNeighbours(neighbourFacts(emitter));
  while (neighbours > 1 && !canMerge(neighbours))
    neighbours /= 2;
  return neighbours;
}

void emitElements(Emitter &emitter, const Placement &placement) {
  ArrayRef<Index> sizes = placement.outerSizes();
  Index count = product(emitter.space(), sizes);
  ElementSchedule schedule =
      scheduleElements(emitter.machine(), count.constant(), isReduction(emitter.seed()),
                       neighboursOfMap(emitter, placement, count));

  forEachNumber(emitter, floorDiv(count, schedule.neighbours), schedule, [&](Index number) {
    if (schedule.neighbours == 1)
      return emitter.storeElements(placement, delinearize(number, sizes));
    SmallVector<Position> outers;
    for (int64_t neighbour = 0; neighbour < schedule.neighbours; ++neighbour)
      outers.push_back(delinearize(number * schedule.neighbours + neighbour, sizes));
    storeNeighbours(emitter, placement, outers);
  });
}

} // namespace

void forEachElement(Emitter &emitter, ArrayRef<Index> sizes,
                    function_ref<void(ArrayRef<Index>)> body) {
  Index count = product(emitter.space(), sizes);
  forEachNumber(emitter, count,
                scheduleElements(emitter.machine(), count.constant(), isReduction(emitter.seed())),
                [&](Index number) { body(delinearize(number, sizes)); });
}

void emitMap(Emitter &emitter) {
  if (emitSharedReduction(emitter))
    return;

  Placement placement = emitter.placeOps();
  if (Unrolling unrolling(placement.outerSizes(), emitter.seed()); unrolling.copies() > 1)
    forEachElement(emitter, unrolling.looped(), [&](ArrayRef<Index> first) {
      for (const Position &outer : unrolling.copiesAt(first))
        emitter.storeResults(placement, outer);
    });
  else if (!emitTransposingMap(emitter, placement))
    emitElements(emitter, placement);
}

void emitUpdate(Emitter &emitter) {
  forEachElement(emitter, tensorSizes(emitter.space(), emitter.seed()->getOperand(0)),
                 [&](ArrayRef<Index> position) { emitter.storeUpdate(position); });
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
