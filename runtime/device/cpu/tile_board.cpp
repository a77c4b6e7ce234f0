#include "runtime/device/cpu/tile_board.h"

#include <algorithm>
#include <bit>

namespace tegula::runtime {
namespace {

// These are reasoned, not tuned.

/// An invitation is one cache miss for its sender, and about three until it is passed on.
constexpr size_t kInvitationsForShare = 4;
/// Halving 16 pieces takes five claims. More workers wait for the last piece, so theirs are finer.
constexpr int64_t kPiecesForFewWorkers = 16;
constexpr int64_t kPiecesForManyWorkers = 64;

/// Where a part starts if `total` is cut into `partCount` even parts, with the longer ones first.
int64_t startOfPart(int64_t total, int64_t partCount, int64_t part) {
  return total / partCount * part + std::min(part, total % partCount);
}

/// How one share is cut into the pieces that can be claimed.
class Pieces {
public:
  Pieces(int64_t allTiles, int64_t shareCount, int64_t share)
      : firstTile_(startOfPart(allTiles, shareCount, share)),
        tileCount_(startOfPart(allTiles, shareCount, share + 1) - firstTile_),
        count_(std::min(tileCount_,
                        std::clamp(2 * shareCount, kPiecesForFewWorkers, kPiecesForManyWorkers))) {}

  [[nodiscard]] uint64_t count() const { return count_; }
  [[nodiscard]] int64_t firstTileOf(int64_t piece) const {
    return firstTile_ + startOfPart(tileCount_, count_, piece);
  }

private:
  int64_t firstTile_;
  int64_t tileCount_;
  int64_t count_;
};

/// Leaves the cache line with its readers if it can.
template <typename Value>
void update(std::atomic<Value> &place, size_t value) {
  if (place.load(std::memory_order_relaxed) != value)
    place.store(value, std::memory_order_relaxed);
}

} // namespace

void TileBoard::post(Posting &posting, Task task, void *context) {
  posting.number = number_.load(std::memory_order_relaxed) + 1;
  number_.store(0, std::memory_order_relaxed);
  tileCount_.store(posting.tileCount, std::memory_order_release);
  workerCount_.store(posting.workerCount, std::memory_order_release);
  firstThread_.store(posting.firstThread, std::memory_order_release);
  task_ = task;
  context_ = context;
  undoneTiles_.store(posting.tileCount, std::memory_order_relaxed);
  number_.store(posting.number, std::memory_order_release);
}

std::optional<TileBoard::Posting> TileBoard::read() const {
  Posting posting{number_, tileCount_, workerCount_, firstThread_};
  return posting.number != 0 && posting.number == number_ ? std::optional(posting) : std::nullopt;
}

size_t TileBoard::work(const Posting &posting, size_t worker, size_t cpu,
                       std::span<const int> nearbyCpus) {
  update(workerOnCpu_[cpu], worker);
  update(shares_[worker].cpu, cpu);
  drainShare(posting, worker, worker);

  for (size_t nearby : nearbyCpus) {
    size_t owner = workerOnCpu_[nearby].load(std::memory_order_relaxed);
    if (owner < posting.workerCount && shares_[owner].cpu.load(std::memory_order_relaxed) == nearby)
      drainShare(posting, worker, owner);
  }
  return 1 + nearbyCpus.size() + drainNode(posting, worker, 0, std::bit_ceil(posting.workerCount));
}

/// The worker's own number chooses which half comes first. So it starts with the shares next to its
/// own, and workers that enter a node together spread out in it.
size_t TileBoard::drainNode(const Posting &posting, size_t worker, size_t firstOwner,
                            size_t ownerCount) {
  size_t half = ownerCount / 2;
  if (half == 0) {
    drainShare(posting, worker, firstOwner);
    return 1;
  }
  if (firstOwner + half >= posting.workerCount)
    return drainNode(posting, worker, firstOwner, half);

  std::atomic<uint64_t> &emptiedIn = shares_[firstOwner + half].nodeEmptiedIn;
  if (emptiedIn.load(std::memory_order_relaxed) >= posting.number)
    return 1;
  size_t lookCount = 1 + drainNode(posting, worker, firstOwner + (worker & half), half);
  lookCount += drainNode(posting, worker, firstOwner + (~worker & half), half);
  // A mark at the root would save each worker one look, and cost the caller a cache miss.
  if (ownerCount < posting.workerCount)
    emptiedIn.store(posting.number, std::memory_order_relaxed);
  return lookCount;
}

void TileBoard::drainShare(const Posting &posting, size_t worker, size_t owner) {
  std::atomic<Rest> &share = shares_[owner].rest;
  Rest seen = share.load(std::memory_order_relaxed);
  auto hasTiles = [&] {
    return seen.launch < posting.number || (seen.launch == posting.number && seen.begin < seen.end);
  };
  if (!hasTiles())
    return;

  if (seen.launch < posting.number) {
    size_t end = std::min<size_t>((owner + 1) * kInvitationsForShare, posting.workerCount - 1);
    for (size_t helper = owner * kInvitationsForShare; helper < end; ++helper)
      invite(posting.firstThread + helper);
  }

  Pieces pieces(posting.tileCount, posting.workerCount, static_cast<int64_t>(owner));
  int64_t doneTiles = 0;
  while (hasTiles()) {
    Rest front = seen.launch < posting.number ? Rest{posting.number, 0, pieces.count()} : seen;
    Rest back = front;
    int count = std::max((front.end - front.begin) / 2, 1);
    front.end = back.begin = worker == owner ? front.begin + count : front.end - count;
    auto [claimed, left] = worker == owner ? std::pair(front, back) : std::pair(back, front);
    if (!share.compare_exchange_weak(seen, left, std::memory_order_relaxed))
      continue;

    int64_t firstTile = pieces.firstTileOf(claimed.begin);
    int64_t endTile = pieces.firstTileOf(claimed.end);
    task_(context_, worker, firstTile, endTile);
    doneTiles += endTile - firstTile;
    seen = left;
  }
  if (doneTiles != 0)
    undoneTiles_.fetch_sub(doneTiles, std::memory_order_release);
}

} // namespace tegula::runtime
