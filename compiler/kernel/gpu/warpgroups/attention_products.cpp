#include "compiler/kernel/gpu/warpgroups/attention_products.h"

#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/warpgroup_ops.h"
#include "compiler/kernel/gpu/warpgroups/swizzled_slices.h"
#include "compiler/schedule/gpu/warpgroups.h"

#include <array>

using namespace mlir;

namespace tegula::gpu {
namespace {

using Origin = SwizzledSlices::Origin;

struct Views {
  MatrixView queries;
  MatrixView keys;
  MatrixView values;
};

std::optional<Views> findViews(const SoftmaxKernel &kernel) {
  Emitter &emitter = kernel.emitter();
  auto queries = MatrixView::find(emitter, kernel.scoring(), Side::Left, kWarpgroupDepth);
  auto keys = MatrixView::find(emitter, kernel.scoring(), Side::Right, kWarpgroupDepth);
  auto values = MatrixView::find(emitter, kernel.mixing(), Side::Right, kMostWarpgroupKeys);
  if (!queries || !keys || !values)
    return std::nullopt;
  return Views{*queries, *keys, *values};
}

class WarpgroupProducts final : public FragmentProducts {
public:
  WarpgroupProducts(const AttentionTile &tile, const Views &views)
      : tile_(tile), schedule_(tile.schedule), workgroup_(tile.workgroup),
        builder_(workgroup_.builder()), space_(builder_.space()), zero_(space_.constant(0)),
        queries_(place(views.queries, {schedule_.queries, inRuns(tile.kernel.depth()), 1})),
        keys_(place(views.keys, {schedule_.keys, inRuns(tile.kernel.depth()), schedule_.stages})),
        values_(
            place(views.values, {inRuns(tile.kernel.columns()), schedule_.keys, schedule_.stages})),
        queryRing_(placeRing(1)), keyRing_(placeRing(schedule_.stages)),
        valueRing_(placeRing(schedule_.stages)) {}

  void begin(BlockRange blocks) override {
    blocks_ = blocks;
    warpgroup_ = space_.counter(space_.constant(schedule_.threads / kWarpgroupThreads),
                                tg::WarpgroupOp::create(builder_));
    // The copy engine is about to write where threads have.
    tg::PublishStoresOp::create(builder_);
    workgroup_.barrier();
    for (Ring *ring : rings())
      ring->initialize(fillersOf(builder_, schedule_.threads), schedule_.queries / kWarpRows);
    workgroup_.barrier();

    fill(queries_, queryRing_, zero_, {tile_.batch, tile_.firstQuery, zero_});
    for (int64_t turn = 0; turn < schedule_.stages - 1; ++turn) {
      bringKeys(space_.constant(turn));
      bringValues(space_.constant(turn));
    }
    queryRing_.awaitFull(zero_);
  }

  Values score(Index turn) override {
    bringKeys(turn + (schedule_.stages - 1));
    int64_t depth = tile_.kernel.depth();
    Values lefts = queries_.descriptors(zero_, warpgroup_ * kWarpgroupRows, depth);
    return multiply(lefts, keys_, keyRing_, turn, depth, {}, schedule_.keys);
  }

  /// A fragment of sums lies in the registers just as half of a left factor does.
  Values mix(Index turn, ValueRange weights, ValueRange mixtures) override {
    Values lefts;
    for (size_t first = 0; first < weights.size(); first += 2)
      lefts.push_back(
          tg::RoundPairOp::create(builder_, values_.element(), weights[first], weights[first + 1]));
    bringValues(turn + (schedule_.stages - 1));
    return multiply(lefts, values_, valueRing_, turn, schedule_.keys, mixtures,
                    paddedColumns(tile_.kernel));
  }

  void end() override {
    workgroup_.barrier();
    for (Ring *ring : rings())
      ring->destroy();
  }

private:
  std::array<Ring *, 3> rings() { return {&queryRing_, &keyRing_, &valueRing_}; }

  SwizzledSlices place(const MatrixView &view, SwizzledSlices::Shape shape) {
    SwizzledSlices slices(workgroup_, view, shape, usedBytes_);
    usedBytes_ += shape.stages * slices.sliceBytes();
    return slices;
  }

  Ring placeRing(int64_t stages) {
    return {workgroup_, stages, std::exchange(usedBytes_, usedBytes_ + Ring::sizeBytes(stages))};
  }

  void fill(SwizzledSlices &slices, Ring &ring, Index turn, Origin origin) {
    auto copy = [&] {
      workgroup_.ifBelow(workgroup_.thread(), space_.constant(1), [&](Index) {
        ring.awaitEmpty(turn);
        ring.announceCopies(turn, slices.sliceBytes());
        slices.copy(ring, turn, origin);
      });
      return Values();
    };
    auto store = [&] {
      Workgroup::Renewal renewal(workgroup_);
      ring.awaitEmpty(turn);
      slices.store(ring.stageOf(turn), origin, workgroup_.thread(), schedule_.threads);
      ring.announceStores(turn);
      return Values();
    };
    builder_.branch(tg::HasTensorMapsOp::create(builder_), copy, store);
  }

  void bringKeys(Index turn) {
    workgroup_.ifBelow(turn, blocks_.count, [&](Index) {
      fill(keys_, keyRing_, turn, {tile_.batch, tile_.firstKeyOf(blocks_, turn), zero_});
    });
  }

  void bringValues(Index turn) {
    workgroup_.ifBelow(turn, blocks_.count, [&](Index) {
      fill(values_, valueRing_, turn, {tile_.batch, zero_, tile_.firstKeyOf(blocks_, turn)});
    });
  }

  /// With no `sums`, they start at zero, and the left factors are the queries.
  Values multiply(ValueRange lefts, SwizzledSlices &right, Ring &ring, Index turn, int64_t depth,
                  ValueRange sums, int64_t columns) {
    SmallVector<Type> types(columns * kWarpgroupRows / kWarpgroupThreads, builder_.getF32Type());
    Values rights = right.descriptors(ring.stageOf(turn), zero_, depth);
    ring.awaitFull(turn);
    tg::WarpBarrierOp::create(builder_);
    auto started =
        tg::WarpgroupMmaOp::create(builder_, types, right.element(), lefts, rights, sums,
                                   sums.empty() && queries_.isAlongLines(), right.isAlongLines());
    auto awaited = tg::AwaitMmaOp::create(builder_, types, uint64_t{0}, started.getResults());
    ring.release(turn);
    return awaited.getResults();
  }

  const AttentionTile &tile_;
  const SoftmaxSchedule &schedule_;
  Workgroup &workgroup_;
  VectorBuilder &builder_;
  IndexSpace &space_;
  Index zero_;
  int64_t usedBytes_ = 0;
  SwizzledSlices queries_;
  SwizzledSlices keys_;
  SwizzledSlices values_;
  Ring queryRing_;
  Ring keyRing_;
  Ring valueRing_;

  // From `begin` on.
  BlockRange blocks_;
  Index warpgroup_;
};

} // namespace

bool canMapAttention(const SoftmaxKernel &kernel) {
  return findViews(kernel).has_value();
}

std::unique_ptr<FragmentProducts> makeWarpgroupProducts(const AttentionTile &tile) {
  std::optional<Views> views = findViews(tile.kernel);
  if (!views)
    llvm::reportFatalInternalError(
        "attention was scheduled for a copy engine that cannot reach it");
  return std::make_unique<WarpgroupProducts>(tile, *views);
}

} // namespace tegula::gpu
