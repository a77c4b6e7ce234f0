#include "compiler/kernel/accesses.h"

#include "compiler/ir/index/index_maps.h"

using namespace mlir;

namespace tegula {

void AccessFinder::read(Value tensor, ArrayRef<Index> position) {
  if (tensor == skipped_ ||
      !visited_.insert({tensor.getAsOpaquePointer(), Position(position)}).second)
    return;
  if (Buffer buffer = generator_.bufferOf(tensor); buffer.memref) {
    add({buffer, generator_.offsetOf(tensor, position)});
    return;
  }
  Operation *op = tensor.getDefiningOp();
  if (!hasIndexMaps(op))
    return;

  IndexSpace &space = generator_.builder().space();
  Position loops = loopsOfResult(cast<OpResult>(tensor), position);
  for (auto [loop, size] : llvm::zip_equal(loops, loopSizes(space, op)))
    if (!loop)
      loop = space.counter(size);

  op->walk([&](linalg::IndexOp index) { add({{}, loops[index.getDim()]}); });
  for (OpOperand *operand : mappedOperands(op))
    read(operand->get(), operandPosition(space, *operand, loops));
}

bool AccessFinder::areContiguous(Index lane, int64_t elements) const {
  return llvm::all_of(accesses_, [&](const Access &access) {
    Index stride = access.offset.strideAlong(lane);
    return stride && (stride.is(0) || stride.is(elements));
  });
}

bool AccessFinder::hasContiguousLoad(Index lane) const {
  return llvm::any_of(accesses_, [&](const Access &access) {
    Index stride = exposeLanes(access.offset).strideAlong(lane);
    return access.buffer.memref && stride && stride.is(1);
  });
}

bool AccessFinder::areLinear(Index variable) const {
  return llvm::all_of(
      accesses_, [&](const Access &access) { return bool(access.offset.strideAlong(variable)); });
}

Index anyVectorIn(Index size, int64_t lanes) {
  IndexSpace &space = size.space();
  return bounded(space.counter(ceilDiv(size, lanes)) * lanes + space.lane(lanes), size);
}

} // namespace tegula
