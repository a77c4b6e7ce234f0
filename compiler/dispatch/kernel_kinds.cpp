#include "compiler/dispatch/kernel_kinds.h"

#include "compiler/ir/analysis/depthwise.h"
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/ops.h"

#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {
namespace {

/// A shorter row does not pay for combining the lanes at its end.
constexpr int64_t kShortestRow = 8;

/// Fewer columns than this fill too few vectors and tiles of a contraction.
constexpr int64_t kFewestColumns = 32;

/// One vector times a narrow matrix that lies along the depth is a few long dot products.
bool isDotProducts(linalg::GenericOp generic, const Contraction &contraction) {
  return staticExtent(generic, contraction.rows.loops) == 1 &&
         staticExtent(generic, contraction.columns.loops).value_or(kFewestColumns) <
             kFewestColumns &&
         isReducedInnermost(generic, *contraction.columns.operand) &&
         !isDecoder(contraction.columns.operand->get().getDefiningOp());
}

KernelKind kindOfGeneric(linalg::GenericOp generic) {
  if (!matchReducer(generic))
    return KernelKind::Map;

  bool isLong =
      staticExtent(generic, reductionLoops(generic)).value_or(kShortestRow) >= kShortestRow;
  if (std::optional<Contraction> contraction = matchContraction(generic))
    return isLong && isDotProducts(generic, *contraction) ? KernelKind::Row
                                                          : KernelKind::Contraction;

  // Otherwise it is better to put neighbouring reductions in the lanes of a vector.
  bool liesAlongRows = llvm::any_of(generic.getDpsInputOperands(), [&](OpOperand *input) {
    // A pooling has an operand that only gives its window a size.
    return generic.payloadUsesValueFromOperand(input) && isReducedInnermost(generic, *input);
  });
  liesAlongRows &= !depthwiseFilter(generic);
  bool isOneRow = staticExtent(generic, parallelLoops(generic)) == 1;
  return isLong && (liesAlongRows || isOneRow) ? KernelKind::Row : KernelKind::Map;
}

} // namespace

std::optional<KernelKind> kindOfSeed(Operation *op) {
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return kindOfGeneric(generic);
  if (isa<tensor::ExtractSliceOp>(op))
    return KernelKind::Map;
  if (isa<tensor::InsertSliceOp>(op))
    return KernelKind::Update;
  if (isa<tg::ScatterOp>(op))
    return KernelKind::Scatter;
  if (isa<tg::SortOp>(op))
    return KernelKind::Sort;
  if (isa<tg::ScanOp>(op))
    return KernelKind::Scan;
  return std::nullopt;
}

MutableArrayRef<OpOperand> updatedOperands(Operation *op) {
  if (auto insert = dyn_cast<tensor::InsertSliceOp>(op))
    return insert.getDestMutable();
  if (isa<tg::ScatterOp>(op))
    return op->getOpOperands().take_front(op->getNumResults());
  return {};
}

} // namespace tegula
