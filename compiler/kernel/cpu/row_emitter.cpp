// Kernels that reduce rows. A row is finished before the next is begun, so all passes over it but
// the first read it from the cache.
#include "compiler/ir/analysis/reductions.h"
#include "compiler/kernel/cpu/emitters.h"
#include "compiler/kernel/cpu/row_passes.h"

using namespace mlir;

namespace tegula::cpu {

void emitRow(Emitter &emitter) {
  Placement placement = emitter.placeOps(reductionLoops(cast<linalg::GenericOp>(emitter.seed())));
  RowPasses passes(emitter, placement, emitter.results());

  Index rows = product(emitter.space(), placement.outerSizes());
  LoopSchedule schedule =
      scheduleRow(emitter.machine(),
                  loopFacts(emitter, rows, product(emitter.space(), placement.innerSizes())));
  forEachRow(emitter, schedule, rows, emitter.space().constant(1), [&](Index row, auto) {
    Position outer = delinearize(row, placement.outerSizes());
    auto storeResult = [&](unsigned result, Index, ArrayRef<Index> inner) {
      emitter.storeResult(result,
                          emitter.positionAt(placement, emitter.results()[result], outer, inner));
    };

    passes.emitRow(outer, storeResult);
    for (auto [number, result] : llvm::enumerate(emitter.results()))
      if (!placement.placeOf(result)->isWide)
        storeResult(number, {}, {});
  });
}

} // namespace tegula::cpu
