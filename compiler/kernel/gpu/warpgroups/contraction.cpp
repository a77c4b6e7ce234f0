#include "compiler/kernel/gpu/warpgroups/contraction.h"

#include "compiler/ir/dialect/warpgroup_ops.h"
#include "compiler/kernel/gpu/tile_product.h"
#include "compiler/kernel/gpu/warpgroups/epilogue.h"
#include "compiler/kernel/gpu/warpgroups/swizzled_slices.h"
#include "compiler/kernel/sum_loop.h"
#include "compiler/schedule/gpu/warpgroups.h"

#include <mlir/Dialect/SCF/IR/SCF.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

constexpr int64_t kSliceDepth = kRunFactors;

class WarpgroupContraction {
public:
  WarpgroupContraction(Emitter &emitter, const Product &product, const Placement &epilogue,
                       const WarpgroupSchedule &schedule, MatrixView left, MatrixView right)
      : emitter_(emitter), builder_(emitter.builder()), space_(emitter.space()), product_(product),
        schedule_(schedule), workgroup_(emitter, (schedule.consumers() + 1) * kWarpgroupThreads),
        left_(workgroup_, std::move(left), {schedule.rows, kSliceDepth, schedule.stages}, 0),
        right_(workgroup_, std::move(right), {schedule.columns, kSliceDepth, schedule.stages},
               schedule.stages * left_.sliceBytes()),
        epilogue_(workgroup_, product, epilogue, schedule, schedule.stages * schedule.stageBytes()),
        ring_(workgroup_, schedule.stages,
              schedule.stages * schedule.stageBytes() + schedule.dealtBytes()),
        slices_(ceilDiv(tegula::product(space_, product.depthSizes), kSliceDepth)),
        blocksDown_(ceilDiv(product.rows, schedule.rows)),
        blocksAcross_(ceilDiv(product.columns, schedule.columns)),
        blocks_(product.batches * blocksDown_ * blocksAcross_) {}

  void run() {
    emitter_.forEachTile(blocks_, [&](Position tile) {
      firstBlock_ = tile[0];
      ring_.initialize(fillersOf(builder_, kWarpgroupThreads), schedule_.rows / kWarpRows);
      workgroup_.barrier();

      Index warpgroup = space_.counter(space_.constant(schedule_.consumers() + 1),
                                       tg::WarpgroupOp::create(builder_));
      Index consumers = space_.constant(schedule_.consumers());
      builder_.branch(
          builder_.isLess(warpgroup, consumers),
          [&] { return consume(bounded(warpgroup, consumers)); }, [&] { return produce(); });
    });
  }

private:
  struct Block {
    Index batch;
    Index firstRow;
    Index firstColumn;
    /// Of its first slice.
    Index firstTurn;
  };

  void setRegisters(int64_t count) {
    if (count != 0)
      tg::SetRegistersOp::create(builder_, count);
  }

  Block blockAt(Index number, Index firstTurn) {
    Position place = delinearize(number, {product_.batches, blocksDown_ * blocksAcross_});
    Index bandBlocks = blocksAcross_ * schedule_.band;
    Index top = floorDiv(place[1], bandBlocks) * schedule_.band;
    Index within = mod(place[1], bandBlocks);
    Index height = mod(blocksDown_, schedule_.band).is(0) ? space_.constant(schedule_.band)
                                                          : min(blocksDown_ - top, schedule_.band);

    // As plain counters, these are known to be within the matrix, and are simple to divide.
    auto counter = [&](Index index, Index limit) {
      return space_.counter(limit, builder_.valueOf(index));
    };
    return {counter(place[0], product_.batches),
            counter(top + mod(within, height), blocksDown_) * schedule_.rows,
            counter(floorDiv(within, height), blocksAcross_) * schedule_.columns, firstTurn};
  }

  void forEachBlock(function_ref<void(const Block &)> body) {
    auto buildBody = [&](OpBuilder &, Location, Value number, ValueRange turns) {
      VectorBuilder::Scope scope(builder_);
      Index firstTurn = space_.variable(turns.front(), /*isNonNegative=*/true);
      body(blockAt(space_.counter(blocks_, number), firstTurn));
      scf::YieldOp::create(builder_, builder_.valueOf(firstTurn + slices_));
    };
    Value first = builder_.valueOf(firstBlock_);
    Value end = builder_.valueOf(blocks_);
    Value step = tg::WorkgroupsOp::create(builder_);
    scf::ForOp::create(builder_, first, end, step, builder_.zero(step.getType()), buildBody);
  }

  using Origin = SwizzledSlices::Origin;

  void forEachEmptyStage(function_ref<void(Index turn, Origin left, Origin right)> fill) {
    forEachBlock([&](const Block &block) {
      builder_.loop(slices_, [&](Index slice) {
        ring_.awaitEmpty(block.firstTurn + slice);
        fill(block.firstTurn + slice, {block.batch, block.firstRow, slice * kSliceDepth},
             {block.batch, block.firstColumn, slice * kSliceDepth});
      });
    });
  }

  Values produce() {
    setRegisters(schedule_.producerRegisters);
    Index thread = mod(workgroup_.thread(), kWarpgroupThreads);
    auto copy = [&] {
      workgroup_.ifBelow(thread, space_.constant(1), [&](Index) {
        forEachEmptyStage([&](Index turn, Origin left, Origin right) {
          ring_.announceCopies(turn, schedule_.stageBytes());
          left_.copy(ring_, turn, left);
          right_.copy(ring_, turn, right);
        });
      });
      return Values();
    };
    auto store = [&] {
      forEachEmptyStage([&](Index turn, Origin left, Origin right) {
        left_.store(ring_.stageOf(turn), left, thread, kWarpgroupThreads);
        right_.store(ring_.stageOf(turn), right, thread, kWarpgroupThreads);
        ring_.announceStores(turn);
      });
      return Values();
    };
    return builder_.branch(tg::HasTensorMapsOp::create(builder_), copy, store);
  }

  Values consume(Index warpgroup) {
    setRegisters(schedule_.consumerRegisters);
    forEachBlock([&](const Block &block) {
      Values zeros(schedule_.columns * kWarpgroupRows / kWarpgroupThreads,
                   builder_.zero(builder_.getF32Type()));
      SmallVector<Type> types(zeros.size(), builder_.getF32Type());
      auto addSlices = [&](VectorBuilder::Span span, ValueRange sums) {
        return multiply(block.firstTurn + span.begin, span.count, warpgroup, sums);
      };
      SumLoop loop(builder_, types, kProductBlockTerms * kWarpgroupDepth / kSliceDepth);
      epilogue_.finish(block.batch, block.firstRow, block.firstColumn,
                       loop.runBlocks({space_.constant(0), slices_, slices_}, 1, zeros, addSlices));
    });
    return {};
  }

  /// A stage is released when the products of the next one have been started.
  Values multiply(Index firstTurn, Index turns, Index warpgroup, ValueRange before) {
    TypeRange types = before.getTypes();
    Index none = space_.constant(0);
    Values sums = builder_.loop(turns, before, [&](Index number, ValueRange running) -> Values {
      Index turn = firstTurn + number;
      Index stage = ring_.stageOf(turn);
      Values lefts = left_.descriptors(stage, warpgroup * kWarpgroupRows, kSliceDepth);
      Values rights = right_.descriptors(stage, none, kSliceDepth);
      ring_.awaitFull(turn);
      auto started =
          tg::WarpgroupMmaOp::create(builder_, types, left_.element(), lefts, rights, running,
                                     left_.isAlongLines(), right_.isAlongLines());
      auto awaited = tg::AwaitMmaOp::create(builder_, types, uint64_t{1}, started.getResults());
      ring_.release(turn - 1, builder_.isLess(none, number));
      return awaited.getResults();
    });

    sums = tg::AwaitMmaOp::create(builder_, types, uint64_t{0}, sums).getResults();
    ring_.release(firstTurn + turns - 1, builder_.isLess(none, turns));
    return sums;
  }

  Emitter &emitter_;
  VectorBuilder &builder_;
  IndexSpace &space_;
  const Product &product_;
  WarpgroupSchedule schedule_;
  Workgroup workgroup_;
  SwizzledSlices left_;
  SwizzledSlices right_;
  WarpgroupEpilogue epilogue_;
  Ring ring_;
  Index slices_;
  Index blocksDown_;
  Index blocksAcross_;
  Index blocks_;
  Index firstBlock_;
};

} // namespace

bool emitWarpgroupContraction(Emitter &emitter, const Product &product, const Placement &epilogue) {
  BlockFacts facts = blockFacts(product);
  if (!emitter.machine().hasWarpgroupProducts || facts.multiplier != Multiplier::Half)
    return false;
  std::optional<MatrixView> left = MatrixView::find(emitter, product, Side::Left, kSliceDepth);
  std::optional<MatrixView> right = MatrixView::find(emitter, product, Side::Right, kSliceDepth);
  if (!left || !right)
    return false;

  facts.neighbours = neighboursOfEpilogue(emitter, product, epilogue);
  WarpgroupSchedule schedule = emitter.follow(
      scheduleWarpgroups(emitter.machine(), facts, epilogueFacts(emitter, product, epilogue),
                         emitter.kernel().getName()));
  WarpgroupContraction(emitter, product, epilogue, schedule, *left, *right).run();
  return true;
}

} // namespace tegula::gpu
