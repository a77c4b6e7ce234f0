#include "compiler/ir/analysis/live_ranges.h"

#include <algorithm>
#include <limits>

using namespace mlir;

namespace tegula {

std::vector<LiveRange> liveRangesOf(func::FuncOp function) {
  DenseMap<Operation *, std::pair<int64_t, int64_t>> spans;
  int64_t step = 0;
  function->walk([&](Operation *op, const WalkStage &stage) {
    if (stage.isBeforeAllRegions())
      spans[op].first = ++step;
    if (stage.isAfterAllRegions())
      spans[op].second = step;
  });

  std::vector<LiveRange> ranges;
  function.walk([&](tg::TransientOp transient) {
    LiveRange range{transient, std::numeric_limits<int64_t>::max(), 0};
    for (Operation *user : transient->getUsers()) {
      auto [first, last] = spans.lookup(transient->getBlock()->findAncestorOpInBlock(*user));
      range.first = std::min(range.first, first);
      range.last = std::max(range.last, last);
    }
    if (!transient->use_empty())
      ranges.push_back(range);
  });
  return ranges;
}

} // namespace tegula
