#include "compiler/ir/analysis/timeline.h"

#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/host_ops.h"

#include <llvm/Support/Path.h>

#include <algorithm>
#include <numeric>

using namespace mlir;

namespace tegula {
namespace {

/// For each op, its first step and the one after its last.
using Spans = DenseMap<Operation *, std::pair<size_t, size_t>>;

bool isStep(Operation *op) {
  return isa<tg::LaunchOp, tg::HostLaunchOp, tg::StartExchangeOp, tg::FinishExchangeOp, tg::CopyOp,
             tg::FillOp, tg::LoadOp>(op);
}

Timeline::Tensor describe(Operation *reservation, int64_t sizeBytes, const Spans &spans) {
  Timeline::Tensor tensor{reservation, sizeBytes, std::numeric_limits<size_t>::max(), 0, {}};
  for (Operation *user : reservation->getUsers()) {
    auto [first, end] = spans.lookup(reservation->getBlock()->findAncestorOpInBlock(*user));
    if (first == end)
      continue;
    tensor.first = std::min(tensor.first, first);
    tensor.last = std::max(tensor.last, end - 1);
    if (isStep(user))
      tensor.uses.push_back(spans.lookup(user).first);
  }
  llvm::sort(tensor.uses);
  return tensor;
}

} // namespace

std::vector<int64_t> Timeline::liveBytes() const {
  std::vector<int64_t> bytes(steps.size() + 1);
  for (const Tensor &tensor : tensors) {
    bytes[tensor.first] += tensor.sizeBytes;
    bytes[tensor.last + 1] -= tensor.sizeBytes;
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  bytes.pop_back();
  return bytes;
}

SmallVector<const Timeline::Tensor *> Timeline::liveAt(size_t step) const {
  SmallVector<const Tensor *> live;
  for (const Tensor &tensor : tensors)
    if (tensor.first <= step && step <= tensor.last)
      live.push_back(&tensor);
  llvm::sort(live, [](const Tensor *left, const Tensor *right) {
    return std::pair(-left->sizeBytes, left) < std::pair(-right->sizeBytes, right);
  });
  return live;
}

size_t Timeline::peakStep() const {
  std::vector<int64_t> bytes = liveBytes();
  return std::ranges::max_element(bytes) - bytes.begin();
}

Timeline timelineOf(func::FuncOp function, const SizeBounds &bounds) {
  Timeline timeline;
  Spans spans;
  function->walk([&](Operation *op, const WalkStage &stage) {
    if (stage.isBeforeAllRegions())
      spans[op].first = timeline.steps.size();
    if (isStep(op))
      timeline.steps.push_back(op);
    if (stage.isAfterAllRegions())
      spans[op].second = timeline.steps.size();
  });

  function.walk([&](Operation *op) {
    std::optional<int64_t> sizeBytes;
    if (auto transient = dyn_cast<tg::TransientOp>(op))
      sizeBytes = transient.getSizeBytes();
    else if (auto allocation = dyn_cast<tg::AllocateOp>(op))
      sizeBytes = bounds.largest(allocation.getSizeBytes());
    if (sizeBytes.value_or(0) == 0)
      return;
    if (Timeline::Tensor tensor = describe(op, *sizeBytes, spans); !tensor.uses.empty())
      timeline.tensors.push_back(std::move(tensor));
  });
  return timeline;
}

std::string userNameAt(Location location) {
  std::string name;
  if (auto named = location->findInstanceOf<NameLoc>())
    name = named.getName().str();
  if (auto place = location->findInstanceOf<FileLineColRange>())
    name += ((name.empty() ? "" : " at ") + llvm::sys::path::filename(place.getFilename()) + ":" +
             Twine(place.getStartLine()))
                .str();
  return name;
}

} // namespace tegula
