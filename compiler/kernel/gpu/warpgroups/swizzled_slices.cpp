#include "compiler/kernel/gpu/warpgroups/swizzled_slices.h"

#include "compiler/ir/dialect/warpgroup_ops.h"
#include "compiler/kernel/gpu/slices.h"
#include "compiler/schedule/gpu/warpgroups.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>

#include <numeric>

using namespace mlir;

namespace tegula::gpu {
namespace {

constexpr int64_t kChunksInRun = kRunFactors / kChunkFactors;

} // namespace

SwizzledSlices::SwizzledSlices(Workgroup &workgroup, MatrixView view, Shape shape,
                               int64_t offsetBytes)
    : builder_(workgroup.builder()), view_(std::move(view)),
      strips_((isAlongLines() ? shape.lines : shape.depth) / kRunFactors),
      runs_(isAlongLines() ? shape.depth : shape.lines),
      boxRuns_(std::gcd(runs_, view_.mostRuns())),
      slices_(workgroup.pooled(element(), offsetBytes, shape.stages * shape.lines * shape.depth)),
      map_(view_.declare(builder_, boxRuns_)) {
  Operation *pool = slices_.memref.getDefiningOp<memref::ViewOp>().getSource().getDefiningOp();
  pool->setAttr(kSwizzledAttr, builder_.getUnitAttr());
}

int64_t SwizzledSlices::sliceBytes() const {
  return strips_ * runs_ * kRunFactors * kFactorBytes;
}

SwizzledSlices::Origin SwizzledSlices::moved(Origin origin, Index run, Index along) const {
  return {origin.batch, origin.line + (isAlongLines() ? along : run),
          origin.step + (isAlongLines() ? run : along)};
}

Index SwizzledSlices::offsetOf(Index stage, Index run, Index along) const {
  Index strip = stage * strips_ + floorDiv(along, kRunFactors);
  return (strip * runs_ + run) * kRunFactors + mod(along, kRunFactors);
}

void SwizzledSlices::copy(Ring &ring, Index turn, Origin origin) {
  IndexSpace &space = builder_.space();
  for (int64_t strip = 0; strip < strips_; ++strip) {
    for (int64_t first = 0; first < runs_; first += boxRuns_) {
      Index run = space.constant(first);
      Index along = space.constant(strip * kRunFactors);
      Origin box = moved(origin, run, along);
      ring.copyBox(turn, map_, view_.coordinatesOf(box.batch, box.line, box.step), slices_,
                   offsetOf(ring.stageOf(turn), run, along));
    }
  }
}

void SwizzledSlices::store(Index stage, Origin origin, Index thread, int64_t threads) {
  // A thread asks for this many chunks before it waits for one. A guess.
  constexpr int64_t kChunksAtOnce = 2;
  IndexSpace &space = builder_.space();
  int64_t runsAtOnce = threads / kChunksInRun;

  Position rounds = {space.constant(strips_), space.constant(runs_ / runsAtOnce / kChunksAtOnce)};
  rolledLoop(builder_, product(space, rounds), [&](Index round) {
    Position part = delinearize(round, rounds);
    Index strip = part[0] * kRunFactors;
    Index chunk = mod(thread, kChunksInRun);
    SmallVector<std::pair<Index, Values>> loaded;
    for (int64_t number = 0; number < kChunksAtOnce; ++number) {
      Index run = (part[1] * kChunksAtOnce + number) * runsAtOnce + floorDiv(thread, kChunksInRun);
      Origin own = moved(origin, run, strip + chunk * kChunkFactors);
      loaded.emplace_back(run, view_.loadChunk(builder_, own.batch, own.line, own.step));
    }

    for (auto &[run, factors] : loaded) {
      Value plain = builder_.valueOf(chunk);
      Value swizzled =
          arith::XOrIOp::create(builder_, plain, builder_.valueOf(mod(run, kChunksInRun)));
      Index first = offsetOf(stage, run, strip) + builder_.indexOf(swizzled) * kChunkFactors;
      for (int64_t number = 0; number < kChunkFactors; ++number)
        builder_.store(slices_, first + number, factors[number]);
    }
  });
}

Values SwizzledSlices::descriptors(Index stage, Index firstLine, int64_t depth) {
  IndexSpace &space = builder_.space();
  auto offsetAt = [&](int64_t number) {
    Index step = space.constant(number);
    return isAlongLines() ? offsetOf(stage, step, firstLine) : offsetOf(stage, firstLine, step);
  };
  int64_t stripBytes = isAlongLines() ? runs_ * kRunFactors * kFactorBytes : 0;
  Value first = tg::MatrixDescriptorOp::create(builder_, slices_.memref,
                                               builder_.valueOf(offsetAt(0)), stripBytes);

  Values all;
  for (int64_t step = 0; step < depth; step += kWarpgroupDepth) {
    int64_t chunks = *(offsetAt(step) - offsetAt(0)).constant() / kChunkFactors;
    Value distance = arith::ConstantOp::create(builder_, builder_.getI64IntegerAttr(chunks));
    all.push_back(arith::AddIOp::create(builder_, first, distance));
  }
  return all;
}

Value fillersOf(VectorBuilder &builder, int64_t threads) {
  Value one = arith::ConstantIndexOp::create(builder, 1);
  Value all = arith::ConstantIndexOp::create(builder, threads);
  return arith::SelectOp::create(builder, tg::HasTensorMapsOp::create(builder), one, all);
}

} // namespace tegula::gpu
