#include "compiler/ir/analysis/feeds_attention.h"

#include "compiler/ir/analysis/attention.h"
#include "compiler/ir/index/index_maps.h"

using namespace mlir;

namespace tegula {

bool feedsAttention(linalg::GenericOp reduction) {
  constexpr size_t kMostVisited = 64;
  std::optional<int64_t> keys = staticExtent(reduction, reductionLoops(reduction));
  auto couldMix = [&](linalg::GenericOp generic, const Contraction &sides) {
    bool isHead = staticExtent(generic, sides.columns.loops).value_or(INT64_MAX) <= kLargestHead;
    return staticExtent(generic, sides.depthLoops) == keys &&
           (hasShapeOfAttention(generic, sides) || (!keys && isHead));
  };

  llvm::SetVector<Operation *> found;
  found.insert(reduction);
  for (size_t next = 0; next < std::min(found.size(), kMostVisited); ++next)
    for (Operation *user : llvm::make_filter_range(found[next]->getUsers(), hasIndexMaps)) {
      auto reader = dyn_cast<linalg::GenericOp>(user);
      std::optional<Contraction> product = reader ? matchContraction(reader) : std::nullopt;
      if (!product)
        found.insert(user);
      else if (couldMix(reader, *product))
        return true;
    }
  return false;
}

} // namespace tegula
