// What a BlockProduct does differently when it has many blocks of depth. The sums in scratch are
// then partial ones, and every few blocks they are banked (sum_loop.h) in a second matrix.
#include "compiler/kernel/cpu/block_product.h"
#include "compiler/kernel/sum_loop.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

/// Adding up this many blocks rounds far less than adding up the steps of each.
constexpr int64_t kBlocksForEachBanking = 32;

} // namespace

void BlockProduct::planBanking() {
  Index blocks =
      ceilDiv(runCount_, schedule_.blockRuns) * ceilDiv(runLength_, schedule_.blockSteps);
  if (isa<FloatType>(sumType_) && blocks.constant().value_or(INT64_MAX) > kBlocksForEachBanking)
    banked_ = emitter_.scratch(sumType_, sums_.rowStride * schedule_.blockRows);
}

void BlockProduct::forEachSum(function_ref<void(Index place)> body) {
  builder_.loop(rows_.count, [&](Index row) {
    builder_.loop(ceilDiv(columns_.count, builder_.width()), [&](Index vector) {
      body(row * sums_.rowStride + vector * builder_.width() + builder_.lane());
    });
  });
}

void BlockProduct::bankIfDue() {
  Index done = depthBlock_ + 1;
  builder_.loop(min(mod(done, kBlocksForEachBanking), 1) * -1 + 1, [&](Index) {
    forEachSum([&](Index place) {
      Value partial = builder_.load(sums_.buffer, place);
      Value banked = builder_.whenAny(floorDiv(depthBlock_, kBlocksForEachBanking),
                                      builder_.zero(partial.getType()),
                                      [&] { return Values{builder_.load(banked_, place)}; })[0];
      bank(builder_, sumType_, banked, partial);
      builder_.store(banked_, place, banked);
      builder_.store(sums_.buffer, place, partial);
    });
  });
}

void BlockProduct::addBanked(Index blocks) {
  builder_.whenAny(floorDiv(blocks, kBlocksForEachBanking), {}, [&] {
    forEachSum([&](Index place) {
      Value banked = builder_.load(banked_, place);
      Value partial = builder_.load(sums_.buffer, place);
      builder_.store(sums_.buffer, place, arith::AddFOp::create(builder_, banked, partial));
    });
    return Values();
  });
}

} // namespace tegula::cpu
