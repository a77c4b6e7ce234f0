#include "compiler/kernel/gpu/warpgroups/epilogue.h"

#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/dialect/warpgroup_ops.h"
#include "compiler/kernel/gpu/neighbours.h"
#include "compiler/kernel/gpu/tile_product.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

constexpr int64_t kSumsInPart = kWarpRows * kDealtColumns / kWarpThreads;

} // namespace

EpilogueFacts epilogueFacts(Emitter &emitter, const Product &product, const Placement &placement) {
  Position sum = emitter.space().counters({product.batches, product.rows, product.columns});
  AccessFinder finder(emitter.generator());
  finder.skip(product.generic->getResult(0));
  emitter.findAccesses(finder, placement, product.positionAt(sum[0], sum[1], sum[2]));

  EpilogueFacts facts{neighbourFacts(emitter, product.generic->getResult(0))};
  for (const Access &access : finder.accesses())
    if (access.buffer.memref && access.offset.dependsOn(sum[1]))
      facts.bytes += elementSizeBytes(access.buffer.element);
  return facts;
}

WarpgroupEpilogue::WarpgroupEpilogue(Workgroup &workgroup, const Product &product,
                                     const Placement &placement, const WarpgroupSchedule &schedule,
                                     int64_t offsetBytes)
    : workgroup_(workgroup), builder_(workgroup.builder()), space_(builder_.space()),
      product_(product), placement_(placement), schedule_(schedule),
      dealt_(workgroup.pooled(builder_.getF32Type(), offsetBytes, schedule.rows * kDealtColumns)),
      warp_(mod(floorDiv(workgroup.thread(), kWarpThreads), schedule.rows / kWarpRows)),
      lane_(mod(workgroup.thread(), kWarpThreads)), rounds_(kSumsInPart / schedule.neighbours) {}

void WarpgroupEpilogue::finish(Index batch, Index firstRow, Index firstColumn, ValueRange sums) {
  builder_.loop(space_.constant(schedule_.columns / kDealtColumns), [&](Index part) {
    deal(sums, part);
    tg::WarpBarrierOp::create(builder_);

    Index row = firstRow + warp_ * kWarpRows;
    Index column = firstColumn + part * kDealtColumns;
    Value isWhole = builder_.createOrFold<arith::AndIOp>(
        workgroup_.isBelow(row + (kWarpRows - 1), product_.rows),
        workgroup_.isBelow(column + (kDealtColumns - 1), product_.columns));
    auto whole = [&] {
      finishWhole(batch, row, column);
      return Values();
    };
    auto ragged = [&] {
      finishRagged(batch, row, column);
      return Values();
    };
    builder_.branch(isWhole, whole, ragged);
    tg::WarpBarrierOp::create(builder_);
  });
}

/// Groups of 8 columns are rotated by the row, and the later groups swap their halves, so that
/// neither stores nor loads share a bank.
Index WarpgroupEpilogue::placeOf(Index row, Index column) const {
  Index half = floorDiv(column, 4);
  return (warp_ * kWarpRows + row) * kDealtColumns + mod(floorDiv(half, 2) + row, 8) * 8 +
         mod(half + floorDiv(half, 8), 2) * 4 + mod(column, 4);
}

/// Registers have no addresses, so each part has its own stores.
void WarpgroupEpilogue::deal(ValueRange sums, Index part) {
  for (int64_t each = 0; each < std::ssize(sums) / kSumsInPart; ++each) {
    Value isThis = arith::CmpIOp::create(builder_, arith::CmpIPredicate::eq, builder_.valueOf(part),
                                         builder_.valueOf(space_.constant(each)));
    builder_.when(isThis, [&] {
      for (int64_t number = 0; number < kSumsInPart; ++number) {
        Index row = floorDiv(lane_, 4) + number % 4 / 2 * 8;
        Index column = mod(lane_, 4) * 2 + (number / 4 * 8 + number % 2);
        builder_.store(dealt_, placeOf(row, column), sums[each * kSumsInPart + number]);
      }
    });
  }
}

WarpgroupEpilogue::Run WarpgroupEpilogue::takeRun(Index round) {
  int64_t runsInRow = kDealtColumns / schedule_.neighbours;
  Index number = round * kWarpThreads + lane_;
  Run run{floorDiv(number, runsInRow), mod(number, runsInRow) * schedule_.neighbours, {}};
  for (int64_t within = 0; within < schedule_.neighbours; ++within)
    run.sums.push_back(builder_.load(dealt_, placeOf(run.row, run.column + within)));
  return run;
}

void WarpgroupEpilogue::finishWhole(Index batch, Index firstRow, Index firstColumn) {
  Emitter &emitter = workgroup_.emitter();
  int64_t length = schedule_.neighbours;
  builder_.loop(space_.constant(rounds_ / schedule_.runs), [&](Index group) {
    SmallVector<Position> positions;
    Values elements;
    for (int64_t number = 0; number < schedule_.runs; ++number) {
      Run run = takeRun(group * schedule_.runs + number);
      Index row = bounded(firstRow + run.row, product_.rows);
      Index column =
          bounded(floorDiv(firstColumn + run.column, length), floorDiv(product_.columns, length)) *
          length;
      for (int64_t within = 0; within < length; ++within) {
        positions.push_back(product_.positionAt(batch, row, column + within));
        elements.push_back(
            product_.withInitial(emitter.generator(), positions.back(), run.sums[within]));
      }
    }
    if (positions.size() > 1)
      return storeNeighbours(emitter, placement_, positions, elements);
    emitter.generator().bind(product_.generic->getResult(0), elements.front());
    emitter.storeResults(placement_, positions.front());
  });
}

void WarpgroupEpilogue::finishRagged(Index batch, Index firstRow, Index firstColumn) {
  builder_.loop(space_.constant(rounds_), [&](Index round) {
    Run run = takeRun(round);
    finishSums(workgroup_, product_, placement_, batch, firstRow + run.row,
               firstColumn + run.column, run.sums);
  });
}

} // namespace tegula::gpu
