// Keeps the microkernel of a BlockProduct from waiting for memory.
//
// The processor's own prefetchers start too late for a new strip of weights, which the first
// register tile wants all at once. So the innermost loop requests the next strip, a line or so in
// each round: a burst would fill the queue of misses and stall the multiply-adds. What the fused
// ops will touch is requested before each tile. Past the end of a matrix the requests name no
// address of it, which a prefetch does not mind. The left matrix needs none: it was just written,
// and is in a cache.
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/kernel/cpu/block_product.h"

using namespace mlir;

namespace tegula::cpu {
namespace {

constexpr int64_t kCacheLineBytes = 64;
/// Smaller tensors are in level 2 anyway.
constexpr int64_t kFewestPrefetchedElements = int64_t{64} * 1024;

/// How far ahead of their decoding narrow weights are requested. Chosen on gpt2-decode-int8.
constexpr int64_t kStreamLeadBytes = 16384;

int64_t lineElements(const Access &access) {
  return kCacheLineBytes / elementSizeBytes(access.buffer.element);
}

void prefetchElements(VectorBuilder &builder, const Access &start, int64_t elements) {
  for (int64_t element = 0; element < elements; element += lineElements(start))
    builder.prefetch(start.buffer, start.offset + element);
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

void BlockProduct::aimPrefetches(const Strip &strip, Index rowTile) {
  Index across = strip.first + schedule_.registers.columns();
  Index blocks = product(space_, depthGrid_);
  Index block = depthBlock_ + floorDiv(across, sums_.rowStride);
  Index column =
      columns_.begin + floorDiv(block, blocks) * sums_.rowStride + mod(across, sums_.rowStride);
  Position place = delinearize(mod(block, blocks), depthGrid_);
  next_ = {column, {place[0] * schedule_.blockRuns, place[1] * schedule_.blockSteps}, rowTile};
}

/// The register tiles of a strip share out the next one, and each spreads its share over its
/// rounds.
void BlockProduct::prefetchNextStrip(Index run, Index round, int64_t unroll) {
  int64_t width = schedule_.registers.columns();
  int64_t tiles = llvm::divideCeilSigned(schedule_.blockRows, schedule_.registers.rows);
  int64_t steps = std::min(schedule_.blockSteps, runLength_.constant().value_or(INT64_MAX));
  int64_t roundsInRun = llvm::divideCeilSigned(steps, unroll);
  Index turn = (next_.rowTile * schedule_.blockRuns + run) * roundsInRun + round;
  auto request = [&](Index column, Index laterRun, Index laterStep, Index offset,
                     int64_t elements) {
    Position loops = loopsAt(batch_, rows_.begin, next_.column + column, next_.depth.run + laterRun,
                             next_.depth.step + laterStep);
    AccessFinder finder = accessesOf(product_.right, loops);
    for (const Access &access : finder.accesses())
      if (access.buffer.memref)
        prefetchElements(builder_, {access.buffer, access.offset + offset}, elements);
  };

  Index zero = space_.constant(0);
  if (stripOrder_ == StripOrder::Dense) {
    int64_t elements = llvm::divideCeilSigned(unroll * width, tiles);
    request(zero, zero, zero, turn * elements, elements);
  } else if (stripOrder_ == StripOrder::ByStep) {
    // Each tile takes its steps out of every round, so that the addresses move evenly.
    int64_t share = llvm::divideCeilSigned(unroll, tiles);
    for (int64_t step = 0; step < share; ++step)
      request(zero, run, round * unroll + mod(next_.rowTile * share + step, unroll), zero, width);
  } else {
    int64_t columns = llvm::divideCeilSigned(width, tiles);
    for (int64_t column = 0; column < columns; ++column)
      request(next_.rowTile * columns + column, run, round * unroll, zero, unroll);
  }
}

/// Decoding fills the processor's window, which then holds too few loads to keep memory busy. This
/// requests what the loop will read some rounds later, which past the end is in the next strip.
void BlockProduct::prefetchStream(const Strip &strip, Depth depth, int64_t unroll) {
  std::optional<int64_t> length = runLength_.constant();
  if (!length || !runCount_.constant() || *length % unroll != 0)
    return;
  int64_t width = schedule_.registers.columns();
  AccessFinder any = probe(product_.right, space_.constant(0), space_.constant(0));
  if (any.accesses().empty() || !any.accesses().front().buffer.memref)
    return;
  int64_t roundBytes =
      unroll * width * elementSizeBytes(any.accesses().front().buffer.element) / *stepsPerWord();
  // As plain variables, the parts of the later place give addresses that differ by constants.
  Index rounds = space_.constant(*length / unroll);
  Index now =
      (floorDiv(columns_.begin + strip.first, width) * runCount_ + runs_.begin + depth.run) *
          rounds +
      floorDiv(steps_.begin + depth.step, unroll);
  Index later =
      space_.variable(builder_.valueOf(now + llvm::divideCeilSigned(kStreamLeadBytes, roundBytes)),
                      /*isNonNegative=*/true);
  Index round = space_.counter(rounds, builder_.valueOf(mod(later, rounds)));
  Index run = space_.counter(runCount_, builder_.valueOf(mod(floorDiv(later, rounds), runCount_)));
  Index column = space_.counter(ceilDiv(product_.columns, width),
                                builder_.valueOf(floorDiv(later, rounds * runCount_))) *
                 width;

  SmallVector<Access> requested;
  auto isNew = [&](const Access &access) {
    return access.buffer.memref && llvm::none_of(requested, [&](const Access &earlier) {
             int64_t distance = exposeLanes(access.offset - earlier.offset).constant().value_or(-1);
             return earlier.buffer.memref == access.buffer.memref && distance >= 0 &&
                    distance < lineElements(access);
           });
  };
  for (int64_t step = 0; step < unroll; ++step) {
    for (int64_t vector = 0; vector < strip.vectors; ++vector) {
      AccessFinder finder = accessesOf(product_.right, loopsAt(batch_, rows_.begin,
                                                               column + vector * builder_.width(),
                                                               run, round * unroll + step));
      for (const Access &access : finder.accesses())
        if (isNew(access))
          requested.push_back(access);
    }
  }
  for (const Access &access : requested)
    builder_.prefetch(access.buffer, access.offset);
}

void BlockProduct::prefetchRight(const Strip &strip, Index run, Index round, int64_t unroll) {
  if (stripOrder_ == StripOrder::Unknown ||
      !isLarge(product_.batches * runCount_ * runLength_ * product_.columns))
    return;
  if (stripOrder_ == StripOrder::Streamed)
    prefetchStream(strip, {run, round * unroll}, unroll);
  else
    prefetchNextStrip(run, round, unroll);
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
          prefetchElements(builder_, access, strip.vectors * builder_.width());
    }
    return Values();
  });
}

} // namespace tegula::cpu
