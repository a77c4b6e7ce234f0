// Kernels that scan. Each line is walked in order, with its running values in registers, so the
// combiner need not be associative. Lines that lie side by side in memory share a vector.
#include "compiler/ir/ops.h"
#include "compiler/kernel/lines.h"
#include "compiler/kernel/region_evaluator.h"

using namespace mlir;

namespace tegula {
namespace {

/// A guess, as for the map emitter, but each element waits for the one before it.
constexpr int64_t kTileElements = int64_t{8} * 1024;
/// Tiles that are side by side are this far apart, so that they seldom write to one cache line.
constexpr int64_t kTileColumns = 64;
constexpr int64_t kAssumedSize = 256;

void scanLine(Emitter &emitter, tg::ScanOp scan, const Lines &lines, Index outer, Index inner) {
  using Values = VectorBuilder::Values;
  VectorBuilder &builder = emitter.builder();
  Index length = lines.length();

  // Takes the running values before step number `step`, of which there are none at first.
  auto advance = [&](Index step, ValueRange running) {
    Index along = bounded(scan.getReverse() ? length - step - 1 : step, length);
    Position position = lines.position(outer, along, inner);
    Values values(running);
    for (Value input : scan.getInputs())
      values.push_back(emitter.generator().element(input, position));
    if (!running.empty())
      values = RegionEvaluator(emitter.generator()).run(scan.getCombiner().front(), values);

    for (unsigned number = 0; number < values.size(); ++number) {
      values[number] = builder.spread(values[number]);
      storeSeedResult(emitter, number, position, [&] { return values[number]; });
    }
    return values;
  };

  builder.loop(length - 1, advance(emitter.space().constant(0), {}),
               [&](Index step, ValueRange running) { return advance(step + 1, running); });
}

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
          scanLine(emitter, scan, lines, bounded(rows.begin + step, lines.outer()), inner);
        });
      });
      return VectorBuilder::Values();
    });
  });
}

} // namespace tegula
