#include "compiler/graph/quantized/grouped_products.h"

#include "compiler/graph/quantized/factors.h"
#include "compiler/graph/quantized/quantize_groups.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/schedule/cpu/group_dot.h"

#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::quantized {
namespace {

constexpr int64_t kFewestFineBits = 6;
/// With one in so many weights coarse, those lose more than bytes for all activations do.
constexpr int64_t kLeastCoarseShare = 8;
/// No layer widens its input so much but the one that scores a vocabulary. Bytes lose a third of
/// all that they do there, in SmolLM2, and generating gives it a single row.
constexpr int64_t kLeastWideningOfLogits = 7;

bool hasGroups(const Dequantization &found) {
  return llvm::any_of(found.nodes, [&](const Dequantization::Node &node) {
    return node.isLeaf() && node.period > 1 && node.shape[found.depth] > 1;
  });
}

/// Whether activations of so many bits can meet those weights.
bool multiplies(const Machine &machine, int64_t bits, const GroupedWeights &weights) {
  return machine.isGpu() || cpu::chooseGroupDot(machine, bits, weights.codes.largest);
}

} // namespace

bool GroupedProducts::add(linalg::GenericOp product, const Contraction &contraction,
                          bool needsGroups) {
  OpOperand &activations = *contraction.rows.operand;
  OpOperand &weights = *contraction.columns.operand;
  if (contraction.depthLoops.size() != 1 || !tensorType(weights.get()).hasStaticShape() ||
      !isa<FloatType>(getElementTypeOrSelf(activations.get())) ||
      !product.getMatchingIndexingMap(&activations).isProjectedPermutation(true) ||
      !product.getMatchingIndexingMap(&weights).isProjectedPermutation())
    return false;

  std::optional<unsigned> depth = dimensionAlong(weights, contraction.depthLoops.front());
  RankedTensorType type = tensorType(activations.get());
  if (!depth || dimensionAlong(activations, contraction.depthLoops.front()) != type.getRank() - 1 ||
      type.isDynamicDim(type.getRank() - 1))
    return false;

  std::optional<Dequantization> found = findDequantization(weights.get(), *depth);
  std::optional<GroupedWeights> grouped =
      found && (!needsGroups || hasGroups(*found)) ? findGroups(*found) : std::nullopt;
  if (!grouped || !(multiplies(machine_, 8, *grouped) || multiplies(machine_, 16, *grouped)))
    return false;
  bool givesLogits = staticExtent(product, contraction.columns.loops) >
                     kLeastWideningOfLogits * type.getShape().back();
  candidates_.push_back(
      {&activations, *grouped, tensorType(weights.get()).getNumElements(), givesLogits});
  return true;
}

void GroupedProducts::round(function_ref<void(linalg::GenericOp, unsigned)> report) {
  int64_t all = 0;
  int64_t coarse = 0;
  for (const Candidate &candidate : candidates_) {
    all += candidate.weightCount;
    coarse += candidate.weights.codes.bits() < kFewestFineBits ? candidate.weightCount : 0;
  }

  for (const Candidate &candidate : candidates_) {
    bool isFine = candidate.weights.codes.bits() >= kFewestFineBits;
    unsigned bits = coarse * kLeastCoarseShare < all || (isFine && candidate.givesLogits) ? 16 : 8;
    if (!multiplies(machine_, bits, candidate.weights))
      bits = bits == 8 ? 16 : 8;

    auto product = cast<linalg::GenericOp>(candidate.activations->getOwner());
    Builder builder(product.getLoc(), OpBuilder(product));
    replaceFactor(*candidate.activations,
                  quantizeActivationGroups(builder, candidate.activations->get(),
                                           candidate.weights.groupSteps, bits));
    report(product, bits);
  }
}

} // namespace tegula::quantized
