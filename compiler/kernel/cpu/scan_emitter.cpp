// Kernels that scan. Each line is walked in order, with its running values in registers, so the
// combiner need not be associative. Lines that lie side by side in memory share a vector.
#include "compiler/ir/dialect/ops.h"
#include "compiler/kernel/cpu/emitters.h"
#include "compiler/kernel/lines.h"

using namespace mlir;

namespace tegula::cpu {

void emitScan(Emitter &emitter) {
  VectorBuilder &builder = emitter.builder();
  auto scan = cast<tg::ScanOp>(emitter.seed());
  Lines lines(emitter.space(), scan.getInputs().front(), scan.getDimension());
  LoopSchedule schedule =
      scheduleScan(emitter.machine(),
                   loopFacts(emitter, lines.outer(), lines.inner(), lines.length().constant()));
  forEachRow(emitter, schedule, lines.outer(), lines.inner(), [&](Index outer, auto columns) {
    builder.whenAny(lines.length(), {}, [&] {
      builder.vectorLoop(columns, [&](Index inner) { scanLine(emitter, lines, outer, inner); });
      return Values();
    });
  });
}

} // namespace tegula::cpu
