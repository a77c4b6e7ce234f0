// The CPU's worker threads, which all sessions of a process share.
//
// A *device* owns threads. There is one for each set of CPUs, for as long as a team uses it. A
// *team* is a session's right to so many workers, of which the calling thread is the first. A
// launch borrows a board (tile_board.h). Sessions that take turns therefore use the same board and
// the same threads. Those that run side by side get a board each, and other threads while there
// are cores for them. A thread that several boards invite serves one after another.
//
// A launch ends when its tiles are done, not when every worker has reported. A worker that is
// asleep, busy elsewhere or without a CPU therefore holds up nothing but the tiles that it has
// claimed. Linux would leave it waiting behind another program for milliseconds, so a thread that
// has nothing to do brings it over to its own CPU.
//
// An idle thread spins on its invitations, which makes the hand-off a few cache misses, and goes to
// sleep after a while.
#pragma once

#include "runtime/base/interruption.h"
#include "runtime/device/cpu/tile_board.h"

namespace tegula::runtime {

class CpuDevice;

/// For one thread at a time. In a child that was forked after it was made, that thread works alone.
class Team {
public:
  /// Worker `i` is pinned to `cpus[i % cpus.size()]`, except for the caller. With no `cpus`, they
  /// may run wherever the calling thread may now.
  static Result<Team> create(size_t workerCount, std::span<const int> cpus = {});

  [[nodiscard]] size_t workerCount() const { return workerCount_; }

  /// Calls `body(worker, firstTile, endTile)` until every tile has been done once. While it waits
  /// for the other workers it serves `interruption`, and alerts them if they must stop.
  template <typename Body>
  void run(int64_t tileCount, Body body, Interruption *interruption = nullptr) {
    auto task = [](void *context, size_t worker, int64_t firstTile, int64_t endTile) {
      (*static_cast<Body *>(context))(worker, firstTile, endTile);
    };
    if (tileCount > 1 && borrowBoard())
      runOnBoard(tileCount, task, &body, interruption);
    else if (tileCount > 0)
      body(0, 0, tileCount);
  }

private:
  bool borrowBoard();
  void runOnBoard(int64_t tileCount, TileBoard::Task task, void *context,
                  Interruption *interruption);

  /// Null for a team of one.
  std::shared_ptr<CpuDevice> device_;
  uint32_t workerCount_ = 1;
  /// It keeps to these until it finds the board taken.
  size_t board_ = 0;
  uint32_t firstThread_ = 0;
};

} // namespace tegula::runtime
