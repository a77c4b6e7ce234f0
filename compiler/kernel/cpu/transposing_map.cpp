// Reading a transposed operand in place would take a load for each element. So a tile is a block of
// two dimensions: the result's innermost, and the one along which the operand lies. The block of
// the operand is loaded the way it lies, turned in registers a square at a time, and left in
// scratch. The element generator is then told to find it there.
#include "compiler/ir/analysis/reductions.h"
#include "compiler/kernel/cpu/emitters.h"

using namespace mlir;

namespace tegula::cpu {
namespace {

using Span = VectorBuilder::Span;

/// The rows of `block` are `stride` apart.
void turnBlock(VectorBuilder &builder, Buffer block, int64_t stride, Span rows, Span columns,
               function_ref<Value(Index row, Index column)> load) {
  int64_t width = builder.width();
  builder.loop(ceilDiv(columns.count, width), [&](Index vector) {
    builder.vectorLoop(rows, [&](Index row) {
      // Columns past the end repeat the last one, and land in the room that the block has left.
      Values square;
      for (int64_t lane = 0; lane < width; ++lane) {
        Index column = columns.begin + vector * width + lane;
        if (!mod(columns.size, width).is(0))
          column = min(column, columns.size - 1);
        square.push_back(load(row, column));
      }

      VectorBuilder::Unmasked wholeVectors(builder);
      Index firstRow = exposeLanes(row) - builder.lane() - rows.begin;
      for (auto [lane, turned] : llvm::enumerate(builder.transpose(square))) {
        Index place = (firstRow + static_cast<int64_t>(lane)) * stride + vector * width;
        builder.store(block, place + builder.lane(), turned);
      }
    });
  });
}

/// The `turned` operands lie along the dimension `down`, and the results along `across`.
void emitBlocks(Emitter &emitter, const Placement &placement, const TransposingSchedule &schedule,
                size_t down, size_t across, ArrayRef<Access> turned) {
  VectorBuilder &builder = emitter.builder();
  builder.setWidth(schedule.width);
  Index blockSize = emitter.space().constant(schedule.tileRows * schedule.tileColumns);
  SmallVector<Buffer> blocks = llvm::map_to_vector(turned, [&](const Access &access) {
    return emitter.scratch(access.buffer.element, blockSize);
  });

  ArrayRef<Index> sizes = placement.outerSizes();
  Position grid(sizes);
  grid[down] = ceilDiv(sizes[down], schedule.tileRows);
  grid[across] = ceilDiv(sizes[across], schedule.tileColumns);

  emitter.forEachTile(grid, [&](Position position) {
    Span rows = blockOf(sizes[down], schedule.tileRows, position[down]);
    Span columns = blockOf(sizes[across], schedule.tileColumns, position[across]);
    auto moveTo = [&](const Access &access, Index row, Index column) {
      position[down] = row;
      position[across] = column;
      return substitute(access.offset, placement.outer(), position).front();
    };
    for (auto [access, block] : llvm::zip_equal(turned, blocks))
      turnBlock(builder, block, schedule.tileColumns, rows, columns, [&](Index row, Index column) {
        return builder.load(access.buffer, moveTo(access, row, column));
      });

    builder.loop(rows.count, [&](Index step) {
      Index row = bounded(rows.begin + step, rows.size);
      builder.vectorLoop(columns, [&](Index column) {
        Index place = step * schedule.tileColumns + exposeLanes(column) - columns.begin;
        for (auto [access, block] : llvm::zip_equal(turned, blocks))
          emitter.generator().preload(access.buffer, moveTo(access, row, column),
                                      builder.load(block, place));
        emitter.storeElements(placement, position);
      });
    });
  });
}

} // namespace

bool emitTransposingMap(Emitter &emitter, const Placement &placement) {
  ArrayRef<Index> sizes = placement.outerSizes();
  size_t across = innermostDimension(sizes);
  if (across == 0 || isReduction(emitter.seed()) || emitter.seed()->hasAttr(kUnrolledAttr))
    return false;

  SmallVector<Access> loads = emitter.findLoads(placement);
  for (size_t down = across; down-- > 0;) {
    SmallVector<Access> turned = llvm::filter_to_vector(loads, [&](const Access &access) {
      Index step = access.offset.strideAlong(placement.outer()[down]);
      Index stride = access.offset.strideAlong(placement.outer()[across]);
      return step && step.is(1) && stride && !stride.is(0) && !stride.is(1);
    });
    Position others(sizes.take_front(across));
    others.erase(others.begin() + down);
    LoopFacts facts = loopFacts(emitter, sizes[down], sizes[across]);
    if (auto schedule =
            scheduleTransposing(emitter.machine(), facts,
                                product(emitter.space(), others).constant(), std::ssize(turned))) {
      emitBlocks(emitter, placement, emitter.follow(*schedule), down, across, turned);
      return true;
    }
  }
  return false;
}

} // namespace tegula::cpu
