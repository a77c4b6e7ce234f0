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
  auto [width, tileRows, tileColumns] = emitter.follow(
      scheduleScan(loopFacts(emitter, lines.outer(), lines.inner(), lines.length().constant())));
  builder.setWidth(width);

  Position grid{ceilDiv(lines.outer(), tileRows), ceilDiv(lines.inner(), tileColumns)};
  emitter.forEachTile(grid, [&](Position tile) {
    VectorBuilder::Span rows = blockOf(lines.outer(), tileRows, tile[0]);
    builder.whenAny(lines.length(), {}, [&] {
      builder.loop(rows.count, [&](Index step) {
        builder.vectorLoop(blockOf(lines.inner(), tileColumns, tile[1]), [&](Index inner) {
          scanLine(emitter, lines, bounded(rows.begin + step, lines.outer()), inner);
        });
      });
      return VectorBuilder::Values();
    });
  });
}

} // namespace tegula::cpu
