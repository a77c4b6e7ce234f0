// Kernels that scan. Each line is walked in order, with its running values in registers, so the
// combiner need not be associative. Lines that lie side by side in memory share a vector.
#include "compiler/ir/dialect/ops.h"
#include "compiler/kernel/cpu/emitters.h"
#include "compiler/kernel/lines.h"

using namespace mlir;

namespace tegula::cpu {
namespace {

/// A guess, as for the map emitter, but each element waits for the one before it.
constexpr int64_t kTileElements = int64_t{8} * 1024;
/// Tiles that are side by side are this far apart, so that they seldom write to one cache line.
constexpr int64_t kTileColumns = 64;
constexpr int64_t kAssumedSize = 256;

} // namespace

void emitScan(Emitter &emitter) {
  VectorBuilder &builder = emitter.builder();
  auto scan = cast<tg::ScanOp>(emitter.seed());
  Lines lines(emitter.space(), scan.getInputs().front(), scan.getDimension());
  builder.setWidth(widthFor(emitter, lines.inner()));

  int64_t tileColumns = std::max(kTileColumns, builder.width());
  int64_t columns =
      std::clamp<int64_t>(lines.inner().constant().value_or(kAssumedSize), 1, tileColumns);
  int64_t length = std::max<int64_t>(lines.length().constant().value_or(kAssumedSize), 1);
  int64_t tileRows = std::max<int64_t>(kTileElements / columns / length, 1);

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
