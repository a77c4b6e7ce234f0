// Kernels whose elements are independent: elementwise work, copies, gathers, updates of a slice,
// and the reductions that run in plain loops, one in each lane.
//
// The iteration space is seen as a matrix. Its columns are as many of the innermost dimensions as
// can be walked as one without breaking a vector apart, and its rows are the rest.
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/kernel/accesses.h"
#include "compiler/kernel/cpu/emitters.h"
#include "compiler/kernel/cpu/transposing_map.h"

#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

/// A tile takes a few microseconds, which is long beside the cost of claiming it. A guess.
constexpr int64_t kTileElements = int64_t{16} * 1024;
/// A transposing tile is this wide, so that the cache lines that it cuts across stay in level 1.
constexpr int64_t kStridedTileColumns = 64;
/// Stands in for a dynamic size when work is estimated.
constexpr int64_t kAssumedSize = 256;
/// Fewer elements than this are faster one by one than as a masked vector.
constexpr int64_t kShortestVector = 4;

struct MapSchedule {
  /// The dimensions from here on are the columns.
  size_t split = 0;
  int64_t width = 1;
  int64_t tileRows = 1;
  int64_t tileColumns = 1;
};

using FindAccesses = function_ref<void(AccessFinder &, ArrayRef<Index>)>;

Position positionInMatrix(ArrayRef<Index> sizes, size_t split, Index row, Index column) {
  Position position = delinearize(row, sizes.take_front(split));
  llvm::append_range(position, delinearize(column, sizes.drop_front(split)));
  return position;
}

bool isContiguous(Emitter &emitter, ArrayRef<Index> sizes, size_t split, int64_t width,
                  FindAccesses findAccesses) {
  IndexSpace &space = emitter.space();
  Index rows = product(space, sizes.take_front(split));
  Index columns = product(space, sizes.drop_front(split));
  Index column =
      bounded(space.counter(ceilDiv(columns, width)) * width + space.lane(width), columns);

  AccessFinder finder(emitter.generator());
  findAccesses(finder, positionInMatrix(sizes, split, space.counter(rows), column));
  return width > 1 && finder.areContiguous(space.lane(width));
}

MapSchedule chooseSchedule(Emitter &emitter, ArrayRef<Index> sizes, int64_t workPerElement,
                           FindAccesses findAccesses) {
  size_t innermost = sizes.empty() ? 0 : sizes.size() - 1;
  while (innermost > 0 && sizes[innermost].is(1))
    --innermost;

  auto widthAt = [&](size_t split) {
    Index columns = product(emitter.space(), sizes.drop_front(split));
    return emitter.interleavedWidth(emitter.nativeWidth(), columns);
  };
  MapSchedule schedule;
  while (schedule.split <= innermost &&
         !isContiguous(emitter, sizes, schedule.split, widthAt(schedule.split), findAccesses))
    ++schedule.split;
  bool isStrided = schedule.split > innermost;
  schedule.split = std::min(schedule.split, innermost);

  std::optional<int64_t> columns =
      product(emitter.space(), sizes.drop_front(schedule.split)).constant();
  schedule.width = widthAt(schedule.split);
  if (columns)
    schedule.width = *columns < kShortestVector
                         ? 1
                         : std::min<int64_t>(schedule.width, llvm::PowerOf2Ceil(*columns));

  // A tile holds whole vectors, however long they are.
  int64_t fewestColumns = std::max(kStridedTileColumns, schedule.width);
  int64_t elements = std::max(kTileElements / workPerElement, fewestColumns);
  bool hasRows = !product(emitter.space(), sizes.take_front(schedule.split)).is(1);
  schedule.tileColumns = isStrided && hasRows ? fewestColumns : llvm::bit_floor<uint64_t>(elements);
  int64_t rowLength = std::clamp<int64_t>(columns.value_or(kAssumedSize), 1, schedule.tileColumns);
  schedule.tileRows = elements / rowLength;
  return schedule;
}

void forEachElement(Emitter &emitter, ArrayRef<Index> sizes, const MapSchedule &schedule,
                    function_ref<void(ArrayRef<Index>)> body) {
  VectorBuilder &builder = emitter.builder();
  builder.setWidth(schedule.width);
  Index rows = product(emitter.space(), sizes.take_front(schedule.split));
  Index columns = product(emitter.space(), sizes.drop_front(schedule.split));

  Position grid{ceilDiv(rows, schedule.tileRows), ceilDiv(columns, schedule.tileColumns)};
  emitter.forEachTile(grid, [&](Position tile) {
    VectorBuilder::Span rowSpan = blockOf(rows, schedule.tileRows, tile[0]);
    builder.loop(rowSpan.count, [&](Index step) {
      Index row = bounded(rowSpan.begin + step, rows);
      builder.vectorLoop(blockOf(columns, schedule.tileColumns, tile[1]), [&](Index column) {
        body(positionInMatrix(sizes, schedule.split, row, column));
      });
    });
  });
}

int64_t workPerElement(Operation *seed) {
  if (!isReduction(seed))
    return 1;
  auto generic = cast<linalg::GenericOp>(seed);
  return std::max<int64_t>(staticExtent(generic, reductionLoops(generic)).value_or(kAssumedSize),
                           1);
}

} // namespace

void emitMap(Emitter &emitter) {
  ElementGenerator &generator = emitter.generator();
  Placement placement = emitter.placeOps();

  // The loops see the unrolled dimensions as of size 1.
  Position looped(placement.outerSizes());
  Position unrolled(looped.size(), emitter.space().constant(1));
  if (auto dimensions = emitter.seed()->getAttrOfType<DenseI64ArrayAttr>(kUnrolledAttr))
    for (int64_t dimension : dimensions.asArrayRef())
      std::swap(looped[dimension], unrolled[dimension]);
  int64_t copies = *product(emitter.space(), unrolled).constant();

  auto storeElements = [&](ArrayRef<Index> first) {
    for (int64_t copy = 0; copy < copies; ++copy) {
      Position outer = delinearize(emitter.space().constant(copy), unrolled);
      for (auto [index, start] : llvm::zip_equal(outer, first))
        index = index + start;

      // The ops after the seed then find its element, even by a position in another form.
      if (copies == 1)
        for (Value seed : emitter.seed()->getResults())
          if (!seed.use_empty())
            generator.bind(seed,
                           generator.element(seed, emitter.positionAt(placement, seed, outer)));
      emitter.storeResults(placement, outer);
    }
  };
  if (std::optional<TransposingMap> transposing = TransposingMap::match(emitter, placement))
    return transposing->emit(storeElements);

  auto findAccesses = [&](AccessFinder &finder, ArrayRef<Index> outer) {
    emitter.findAccesses(finder, placement, outer);
  };
  MapSchedule schedule =
      chooseSchedule(emitter, looped, copies * workPerElement(emitter.seed()), findAccesses);
  forEachElement(emitter, looped, schedule, storeElements);
}

void emitUpdate(Emitter &emitter) {
  ElementGenerator &generator = emitter.generator();
  auto insert = cast<tensor::InsertSliceOp>(emitter.seed());
  auto destination = [&](ArrayRef<Index> position) {
    return generator.offsetOf(insert.getDest(), slicePosition(emitter.space(), insert, position));
  };

  Position sizes = tensorSizes(emitter.space(), insert.getSource());
  MapSchedule schedule =
      chooseSchedule(emitter, sizes, 1, [&](AccessFinder &finder, ArrayRef<Index> position) {
        finder.read(insert.getSource(), position);
        finder.add({emitter.resultBuffer(0), destination(position)});
      });

  forEachElement(emitter, sizes, schedule, [&](ArrayRef<Index> position) {
    Value element = generator.element(insert.getSource(), position);
    emitter.builder().store(emitter.resultBuffer(0), destination(position), element);
  });
}

} // namespace tegula::cpu
