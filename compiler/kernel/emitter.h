// What every emitter works with: the kernel to translate, and the function that replaces it.
//
// An emitter follows a schedule (schedule/schedule.h), which cuts the work into tiles. It writes
// the loops of one tile, and takes its values from the element generator. Tiles run in any order
// and on any thread, so each element of a result must be computed within one tile.
#pragma once

#include "compiler/ir/analysis/placement.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/kernel/accesses.h"
#include "compiler/kernel/element_generator.h"
#include "compiler/kernel/vector_builder.h"
#include "compiler/schedule/cpu/loops.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula {

class Emitter {
public:
  /// Starts a function in the kernel form, outside any module, for the dispatched-form `kernel`.
  Emitter(mlir::func::FuncOp kernel, const Machine &machine);

  const Machine &machine() const { return machine_; }
  IndexSpace &space() { return space_; }
  VectorBuilder &builder() { return builder_; }
  ElementGenerator &generator() { return generator_; }

  mlir::func::FuncOp kernel() const { return kernel_; }
  /// The op that gives the kernel its kind and its loops.
  mlir::Operation *seed() const { return seed_; }
  /// The tensors that the kernel computes and returns, and where each goes. The buffers in which
  /// parts of attention meet (`keyParts`) come after those.
  mlir::ValueRange results() const;
  Buffer resultBuffer(unsigned result) const { return resultBuffers_[result]; }

  /// The lanes that fill a register with the kernel's widest type, or 1 if it cannot use vectors.
  int64_t nativeWidth() const;
  /// What a schedule needs to know of vectors of `native` lanes along `length` elements.
  cpu::Run runOf(int64_t native, Index length) const;
  /// The placement of the ops that follow the seed.
  Placement placeOps(llvm::ArrayRef<unsigned> innerLoops = {});

  /// Memory of the worker's own, whose content is undefined when a tile starts. On a GPU all tiles
  /// share it. Ask for it before `forEachTile`. `count` may depend on the kernel's arguments only.
  Buffer scratch(mlir::Type element, Index count);

  /// Notes that the kernel is written by `schedule`, for `inspect` and the profile.
  template <typename Schedule>
  Schedule follow(Schedule schedule) {
    setKernelSchedule(*function_, printSchedule(schedule));
    return schedule;
  }

  /// Declares a grid of tiles, and emits `body` for the position of one. Called once.
  void forEachTile(llvm::ArrayRef<Index> grid, llvm::function_ref<void(Position)> body);

  /// The same for a CPU's kernel that can do neighbouring tiles together. `body` gets the first
  /// that is left and the number of those, and says how many it has done. They are best handed out
  /// in multiples of `grain`.
  void forEachTileRange(llvm::ArrayRef<Index> grid, int64_t grain,
                        llvm::function_ref<Index(Position, Index left)> body);

  /// Where, in the placed tensor `value`, the element of one iteration is.
  Position positionAt(const Placement &placement, mlir::Value value, llvm::ArrayRef<Index> outer,
                      llvm::ArrayRef<Index> inner = {});
  /// Computes and stores the element of result number `result` at `position`.
  void storeResult(unsigned result, llvm::ArrayRef<Index> position);
  /// The same for every result's element in one iteration, in a kernel without rows.
  void storeResults(const Placement &placement, llvm::ArrayRef<Index> outer);
  /// The same, but computes the seed's element first, so that the ops after it find that even by a
  /// position in another form.
  void storeElements(const Placement &placement, llvm::ArrayRef<Index> outer);
  /// In an update: where the source's element at `position` goes, and its store.
  Index updatedOffset(llvm::ArrayRef<Index> position);
  void storeUpdate(llvm::ArrayRef<Index> position);

  /// The loads of `storeResults`, in terms of the placement's placeholders.
  llvm::SmallVector<Access> findLoads(const Placement &placement);
  /// Adds the loads and stores of `storeResults` to `finder`.
  void findAccesses(AccessFinder &finder, const Placement &placement, llvm::ArrayRef<Index> outer);

  /// Ends the function and hands it over.
  mlir::OwningOpRef<mlir::func::FuncOp> finish();
  /// In terms of the scalar arguments of `kernel()`.
  Index tiles() const { return tiles_; }
  Index scratchBytes() const { return scratchBytes_; }

private:
  void createFunction();
  Position tileAt(Index number, llvm::ArrayRef<Index> grid);
  std::pair<Index, Index> declareTiles(llvm::ArrayRef<Index> grid);

  mlir::func::FuncOp kernel_;
  const Machine &machine_;
  mlir::Operation *seed_ = nullptr;
  IndexSpace space_;
  mlir::IRMapping scalars_;
  VectorBuilder builder_;
  ElementGenerator generator_;
  mlir::OwningOpRef<mlir::func::FuncOp> function_;
  llvm::SmallVector<Buffer> resultBuffers_;
  Index tiles_;
  Index scratchBytes_;
};

mlir::MemRefType flatMemref(mlir::Type element);

/// The part number `block` of a dimension of `size` that is cut into blocks of `blockSize`.
VectorBuilder::Span blockOf(Index size, int64_t blockSize, Index block);

} // namespace tegula
