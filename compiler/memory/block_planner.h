// Finds memory for the tensors of one block of host code, in one walk from top to bottom.
//
// Tensors are values and buffers are places, so the art is to know when a place may be overwritten.
// The rule is ownership. A block *owns* the memory of the tensors that it makes and of those that
// control flow hands to it, and only *borrows* arguments, constants and the tensors of the blocks
// around it. The last user of an owned tensor may *take* its memory: a kernel to update it in
// place, a loop to carry it, an `if` for both of its branches. Anyone else gets a copy.
//
// A tensor of static size crosses the edge of a block in a *slot*, a buffer that both sides know.
// The results and the state of a function are slots too. At its end a block *delivers* its tensors
// to their slots. That is a copy only where the slot was still in use when the tensor was made.
// Otherwise the tensor is made in the slot in the first place. A tensor of dynamic size crosses as
// an allocation, which control flow carries as a value together with its ownership.
#pragma once

#include "compiler/memory/extent.h"
#include "compiler/memory/liveness.h"
#include "compiler/memory/prepare.h"

#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/IRMapping.h>

#include <deque>
#include <set>

namespace tegula {

/// Memory that holds one tensor after another.
struct Storage {
  mlir::Value buffer;
  Extent extent;
  /// Whether its owner has to release it.
  bool isAllocation = false;
  /// The op that reserves the memory, for as long as a slot could stand in for it.
  mlir::Operation *reservation = nullptr;
  /// Steps of the walk: when it was reserved, and when it is read or written.
  int64_t reservedAt = 0;
  std::set<int64_t> usedAt;
};

/// What the planners of all blocks of a function share. Tensors are values of the old function;
/// buffers and sizes are values of the new one.
struct FunctionPlan {
  /// Defers the function's stores to globals before it looks at liveness.
  FunctionPlan(mlir::func::FuncOp function, const mlir::SymbolTable &symbols)
      : symbols(symbols), globals(deferGlobalStores(function)), liveness(function) {}

  const mlir::SymbolTable &symbols;
  StoredGlobals globals;
  TensorLiveness liveness;
  mlir::IRMapping scalars;
  std::deque<Storage> storages;
  llvm::DenseMap<mlir::Value, Storage *> storageOfRoot;
  llvm::DenseMap<mlir::StringAttr, Storage *> states;
  /// By the numbers of the results that start out as donated arguments.
  llvm::DenseMap<size_t, Storage *> donatedResults;
  int64_t steps = 0;
};

class BlockPlanner {
public:
  BlockPlanner(FunctionPlan &plan, mlir::Block &from, mlir::Block &to);

  /// For the entry block: plans the whole function.
  void planFunction();

private:
  /// A null slot stands for a scalar, an allocation or a tensor that nobody reads.
  using Slots = llvm::SmallVector<Storage *>;

  struct Delivery {
    mlir::Value tensor;
    Storage *slot;
  };

  // block_planner.cpp: ownership and straight-line code.
  Storage *storageOf(mlir::Value tensor) const;
  Extent extentOf(mlir::Value tensor);
  mlir::Value use(Storage *storage) const;
  Storage *wrap(mlir::Value buffer, Extent extent = {});
  Storage *reserve(const Extent &extent);
  void lend(mlir::Value tensor, Storage *storage);
  void own(mlir::Value tensor, Storage *storage);
  bool mayTake(mlir::Value tensor, mlir::Operation *user) const;
  Storage *take(mlir::Value tensor);
  void release(mlir::Value root);
  void copyBytes(Storage *source, Storage *destination);
  void copy(mlir::Value tensor, Storage *destination);
  Storage *duplicate(mlir::Value tensor);
  mlir::Value bufferToRead(mlir::Value tensor);
  Storage *storageToUpdate(mlir::Value old, mlir::OpResult result);
  Storage *stateOf(mlir::SymbolRefAttr global);

  void acceptDonation(mlir::Value argument, unsigned result);
  void planBody();
  void planOp(mlir::Operation *op);
  void planDispatch(mlir::Operation *op);
  void planHostCall(mlir::Operation *op);
  void planExchange(mlir::Operation *op);
  void planDim(mlir::Operation *op);
  void planExtract(mlir::Operation *op);
  void planGlobalLoad(mlir::Operation *op);

  // deliver.cpp: the ends of blocks.
  bool makeInSlot(const Delivery &delivery);
  void copyAllAtOnce(llvm::ArrayRef<Delivery> deliveries);
  void deliver(llvm::ArrayRef<Delivery> deliveries);
  void planReturn();

  // control_flow.cpp
  Storage *handOver(mlir::Value tensor, mlir::Operation *user);
  llvm::SmallVector<mlir::Value> enterLoop(mlir::Operation *loop, mlir::ValueRange initial,
                                           llvm::ArrayRef<bool> isRead, Slots &slots);
  void receive(mlir::ValueRange values, llvm::ArrayRef<bool> isRead, const Slots &slots,
               mlir::ValueRange carried);
  Slots chooseSlots(mlir::ValueRange results, llvm::ArrayRef<bool> isRead,
                    llvm::ArrayRef<BlockPlanner *> blocks);
  llvm::SmallVector<mlir::Value> leave(llvm::ArrayRef<bool> isRead, const Slots &slots);
  mlir::ValueRange yielded() const;
  void planIf(mlir::scf::IfOp op);
  void planFor(mlir::scf::ForOp op);
  void planWhile(mlir::scf::WhileOp op);

  FunctionPlan &plan_;
  mlir::Block &from_;
  mlir::OpBuilder builder_;
  llvm::DenseSet<mlir::Value> ownedRoots_;
  /// The step and the location of the op being planned.
  int64_t now_;
  mlir::Location location_;
};

} // namespace tegula
