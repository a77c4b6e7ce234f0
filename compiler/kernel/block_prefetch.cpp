// Keeps the microkernel of a BlockProduct from waiting for memory.
//
// Blocks are too short for the processor's own prefetchers. So before each register tile a few
// lines are requested of what comes later: the next strip of weights, and what the fused ops will
// touch. They arrive while the tile multiplies. Past the end of a matrix they name no address of
// it, which a prefetch does not mind. The left matrix needs none: it was just written, and is in a
// cache.
#include "compiler/ir/index_maps.h"
#include "compiler/ir/shapes.h"
#include "compiler/kernel/block_product.h"

using namespace mlir;

namespace tegula {
namespace {

constexpr int64_t kCacheLineBytes = 64;
/// Smaller tensors are in level 2 anyway.
constexpr int64_t kFewestPrefetchedElements = int64_t{64} * 1024;

int64_t lineElements(const Access &access) {
  return kCacheLineBytes / elementSizeBytes(access.buffer.element);
}

/// Requests part number `part` of the `elements` that start at `start`.
void prefetchPart(VectorBuilder &builder, const Access &start, int64_t elements, Index part,
                  int64_t parts) {
  constexpr int64_t kMostUnrolledLines = 4;
  int64_t lines = llvm::divideCeilSigned(elements, lineElements(start) * parts);
  auto request = [&](Index line) {
    builder.prefetch(start.buffer, start.offset + (part * lines + line) * lineElements(start));
  };
  if (lines > kMostUnrolledLines)
    return builder.loop(builder.space().constant(lines), request);
  for (int64_t line = 0; line < lines; ++line)
    request(builder.space().constant(line));
}

bool isLarge(Index elements) {
  return elements.constant().value_or(INT64_MAX) >= kFewestPrefetchedElements;
}

} // namespace

AccessFinder BlockProduct::accessesOf(const Contraction::Side &side, ArrayRef<Index> loops) {
  AccessFinder finder(emitter_.generator());
  finder.read(side.operand->get(), operandPosition(space_, *side.operand, loops));
  return finder;
}

void BlockProduct::prefetchNextStrip(const Strip &strip, Index rowTile) {
  if (!prefetchesStrips_)
    return;
  int64_t width = schedule_.registers.columns();
  Index across = strip.first + width;
  Index blocks = product(space_, depthGrid_);
  Index block = depthBlock_ + floorDiv(across, sums_.rowStride);
  Index column =
      columns_.begin + floorDiv(block, blocks) * sums_.rowStride + mod(across, sums_.rowStride);
  Position place = delinearize(mod(block, blocks), depthGrid_);

  Position loops = loopsAt(batch_, rows_.begin, column, place[0] * schedule_.blockRuns,
                           place[1] * schedule_.blockSteps);
  prefetchPart(builder_, accessesOf(product_.right, loops).accesses().front(),
               schedule_.blockRuns * schedule_.blockSteps * width, rowTile,
               schedule_.blockRows / schedule_.registers.rows);
}

void BlockProduct::prefetchEpilogue(const Strip &strip, Index firstRow, int64_t height) {
  if (!epilogue_ || !isLarge(product_.batches * product_.rows * product_.columns))
    return;
  auto accessesAt = [&](Index row, Index column) {
    AccessFinder finder(emitter_.generator());
    finder.skip(product_.generic.getResult(0));
    emitter_.findAccesses(finder, *epilogue_, position(row, column));
    return finder;
  };

  // A bias is the same for all rows, and stays in the cache.
  Index anyRow = space_.counter(product_.rows);
  AccessFinder general = accessesAt(anyRow, space_.counter(product_.columns));
  llvm::SmallDenseSet<Value> streamed;
  for (const Access &access : general.accesses())
    if (access.buffer.memref && access.offset.dependsOn(anyRow))
      streamed.insert(access.buffer.memref);

  builder_.whenAny(floorDiv(depthBlock_ + 1, product(space_, depthGrid_)), {}, [&] {
    for (int64_t row = 0; row < height; ++row) {
      AccessFinder finder = accessesAt(rows_.begin + firstRow + row, columns_.begin + strip.first);
      for (const Access &access : finder.accesses())
        if (streamed.contains(access.buffer.memref))
          prefetchPart(builder_, access, strip.vectors * builder_.width(), space_.constant(0), 1);
    }
    return Values();
  });
}

} // namespace tegula
