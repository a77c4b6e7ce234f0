#include "compiler/kernel/gpu/workgroup.h"

#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/shapes.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

constexpr int64_t kRegisterBits = 32;

bool isSurelyBelow(Index index, Index limit) {
  return (limit - 1 - index).isNonNegative();
}

} // namespace

Workgroup::Workgroup(Emitter &emitter, int64_t threads)
    : emitter_(emitter), threads_(threads), first_(tg::ThreadOp::create(emitter.builder())),
      thread_(emitter.space().counter(emitter.space().constant(threads), first_->getResult(0))) {
  setWorkgroupSize(first_->getParentOfType<func::FuncOp>(), threads);
}

Workgroup::Renewal::Renewal(Workgroup &workgroup)
    : workgroup_(workgroup), before_(workgroup.thread_) {
  VectorBuilder &builder = workgroup.builder();
  auto number = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(builder, value, kRegisterBits);
  };
  Value own =
      arith::IndexCastOp::create(builder, builder.getI32Type(), workgroup.first_->getResult(0));
  own = workgroup.shuffle(arith::XOrIOp::create(builder, own, number(1)), 1);
  // This shows its range again.
  own = arith::AndIOp::create(builder, own, number(llvm::PowerOf2Ceil(workgroup.threads_) - 1));
  workgroup.thread_ =
      builder.space().counter(builder.space().constant(workgroup.threads_),
                              arith::IndexCastOp::create(builder, builder.getIndexType(), own));
}

Buffer Workgroup::shared(Type element, int64_t count) {
  OpBuilder top(first_);
  return {tg::SharedMemoryOp::create(top, first_->getLoc(), flatMemref(element), count), element};
}

Buffer Workgroup::exchange(Type element) {
  Buffer &buffer = exchanges_[element];
  if (!buffer.memref)
    buffer = shared(element, threads_);
  return buffer;
}

Buffer Workgroup::pooled(Type element, int64_t offsetBytes, int64_t count) {
  if (!pool_)
    pool_ = shared(builder().getI8Type(), 0).memref;
  auto pool = pool_.getDefiningOp<tg::SharedMemoryOp>();
  pool.setCount(
      std::max<uint64_t>(pool.getCount(), offsetBytes + count * elementSizeBytes(element)));

  ImplicitLocOpBuilder top(first_->getLoc(), first_);
  Value offset = arith::ConstantIndexOp::create(top, offsetBytes);
  Value size = arith::ConstantIndexOp::create(top, count);
  return {memref::ViewOp::create(top, flatMemref(element), pool_, offset, size), element};
}

void Workgroup::barrier() {
  tg::BarrierOp::create(builder());
}

/// The instruction moves a register, so other types go as one or two.
Value Workgroup::shuffle(Value value, int64_t distance) {
  VectorBuilder &code = builder();
  int64_t bits = value.getType().getIntOrFloatBitWidth();
  Type exact = code.getIntegerType(bits);
  auto resize = [&](Value integer, Type type) -> Value {
    if (integer.getType().getIntOrFloatBitWidth() > type.getIntOrFloatBitWidth())
      return arith::TruncIOp::create(code, type, integer);
    return integer.getType() == type ? integer : arith::ExtUIOp::create(code, type, integer);
  };
  auto move = [&](Value integer) {
    return resize(tg::ShuffleOp::create(code, resize(integer, code.getI32Type()), distance), exact);
  };

  Value integer = code.createOrFold<arith::BitcastOp>(exact, value);
  Value moved = move(integer);
  for (int64_t low = kRegisterBits; low < bits; low += kRegisterBits) {
    Value amount = arith::ConstantOp::create(code, code.getIntegerAttr(exact, low));
    Value part = move(arith::ShRUIOp::create(code, integer, amount));
    moved = arith::OrIOp::create(code, moved, arith::ShLIOp::create(code, part, amount));
  }
  return code.createOrFold<arith::BitcastOp>(value.getType(), moved);
}

Value Workgroup::isBelow(Index index, Index limit) {
  if (isSurelyBelow(index, limit))
    return arith::ConstantOp::create(builder(), builder().getBoolAttr(true));
  return builder().isLess(index, limit);
}

Values Workgroup::ifBelow(Index index, Index limit, ValueRange otherwise,
                          function_ref<Values(Index)> body) {
  if (isSurelyBelow(index, limit)) {
    VectorBuilder::Scope scope(builder());
    return body(index);
  }
  return builder().branch(
      isBelow(index, limit), [&] { return body(bounded(index, limit)); },
      [&] { return Values(otherwise); });
}

void Workgroup::ifBelow(Index index, Index limit, function_ref<void(Index)> body) {
  ifBelow(index, limit, {}, [&](Index inside) {
    body(inside);
    return Values();
  });
}

void Workgroup::forEach(Index count, function_ref<void(Index)> body) {
  builder().loop(ceilDiv(count, threads_),
                 [&](Index round) { ifBelow(round * threads_ + thread_, count, body); });
}

Value Workgroup::choose(ValueRange values, Index index) {
  Value chosen = values.back();
  for (int64_t number = std::ssize(values) - 2; number >= 0; --number) {
    Value isEarlier = isBelow(index, index.space().constant(number + 1));
    chosen = arith::SelectOp::create(builder(), isEarlier, values[number], chosen);
  }
  return chosen;
}

Values Workgroup::chooseRun(ValueRange values, int64_t length, Index index) {
  Values run;
  for (int64_t within = 0; within < length; ++within) {
    Values candidates;
    for (int64_t number = within; number < std::ssize(values); number += length)
      candidates.push_back(values[number]);
    run.push_back(choose(candidates, index));
  }
  return run;
}

Index clampBelow(Index index, Index limit) {
  return bounded(min(index, limit - 1), limit);
}

int64_t sharedBytesOf(const Machine &machine, Type element) {
  return std::max(elementSizeBytes(element), machine.leastSharedBytes);
}

} // namespace tegula::gpu
