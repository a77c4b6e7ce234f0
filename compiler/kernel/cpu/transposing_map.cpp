// Reading a transposed operand in place would take a load for each element. So a tile is a block of
// two dimensions: the result's innermost, and the one along which the operand lies. The block of
// the operand is loaded the way it lies, turned in registers a square at a time, and left in
// scratch. The element generator is then told to find it there.
#include "compiler/kernel/cpu/transposing_map.h"

#include "compiler/ir/analysis/reductions.h"

using namespace mlir;

namespace tegula::cpu {
namespace {

/// The turned block stays in level 1.
constexpr int64_t kBlockSide = 64;
/// Each takes a block of scratch, and the code to turn a square.
constexpr size_t kMostTurnedOperands = 4;

} // namespace

std::optional<TransposingMap> TransposingMap::match(Emitter &emitter, const Placement &placement) {
  int64_t width = emitter.nativeWidth();
  ArrayRef<Index> sizes = placement.outerSizes();
  auto isLong = [&](size_t dimension) {
    return 2 * sizes[dimension].constant().value_or(width) > width;
  };
  size_t across = sizes.size();
  while (across > 0 && sizes[across - 1].is(1))
    --across;
  if (across-- < 2 || width == 1 || !isLong(across) || !emitter.builder().unrollsLanes() ||
      isReduction(emitter.seed()) || emitter.seed()->hasAttr(kUnrolledAttr))
    return std::nullopt;

  ArrayRef<Index> anywhere = placement.outer();
  AccessFinder reads(emitter.generator());
  for (Value result : emitter.results())
    reads.read(result, emitter.positionAt(placement, result, anywhere));

  for (size_t down = across; down-- > 0;) {
    auto liesDown = [&](const Access &access) {
      Index step = access.offset.strideAlong(anywhere[down]);
      Index stride = access.offset.strideAlong(anywhere[across]);
      return access.buffer.memref && step && step.is(1) && stride && !stride.is(0) && !stride.is(1);
    };
    SmallVector<Access> turned = llvm::filter_to_vector(reads.accesses(), liesDown);
    if (isLong(down) && !turned.empty() && turned.size() <= kMostTurnedOperands)
      return TransposingMap(emitter, placement, down, across, turned);
  }
  return std::nullopt;
}

Position TransposingMap::positionAt(Index down, Index across) const {
  Position position = tile_;
  position[down_] = down;
  position[across_] = across;
  return position;
}

Index TransposingMap::offsetAt(const Access &access, Index down, Index across) const {
  return substitute(access.offset, placement_.outer(), positionAt(down, across)).front();
}

void TransposingMap::turnBlock(const Access &access, Buffer block, Span rows, Span columns) {
  VectorBuilder &builder = emitter_.builder();
  int64_t width = builder.width();
  builder.loop(ceilDiv(columns.count, width), [&](Index vector) {
    builder.vectorLoop(rows, [&](Index row) {
      // Columns past the end repeat the last one, and land in the room that the block has left.
      VectorBuilder::Values square;
      for (int64_t lane = 0; lane < width; ++lane) {
        Index column = columns.begin + vector * width + lane;
        if (!mod(columns.size, width).is(0))
          column = min(column, columns.size - 1);
        square.push_back(builder.load(access.buffer, offsetAt(access, row, column)));
      }

      VectorBuilder::Unmasked wholeVectors(builder);
      Index firstRow = exposeLanes(row) - builder.lane() - rows.begin;
      for (auto [lane, turned] : llvm::enumerate(builder.transpose(square))) {
        Index place = (firstRow + static_cast<int64_t>(lane)) * kBlockSide + vector * width;
        builder.store(block, place + builder.lane(), turned);
      }
    });
  });
}

void TransposingMap::emit(function_ref<void(ArrayRef<Index>)> body) {
  VectorBuilder &builder = emitter_.builder();
  builder.setWidth(emitter_.nativeWidth());
  SmallVector<Buffer> blocks = llvm::map_to_vector(turned_, [&](const Access &access) {
    return emitter_.scratch(access.buffer.element,
                            emitter_.space().constant(kBlockSide * kBlockSide));
  });

  ArrayRef<Index> sizes = placement_.outerSizes();
  Position grid(sizes);
  for (size_t dimension : {down_, across_})
    grid[dimension] = ceilDiv(sizes[dimension], kBlockSide);

  emitter_.forEachTile(grid, [&](Position tile) {
    tile_ = tile;
    Span rows = blockOf(sizes[down_], kBlockSide, tile[down_]);
    Span columns = blockOf(sizes[across_], kBlockSide, tile[across_]);
    for (auto [access, block] : llvm::zip_equal(turned_, blocks))
      turnBlock(access, block, rows, columns);

    builder.loop(rows.count, [&](Index step) {
      Index row = bounded(rows.begin + step, rows.size);
      builder.vectorLoop(columns, [&](Index column) {
        Index place = step * kBlockSide + exposeLanes(column) - columns.begin;
        for (auto [access, block] : llvm::zip_equal(turned_, blocks))
          emitter_.generator().preload(access.buffer, offsetAt(access, row, column),
                                       builder.load(block, place));
        body(positionAt(row, column));
      });
    });
  });
}

} // namespace tegula::cpu
