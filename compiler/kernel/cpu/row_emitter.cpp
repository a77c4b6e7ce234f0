// Kernels that reduce rows. A row is finished before the next is begun, so all passes over it but
// the first read it from the cache.
#include "compiler/ir/analysis/reductions.h"
#include "compiler/kernel/cpu/emitters.h"
#include "compiler/kernel/cpu/row_passes.h"

using namespace mlir;

namespace tegula::cpu {
namespace {

/// A guess, as for the map emitter, but each element is visited several times.
constexpr int64_t kTileElements = int64_t{8} * 1024;
constexpr int64_t kAssumedRowLength = 256;

} // namespace

void emitRow(Emitter &emitter) {
  VectorBuilder &builder = emitter.builder();
  Placement placement = emitter.placeOps(reductionLoops(cast<linalg::GenericOp>(emitter.seed())));
  RowPasses passes(emitter, placement, emitter.results());

  Index rows = product(emitter.space(), placement.outerSizes());
  Index rowLength = product(emitter.space(), placement.innerSizes());
  int64_t length = std::max<int64_t>(rowLength.constant().value_or(kAssumedRowLength), 1);
  int64_t tileRows = std::max<int64_t>(kTileElements / length, 1);
  builder.setWidth(std::min(emitter.interleavedWidth(emitter.nativeWidth(), rowLength),
                            static_cast<int64_t>(llvm::PowerOf2Ceil(length))));

  emitter.forEachTile({ceilDiv(rows, tileRows)}, [&](Position tile) {
    VectorBuilder::Span span = blockOf(rows, tileRows, tile[0]);
    builder.loop(span.count, [&](Index step) {
      Position outer = delinearize(bounded(span.begin + step, rows), placement.outerSizes());
      auto storeResult = [&](unsigned result, Index, ArrayRef<Index> inner) {
        emitter.storeResult(result,
                            emitter.positionAt(placement, emitter.results()[result], outer, inner));
      };

      passes.emitRow(outer, storeResult);
      for (auto [number, result] : llvm::enumerate(emitter.results()))
        if (!placement.placeOf(result)->isWide)
          storeResult(number, {}, {});
    });
  });
}

} // namespace tegula::cpu
