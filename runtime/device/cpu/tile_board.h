// Hands out the tiles of one launch at a time. It has no threads, and nobody waits in it.
//
// The tiles fall into equal, contiguous *shares*, one for each worker, so consecutive launches find
// their rows in the same core's cache. A worker claims half of what is left of its share at a time,
// from the front: few calls of the kernel with long ranges, and short ones at the end. Then it
// claims from the back of the others, so fast and slow cores finish together.
//
// No step takes time in proportion to the workers:
// - Nothing is dealt. A share that bears the number of an earlier launch is full.
// - Whoever first claims from a share invites a few more workers. So invitations spread as a tree,
//   end where the shares end, and get past a worker that does not come.
// - The shares are the leaves of a binary tree, whose nodes are marked once they are empty.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <sched.h>
#include <span>

namespace tegula::runtime {

constexpr size_t kMostWorkers = 1024;
/// Two cache lines, because CPUs fetch them in pairs.
constexpr size_t kSharingBytes = 128;

class TileBoard {
public:
  /// Does the tiles from `firstTile` up to `endTile`. No two threads are the same `worker`.
  using Task = void (*)(void *context, size_t worker, int64_t firstTile, int64_t endTile);

  /// A launch, as a worker remembers it. Once that is over, the worker can claim nothing with it.
  struct Posting {
    uint64_t number = 0;
    int64_t tileCount = 0;
    /// At most `tileCount`.
    uint32_t workerCount = 0;
    /// Worker 0 is the caller, worker 1 is this thread of the device, and so on.
    uint32_t firstThread = 0;
  };

  virtual ~TileBoard() = default;

  /// Numbers the launch and starts it. The one before must be done.
  void post(Posting &posting, Task task, void *context);
  /// Nothing while a launch is being posted.
  [[nodiscard]] std::optional<Posting> read() const;

  /// Returns when every tile is claimed. After its own, a worker on `cpu` takes the shares of those
  /// on `nearbyCpus`. The result is its cost: how many shares and nodes it looked at.
  size_t work(const Posting &posting, size_t worker, size_t cpu, std::span<const int> nearbyCpus);

  [[nodiscard]] bool isDone() const { return undoneTiles_.load(std::memory_order_acquire) == 0; }

private:
  /// The pieces of a share that nobody has claimed. All of it changes in one atomic step.
  struct Rest {
    uint64_t launch : 50;
    uint64_t begin : 7;
    uint64_t end : 7;
  };

  struct alignas(kSharingBytes) Share {
    std::atomic<Rest> rest;
    /// The last launch that emptied the node whose second half starts with this share.
    std::atomic<uint64_t> nodeEmptiedIn;
    /// Where its worker last ran.
    std::atomic<size_t> cpu;
  };

  /// Asks that thread to `read` and `work`.
  virtual void invite(size_t thread) = 0;

  void drainShare(const Posting &posting, size_t worker, size_t owner);
  size_t drainNode(const Posting &posting, size_t worker, size_t firstOwner, size_t ownerCount);

  /// Zero while the three after it change.
  alignas(kSharingBytes) std::atomic<uint64_t> number_ = 0;
  std::atomic<int64_t> tileCount_ = 0;
  std::atomic<uint32_t> workerCount_ = 0;
  std::atomic<uint32_t> firstThread_ = 0;
  /// A worker reads these only while it holds claimed tiles, which keeps the launch from ending.
  Task task_ = nullptr;
  void *context_ = nullptr;
  std::atomic<int64_t> undoneTiles_ = 0;

  std::array<Share, kMostWorkers> shares_;
  std::array<std::atomic<uint16_t>, CPU_SETSIZE> workerOnCpu_;
};

} // namespace tegula::runtime
