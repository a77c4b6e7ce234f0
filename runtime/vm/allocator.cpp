#include "runtime/vm/allocator.h"

#include "format/kernel_abi.h"

#include <algorithm>
#include <bit>

namespace tegula::runtime {
namespace {

/// A block serves requests down to this part of its size.
constexpr size_t kMostOversize = 2;

/// Live and idle blocks together stay within this many times the most that was ever live, and
/// `kFreeToKeepBytes` more.
constexpr size_t kMostOverhead = 2;
constexpr size_t kFreeToKeepBytes = size_t{16} << 20;

/// Rounds up by at most an eighth, so that a size that creeps up, as a sequence's does, keeps its
/// block for a while.
size_t sizeClassOf(size_t sizeBytes) {
  size_t step = std::max(std::bit_floor(sizeBytes) / 8, format::kBufferAlignment);
  return std::max((sizeBytes + step - 1) & ~(step - 1), std::max(sizeBytes, step));
}

} // namespace

void Storage::recycle() {
  block_->owner->takeBack(std::unique_ptr<Block>(block_));
}

Result<Storage> Allocator::allocate(size_t sizeBytes) {
  auto fit = firstIdleWith(sizeBytes);
  size_t mostBytes = isFrugal_ ? sizeBytes : kMostOversize * sizeClassOf(sizeBytes);
  if (fit == idle_.end() || (*fit)->memory.size() > mostBytes) {
    TEGULA_ASSIGN(std::unique_ptr<Block> block, newBlock(sizeBytes));
    return lend(std::move(block));
  }

  std::unique_ptr<Block> block = std::move(*fit);
  idle_.erase(fit);
  idleBytes_ -= block->memory.size();
  return lend(std::move(block));
}

Allocator::Blocks::iterator Allocator::firstIdleWith(size_t sizeBytes) {
  return std::ranges::lower_bound(idle_, sizeBytes, {},
                                  [](const auto &block) { return block->memory.size(); });
}

Result<std::unique_ptr<Allocator::Block>> Allocator::newBlock(size_t sizeBytes) {
  size_t liveAfter = liveBytes_ + sizeClassOf(sizeBytes);
  trimIdleTo(kMostOverhead * std::max(peakLiveBytes_, liveAfter) + kFreeToKeepBytes - liveAfter);

  Result<Memory> memory = isFrugal_ ? Memory() : Memory::allocate(sizeClassOf(sizeBytes), heap_);
  if (isFrugal_ || !memory.ok()) {
    trimIdleTo(0);
    memory = Memory::allocate(sizeBytes, heap_);
  }
  if (!memory.ok())
    return memory.status();
  return std::make_unique<Block>(Block{std::move(*memory), this});
}

/// The smallest go first: they are what a growing size leaves behind.
void Allocator::trimIdleTo(size_t limitBytes) {
  auto kept = idle_.begin();
  for (; kept != idle_.end() && idleBytes_ > limitBytes; ++kept)
    idleBytes_ -= (*kept)->memory.size();
  idle_.erase(idle_.begin(), kept);
}

Storage Allocator::lend(std::unique_ptr<Block> block) {
  liveBytes_ += block->memory.size();
  peakLiveBytes_ = std::max(peakLiveBytes_, liveBytes_);

  // Taking blocks back must not allocate.
  if (size_t blockCount = idle_.size() + ++liveCount_; idle_.capacity() < blockCount)
    idle_.reserve(2 * blockCount);

  Storage storage;
  storage.block_ = block.release();
  storage.block_->references = 1;
  return storage;
}

/// It goes in front of its equals, so the block that is most likely in a cache is used next.
void Allocator::takeBack(std::unique_ptr<Block> block) {
  size_t sizeBytes = block->memory.size();
  --liveCount_;
  liveBytes_ -= sizeBytes;
  idleBytes_ += sizeBytes;
  idle_.insert(firstIdleWith(sizeBytes), std::move(block));
}

} // namespace tegula::runtime
