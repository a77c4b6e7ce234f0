// The threads that compute one tile on a GPU.
//
// A GPU kernel is written for one thread, with a builder of width 1, so the element generator and
// the math library serve as they are. What a CPU does with the lanes of a vector, neighbouring
// threads do here: they should touch neighbouring addresses, which the hardware joins into one
// access. They talk through shared memory, and wait for each other at barriers. Every thread must
// reach every barrier, so one that has no element of its own repeats another's, and stores nothing.
#pragma once

#include "compiler/kernel/emitter.h"
#include "compiler/schedule/gpu/threads.h"

namespace tegula::gpu {

class Workgroup {
public:
  /// While it lives, `thread` is a number that a back end cannot tell from any other. So what is
  /// computed from it stays where it is, and is not moved out of loops into registers that those
  /// need. It costs a shuffle, so all threads must make it.
  class Renewal {
  public:
    explicit Renewal(Workgroup &workgroup);
    Renewal(const Renewal &) = delete;
    Renewal &operator=(const Renewal &) = delete;
    ~Renewal() { workgroup_.thread_ = before_; }

  private:
    Workgroup &workgroup_;
    Index before_;
  };

  /// Make it before `Emitter::forEachTile`.
  Workgroup(Emitter &emitter, int64_t threads);

  Emitter &emitter() const { return emitter_; }
  VectorBuilder &builder() const { return emitter_.builder(); }
  int64_t threads() const { return threads_; }
  Index thread() const { return thread_; }

  /// A new array in shared memory, of undefined content.
  Buffer shared(mlir::Type element, int64_t count);
  /// An array with an element for each thread. All who ask for one type get the same.
  Buffer exchange(mlir::Type element);
  /// A view of the one block of shared memory that users take turns with, from a multiple of 16
  /// bytes. For CUDA only.
  Buffer pooled(mlir::Type element, int64_t offsetBytes, int64_t count);

  /// Waits for all threads, and then shows what they have stored.
  void barrier();
  /// The `value` of the thread whose number differs in the bit `distance`, within a subgroup.
  mlir::Value shuffle(mlir::Value value, int64_t distance);

  mlir::Value isBelow(Index index, Index limit);
  /// Runs `body` if `index`, which is not negative, is below `limit`. It gets `index` as bounded.
  Values ifBelow(Index index, Index limit, mlir::ValueRange otherwise,
                 llvm::function_ref<Values(Index)> body);
  void ifBelow(Index index, Index limit, llvm::function_ref<void(Index)> body);

  /// The threads take turns with the indices below `count`.
  void forEach(Index count, llvm::function_ref<void(Index)> body);

  /// `values[index]`. Registers have no addresses, so this is a chain of selects.
  mlir::Value choose(mlir::ValueRange values, Index index);
  /// The same, where `values` are runs of `length`.
  Values chooseRun(mlir::ValueRange values, int64_t length, Index index);

private:
  Emitter &emitter_;
  int64_t threads_;
  mlir::Operation *first_;
  Index thread_;
  mlir::Value pool_;
  llvm::DenseMap<mlir::Type, Buffer> exchanges_;
};

/// `index`, or the last below `limit` if it is past that.
Index clampBelow(Index index, Index limit);

/// What an element takes of shared memory.
int64_t sharedBytesOf(const Machine &machine, mlir::Type element);

} // namespace tegula::gpu
