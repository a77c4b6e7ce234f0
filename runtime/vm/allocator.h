// Storage for buffers whose sizes or lifetimes are known only at run time.
//
// Fresh memory costs a page fault for every page, so a block that nobody refers to any more is kept
// for the next request of about its size. A call that repeats an earlier one allocates nothing.
#pragma once

#include "runtime/base/memory.h"

#include <vector>

namespace tegula::runtime {

class Allocator;

/// A counted reference to a block, or to nothing. The count is not atomic: a block stays within its
/// session, and its allocator must outlive it.
class Storage {
public:
  Storage() = default;
  Storage(const Storage &other) : block_(other.block_) {
    if (block_)
      ++block_->references;
  }
  Storage(Storage &&other) noexcept : block_(std::exchange(other.block_, nullptr)) {}
  Storage &operator=(Storage other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  ~Storage() {
    if (block_ && --block_->references == 0)
      recycle();
  }

  /// The whole block, which may be larger than was asked for.
  [[nodiscard]] std::span<std::byte> bytes() const {
    return block_ ? block_->memory.bytes() : std::span<std::byte>();
  }

private:
  friend class Allocator;

  struct Block {
    Memory memory;
    Allocator *owner = nullptr;
    size_t references = 0;
  };

  void recycle();

  Block *block_ = nullptr;
};

class Allocator {
public:
  /// A null `heap` is the host's memory.
  explicit Allocator(Heap *heap = nullptr) : heap_(heap) {}
  Allocator(const Allocator &) = delete;
  Allocator &operator=(const Allocator &) = delete;

  Result<Storage> allocate(size_t sizeBytes);

  /// For a memory budget: blocks have the exact size, and none stays idle while a new one is made.
  void setFrugal(bool isFrugal) { isFrugal_ = isFrugal; }

  void releaseIdle() { trimIdleTo(0); }

  [[nodiscard]] size_t liveBytes() const { return liveBytes_; }
  [[nodiscard]] size_t idleBytes() const { return idleBytes_; }

private:
  friend class Storage;
  using Block = Storage::Block;
  using Blocks = std::vector<std::unique_ptr<Block>>;

  Blocks::iterator firstIdleWith(size_t sizeBytes);
  Result<std::unique_ptr<Block>> newBlock(size_t sizeBytes);
  void trimIdleTo(size_t limitBytes);
  Storage lend(std::unique_ptr<Block> block);
  void takeBack(std::unique_ptr<Block> block);

  Heap *heap_;
  /// Smallest first. Blocks in use are owned by their references.
  Blocks idle_;
  size_t idleBytes_ = 0;
  size_t liveCount_ = 0;
  size_t liveBytes_ = 0;
  size_t peakLiveBytes_ = 0;
  bool isFrugal_ = false;
};

} // namespace tegula::runtime
