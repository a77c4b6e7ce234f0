#include "compiler/kernel/gpu/warpgroups/ring.h"

#include "compiler/ir/dialect/warpgroup_ops.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

Value always(VectorBuilder &builder) {
  return arith::ConstantOp::create(builder, builder.getBoolAttr(true));
}

} // namespace

Ring::Ring(Workgroup &workgroup, int64_t stages, int64_t offsetBytes)
    : workgroup_(workgroup), builder_(workgroup.builder()), stages_(stages),
      gates_(workgroup.pooled(builder_.getI64Type(), offsetBytes, 2 * stages).memref) {}

void Ring::initialize(Value fillers, int64_t readingWarps) {
  IndexSpace &space = builder_.space();
  workgroup_.ifBelow(workgroup_.thread(), space.constant(stages_), [&](Index stage) {
    tg::InitGateOp::create(builder_, gates_, fullGate(stage), fillers);
    tg::InitGateOp::create(builder_, gates_, emptyGate(stage),
                           builder_.valueOf(space.constant(readingWarps)));
    tg::PublishStoresOp::create(builder_);
  });
}

void Ring::destroy() {
  workgroup_.ifBelow(workgroup_.thread(), builder_.space().constant(2 * stages_), [&](Index gate) {
    tg::EndGateOp::create(builder_, gates_, builder_.valueOf(gate));
  });
}

/// A new gate counts as having ended a phase of parity 1, so the first turns do not wait.
void Ring::awaitEmpty(Index turn) {
  tg::AwaitPhaseOp::create(builder_, gates_, emptyGate(turn), parityOf(turn + stages_));
}

void Ring::announceCopies(Index turn, int64_t bytes) {
  tg::ArriveOp::create(builder_, gates_, fullGate(turn), always(builder_), bytes);
}

void Ring::announceStores(Index turn) {
  tg::PublishStoresOp::create(builder_);
  tg::WarpBarrierOp::create(builder_);
  announceCopies(turn, 0);
}

void Ring::copyBox(Index turn, Value map, ArrayRef<Index> coordinates, Buffer to, Index offset) {
  Values values = llvm::map_to_vector(coordinates, [&](Index x) { return builder_.valueOf(x); });
  Value place = builder_.valueOf(offset);
  tg::CopyBoxOp::create(builder_, map, values, to.memref, place, gates_, fullGate(turn));
}

void Ring::awaitFull(Index turn) {
  tg::AwaitPhaseOp::create(builder_, gates_, fullGate(turn), parityOf(turn));
}

void Ring::release(Index turn, Value condition) {
  Value arrives =
      builder_.isLess(mod(workgroup_.thread(), kWarpThreads), builder_.space().constant(1));
  if (condition)
    arrives = arith::AndIOp::create(builder_, arrives, condition);
  tg::ArriveOp::create(builder_, gates_, emptyGate(turn), arrives, uint64_t{0});
}

} // namespace tegula::gpu
