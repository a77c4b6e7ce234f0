// The block of a product that is being multiplied. The loop nest moves it along, and the sources
// and the multiplier work on it. Their rows, columns and depths count from its start.
#pragma once

#include "compiler/kernel/cpu/product/plan.h"

namespace tegula::cpu {

using Values = VectorBuilder::Values;
using Span = VectorBuilder::Span;

/// A matrix in scratch, with the rows of the block.
struct ScratchMatrix {
  Buffer buffer;
  Index rowStride;
};

/// Some vectors of columns, side by side.
struct Strip {
  Index first;
  int64_t vectors = 0;
  /// For the last vector. Null if it is full.
  mlir::Value mask;

  mlir::Value maskOf(int64_t vector) const { return vector + 1 == vectors ? mask : nullptr; }
};

struct Depth {
  Index run;
  Index step;
};

struct ProductBlock {
  explicit ProductBlock(const ProductPlan &plan)
      : plan(plan), product(plan.product), schedule(plan.schedule), emitter(plan.emitter),
        builder(emitter.builder()), space(emitter.space()) {}

  /// The generic's loops for one multiplication.
  Position loopsAt(Index row, Index column, Depth depth) const {
    return plan.loopsAt(batch, rows.begin + row, columns.begin + column, runs.begin + depth.run,
                        steps.begin + depth.step);
  }
  /// The columns of one vector of a strip.
  Index lanesOf(int64_t vector) const { return builder.lane() + vector * builder.width(); }
  /// Which of the block's steps this is, in a packed matrix.
  Index placeOf(Depth depth) const {
    return depth.run * schedule.blockSteps + exposeLanes(depth.step);
  }
  Index zero() const { return space.constant(0); }

  const ProductPlan &plan;
  const Product &product;
  const ProductSchedule &schedule;
  Emitter &emitter;
  VectorBuilder &builder;
  IndexSpace &space;

  /// Those of the earlier blocks of depth, to which a multiplier adds. In the first they are unset.
  ScratchMatrix sums;
  /// The ops that follow the generic, or null.
  const Placement *epilogue = nullptr;
  Index batch;
  Span rows;
  Span columns;
  Span runs;
  Span steps;
  /// The step that a given left matrix starts with.
  Index firstGiven;
  /// The blocks of runs and of steps, and the number of this one among them all.
  Position depthGrid;
  Index depthBlock;
};

} // namespace tegula::cpu
