// The end of a block, where each tensor that lives on has to be in its slot.
#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/memory/block_planner.h"

using namespace mlir;

namespace tegula {

/// Lets the slot stand in for the memory that was reserved for the tensor, if it is free that long.
bool BlockPlanner::makeInSlot(const Delivery &delivery) {
  Storage *source = storageOf(delivery.tensor);
  Storage *slot = delivery.slot;
  if (!mayTake(delivery.tensor, from_.getTerminator()) || !source->reservation ||
      source->reservation->getBlock() != builder_.getBlock())
    return false;

  auto nextUse = slot->usedAt.lower_bound(source->reservedAt);
  if (nextUse != slot->usedAt.end() && *nextUse <= now_)
    return false;

  // The check that a reshape keeps the number of elements may come after the tensor is written.
  if (!areProvablyEqual(source->extent, slot->extent))
    return false;

  if (auto result = slot->buffer.getDefiningOp<tg::ResultOp>(); result && slot->usedAt.empty()) {
    result->moveBefore(source->reservation);
    OpBuilder before(result);
    for (OpOperand &size : result.getSizesMutable())
      size.set(recomputeSize(before, size.get()));
  }

  take(delivery.tensor);
  source->buffer.replaceAllUsesWith(slot->buffer);
  source->reservation->erase();
  source->reservation = nullptr;
  source->buffer = use(slot);
  return true;
}

/// Copies as if every tensor were read before any slot is written, as a swap needs.
void BlockPlanner::copyAllAtOnce(ArrayRef<Delivery> deliveries) {
  DenseMap<Storage *, size_t> writerOf;
  DenseMap<Storage *, int> readers;
  for (auto [index, delivery] : llvm::enumerate(deliveries)) {
    writerOf[delivery.slot] = index;
    ++readers[storageOf(delivery.tensor)];
  }

  // A copy can free the slot that it reads, and that copy the next. `saved` has the old content of
  // the slot that the chain starts at, where the chain is a cycle.
  SmallVector<bool> isDone(deliveries.size());
  auto copyChain = [&](size_t start, Storage *saved) {
    for (size_t index = start;;) {
      auto [tensor, slot] = deliveries[index];
      Storage *source = storageOf(tensor);
      isDone[index] = true;
      if (saved && source == deliveries[start].slot) {
        copyBytes(saved, slot);
        return;
      }
      copy(tensor, slot);
      if (--readers[source] > 0 || !writerOf.contains(source))
        return;
      index = writerOf[source];
    }
  };

  for (auto [index, delivery] : llvm::enumerate(deliveries))
    if (!isDone[index] && readers[delivery.slot] == 0)
      copyChain(index, nullptr);

  for (auto [index, delivery] : llvm::enumerate(deliveries)) {
    if (isDone[index])
      continue;
    Storage *saved = reserve(delivery.slot->extent);
    copyBytes(delivery.slot, saved);
    copyChain(index, saved);
  }
}

void BlockPlanner::deliver(ArrayRef<Delivery> deliveries) {
  // A slot that still has something to give must not take in another tensor early.
  for (const Delivery &delivery : deliveries)
    use(storageOf(delivery.tensor));

  SmallVector<Delivery> copies;
  for (const Delivery &delivery : deliveries)
    if (storageOf(delivery.tensor) != delivery.slot && !makeInSlot(delivery))
      copies.push_back(delivery);
  copyAllAtOnce(copies);

  for (Value root : plan_.liveness.lastUsedBy(from_.getTerminator()))
    release(root);
}

void BlockPlanner::planReturn() {
  OperandRange tensors = from_.getTerminator()->getOperands();
  size_t resultCount = tensors.size() - plan_.globals.returned.size();

  // State goes first: a tensor that is both is better off updated where it stays.
  SmallVector<Delivery> deliveries;
  for (auto [global, tensor] : llvm::zip(plan_.globals.returned, tensors.drop_front(resultCount)))
    deliveries.push_back({tensor, plan_.states.lookup(global)});

  SmallVector<Value> buffers;
  for (auto [index, tensor] : llvm::enumerate(tensors.take_front(resultCount))) {
    if (Storage *slot = plan_.donatedResults.lookup(index)) {
      buffers.push_back(slot->buffer);
      deliveries.push_back({tensor, slot});
      continue;
    }
    Extent extent = extentOf(tensor);
    buffers.push_back(tg::ResultOp::create(builder_, location_, builder_.getType<tg::BufferType>(),
                                           index, extent.sizes));
    deliveries.push_back({tensor, wrap(buffers.back(), std::move(extent))});
  }

  deliver(deliveries);
  func::ReturnOp::create(builder_, location_, buffers);
}

} // namespace tegula
