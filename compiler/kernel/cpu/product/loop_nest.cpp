#include "compiler/kernel/cpu/product/loop_nest.h"

#include "compiler/kernel/sum_loop.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::cpu {

LoopNest::LoopNest(const ProductPlan &plan, ScratchMatrix left, Index mostColumns)
    : block_(plan), builder_(block_.builder), schedule_(plan.schedule),
      multiplier_(makeMultiplier(block_)) {
  int64_t width = schedule_.registers.columns();
  Index stride = plan.facts.wholeRows
                     ? ceilDiv(mostColumns ? mostColumns : plan.product.columns, width) * width
                     : block_.space.constant(schedule_.blockColumns);
  // A tile may overhang the block's last row.
  int64_t rows = schedule_.blockRows + schedule_.registers.rows;
  block_.sums = {plan.emitter.scratch(plan.sumType, stride * rows), stride};

  left_ = makeLeftSource(block_, *multiplier_, left);
  right_ = makeRightSource(block_, *multiplier_);
  if (schedule_.bankedBlocks > 0)
    banked_ = plan.emitter.scratch(plan.sumType, stride * schedule_.blockRows);
}

void LoopNest::multiply(Index batch, Span rows, Span columns, const Placement *epilogue,
                        Span steps) {
  const ProductPlan &plan = block_.plan;
  builder_.setWidth(schedule_.registers.lanes);
  plan.pickExpert(batch);
  block_.epilogue = epilogue;
  block_.batch = batch;
  block_.rows = rows;
  block_.columns = columns;

  // Even an empty depth takes one round, which zeroes the sums.
  Index length = steps.count ? ceilDiv(steps.count, plan.stepsAtOnce()) : plan.runLength;
  block_.firstGiven = steps.count ? steps.begin : block_.zero();
  block_.depthGrid = {max(ceilDiv(plan.runCount, schedule_.blockRuns), 1),
                      max(ceilDiv(length, schedule_.blockSteps), 1)};
  builder_.loop(product(block_.space, block_.depthGrid), [&](Index number) {
    Position place = delinearize(number, block_.depthGrid);
    block_.depthBlock = number;
    block_.runs = blockOf(plan.runCount, schedule_.blockRuns, place[0]);
    block_.steps = blockOf(length, schedule_.blockSteps, place[1]);
    block_.steps.begin = block_.steps.begin + floorDiv(block_.firstGiven, plan.stepsAtOnce());
    block_.steps.size = plan.runLength;

    left_->prepare();
    multiplier_->startBlock(*left_);
    forEachStrip([&](const Strip &strip) {
      right_->prepare(strip);
      multiplier_->multiply(strip, *left_, *right_);
    });
    if (schedule_.bankedBlocks > 0)
      bankIfDue();
  });
  if (schedule_.bankedBlocks > 0)
    addBanked();
}

void LoopNest::forEachStrip(function_ref<void(const Strip &)> body) {
  int64_t lanes = schedule_.registers.lanes;
  Index done = block_.zero();
  Index rest = block_.columns.count;
  auto coverWith = [&](int64_t width) {
    Index strips = floorDiv(rest, width);
    builder_.loop(strips, [&](Index strip) { body({done + strip * width, width / lanes, {}}); });
    done = done + strips * width;
    rest = mod(rest, width);
  };
  int64_t narrowest = std::min(schedule_.registers.columns(), schedule_.tileColumns);
  coverWith(schedule_.registers.columns());
  if (narrowest < schedule_.registers.columns())
    coverWith(narrowest);

  // What is left at the edge of the matrix gets narrower tiles, not padding.
  std::optional<int64_t> edge = mod(block_.columns.size, narrowest).constant();
  if (!edge) {
    builder_.loop(ceilDiv(rest, lanes), [&](Index vector) {
      body({done + vector * lanes, 1, builder_.firstLanes(rest - vector * lanes)});
    });
  } else if (*edge > 0) {
    Value mask =
        *edge % lanes ? builder_.firstLanes(block_.space.constant(*edge % lanes)) : nullptr;
    builder_.whenAny(rest, {}, [&] {
      body({done, llvm::divideCeilSigned(*edge, lanes), mask});
      return Values();
    });
  }
}

void LoopNest::forEachSum(function_ref<void(Index place)> body) {
  builder_.loop(block_.rows.count, [&](Index row) {
    builder_.loop(ceilDiv(block_.columns.count, builder_.width()), [&](Index vector) {
      body(row * block_.sums.rowStride + vector * builder_.width() + builder_.lane());
    });
  });
}

void LoopNest::bankIfDue() {
  Index done = block_.depthBlock + 1;
  builder_.loop(min(mod(done, schedule_.bankedBlocks), 1) * -1 + 1, [&](Index) {
    forEachSum([&](Index place) {
      Value partial = builder_.load(block_.sums.buffer, place);
      Value banked = builder_.whenAny(floorDiv(block_.depthBlock, schedule_.bankedBlocks),
                                      builder_.zero(partial.getType()),
                                      [&] { return Values{builder_.load(banked_, place)}; })[0];
      bank(builder_, block_.plan.sumType, banked, partial);
      builder_.store(banked_, place, banked);
      builder_.store(block_.sums.buffer, place, partial);
    });
  });
}

void LoopNest::addBanked() {
  Index blocks = product(block_.space, block_.depthGrid);
  builder_.whenAny(floorDiv(blocks, schedule_.bankedBlocks), {}, [&] {
    forEachSum([&](Index place) {
      Value banked = builder_.load(banked_, place);
      Value partial = builder_.load(block_.sums.buffer, place);
      builder_.store(block_.sums.buffer, place, arith::AddFOp::create(builder_, banked, partial));
    });
    return Values();
  });
}

Value LoopNest::element(Index row, Index column) {
  Index step = row - block_.rows.begin;
  Index place = step * block_.sums.rowStride + exposeLanes(column) - block_.columns.begin;
  Value sum = builder_.load(block_.sums.buffer, place);
  return block_.product.withInitial(block_.emitter.generator(),
                                    block_.product.positionAt(block_.batch, row, column), sum);
}

void LoopNest::finish(Index batch, Span rows, Span columns, const Placement &epilogue) {
  block_.epilogue = &epilogue;
  block_.batch = batch;
  block_.rows = rows;
  block_.columns = columns;
  finish();
}

void LoopNest::finish() {
  Emitter &emitter = block_.emitter;
  const Product &whole = block_.product;
  builder_.setWidth(schedule_.epilogueWidth);
  builder_.loop(block_.rows.count, [&](Index step) {
    Index row = block_.rows.begin + step;
    builder_.vectorLoop(block_.columns, [&](Index column) {
      emitter.generator().bind(whole.generic->getResult(0), element(row, column));
      emitter.storeResults(*block_.epilogue, whole.positionAt(block_.batch, row, column));
    });
  });
}

} // namespace tegula::cpu
