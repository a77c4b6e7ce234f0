// The ops after a product on warpgroups.
//
// A thread has pairs of sums from two rows, and should store 16 bytes of one. So each warp deals
// its sums out anew through shared memory of its own, 64 columns at a time. Few warps are left to
// hide the latency of a load, so a thread starts those of several runs together.
#pragma once

#include "compiler/kernel/gpu/workgroup.h"
#include "compiler/kernel/product.h"
#include "compiler/schedule/gpu/warpgroups.h"

namespace tegula::gpu {

EpilogueFacts epilogueFacts(Emitter &emitter, const Product &product, const Placement &placement);

class WarpgroupEpilogue {
public:
  /// It takes `schedule.dealtBytes()` of the workgroup's pool.
  WarpgroupEpilogue(Workgroup &workgroup, const Product &product, const Placement &placement,
                    const WarpgroupSchedule &schedule, int64_t offsetBytes);

  /// Each consumer calls it with its sums of the block that starts there.
  void finish(Index batch, Index firstRow, Index firstColumn, mlir::ValueRange sums);

private:
  /// Neighbouring sums, and their place in the warp's part.
  struct Run {
    Index row;
    Index column;
    Values sums;
  };

  Index placeOf(Index row, Index column) const;
  void deal(mlir::ValueRange sums, Index part);
  Run takeRun(Index round);
  void finishWhole(Index batch, Index firstRow, Index firstColumn);
  void finishRagged(Index batch, Index firstRow, Index firstColumn);

  Workgroup &workgroup_;
  VectorBuilder &builder_;
  IndexSpace &space_;
  const Product &product_;
  const Placement &placement_;
  WarpgroupSchedule schedule_;
  Buffer dealt_;
  Index warp_;
  Index lane_;
  /// The runs that a thread has of one part.
  int64_t rounds_;
};

} // namespace tegula::gpu
