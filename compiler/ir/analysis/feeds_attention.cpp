#include "compiler/ir/analysis/feeds_attention.h"

#include "compiler/ir/analysis/attention.h"
#include "compiler/ir/index/index_maps.h"

using namespace mlir;

namespace tegula {
namespace {

constexpr size_t kMostVisited = 64;

/// Whether what it reduces is made from a product that could be the first of attention.
bool followsScores(linalg::GenericOp reduction, std::optional<int64_t> keys) {
  llvm::SetVector<Operation *> found;
  found.insert(reduction);
  for (size_t next = 0; next < std::min(found.size(), kMostVisited); ++next)
    for (OpOperand *operand : mappedOperands(found[next])) {
      Operation *source = operand->get().getDefiningOp();
      auto generic = dyn_cast_if_present<linalg::GenericOp>(source);
      std::optional<Contraction> product = generic ? matchContraction(generic) : std::nullopt;
      if (!product && hasIndexMaps(source))
        found.insert(source);
      else if (product &&
               staticExtent(generic, product->depthLoops).value_or(INT64_MAX) <= kLargestHead &&
               (staticExtent(generic, product->columns.loops) == keys ||
                staticExtent(generic, product->rows.loops) == keys))
        return true;
    }
  return false;
}

} // namespace

bool feedsAttention(linalg::GenericOp reduction) {
  std::optional<int64_t> keys = staticExtent(reduction, reductionLoops(reduction));
  llvm::SetVector<Operation *> found;
  // Weights that are wanted for themselves keep the kernels apart.
  auto isReadElsewhere = [](Operation *op) { return !llvm::all_of(op->getUsers(), hasIndexMaps); };
  auto isFusable = [&] {
    return llvm::none_of(found, isReadElsewhere) && followsScores(reduction, keys);
  };
  auto couldMix = [&](linalg::GenericOp generic, const Contraction &sides) {
    bool isHead = staticExtent(generic, sides.columns.loops).value_or(INT64_MAX) <= kLargestHead;
    return staticExtent(generic, sides.depthLoops) == keys &&
           (hasShapeOfAttention(generic, sides) || (isHead && (!keys || isFusable())));
  };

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
