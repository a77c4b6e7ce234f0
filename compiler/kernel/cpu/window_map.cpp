// Depthwise convolutions and poolings. Vectors run along the features, and several pixels of a row
// are reduced together. Each load of a pixel then serves all the windows that overlap there, and
// each load of a weight all of those pixels.
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/kernel/cpu/emitters.h"

using namespace mlir;

namespace tegula::cpu {
namespace {

/// The last dimension of the result, before `features`, along which a window slides.
std::optional<size_t> pixelDimension(linalg::GenericOp generic, size_t features) {
  AffineMap ofResult = generic.getIndexingMapsArray().back();
  auto isWindow = [&](AffineExpr index, unsigned place) {
    return index.isFunctionOfDim(place) &&
           llvm::any_of(reductionLoops(generic), [&](unsigned loop) {
             return index.isFunctionOfDim(loop) && staticExtent(generic, loop) > 1;
           });
  };
  for (size_t dimension = features; dimension-- > 0;)
    if (auto place = dyn_cast<AffineDimExpr>(ofResult.getResult(dimension)))
      for (AffineMap map : generic.getIndexingMapsArray())
        for (AffineExpr index : map.getResults())
          if (isWindow(index, place.getPosition()))
            return dimension;
  return std::nullopt;
}

} // namespace

bool emitWindowMap(Emitter &emitter, const Placement &placement) {
  auto generic = dyn_cast<linalg::GenericOp>(emitter.seed());
  if (!generic || !onlyCombiner(generic) || generic->use_empty())
    return false;
  Position sizes(placement.outerSizes());
  size_t features = innermostDimension(sizes);
  std::optional<size_t> along = pixelDimension(generic, features);
  if (!along)
    return false;

  Index columns = std::exchange(sizes[features], emitter.space().constant(1));
  Index length = sizes[*along];
  LoopFacts facts = loopFacts(emitter, product(emitter.space(), sizes), columns,
                              staticExtent(generic, reductionLoops(generic)));
  std::optional<WindowSchedule> schedule =
      scheduleWindows(emitter.machine(), facts, length.constant());
  if (!schedule)
    return false;

  VectorBuilder &builder = emitter.builder();
  int64_t pixels = schedule->pixels;
  auto doPixels = [&](const Position &first, int64_t count) {
    SmallVector<Position> positions(count, first);
    for (auto [pixel, position] : llvm::enumerate(positions))
      position[*along] = position[*along] + static_cast<int64_t>(pixel);
    Values totals = emitter.generator().reduceTogether(generic.getResult(0), positions);
    for (auto [position, total] : llvm::zip_equal(positions, totals)) {
      VectorBuilder::Scope scope(builder);
      emitter.generator().bind(generic.getResult(0), total);
      emitter.storeResults(placement, position);
    }
  };

  sizes[*along] = ceilDiv(length, pixels);
  auto doRow = [&](Index row, VectorBuilder::Span span) {
    Position first = delinearize(row, sizes);
    Index start = first[*along] * pixels;
    auto doFeatures = [&](Index pixel, int64_t count) {
      first[*along] = pixel;
      builder.vectorLoop(span, [&](Index feature) {
        first[features] = feature;
        doPixels(first, count);
      });
      return Values();
    };
    auto whole = [&] { return doFeatures(start, pixels); };
    auto oneByOne = [&] {
      builder.loop(length - start,
                   [&](Index pixel) { doFeatures(bounded(start + pixel, length), 1); });
      return Values();
    };
    if (mod(length, pixels).is(0))
      whole();
    else
      builder.branch(builder.isLess(length, start + pixels), oneByOne, whole);
  };
  forEachRow(emitter, *schedule, product(emitter.space(), sizes), columns, doRow);
  emitter.follow(*schedule);
  return true;
}

} // namespace tegula::cpu
