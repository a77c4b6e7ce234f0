// The patches and the products of Winograd's method are each 2.25 times the size of an image. Made
// for a band of the image at a time, they take little memory, and stay in the cache.
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/graph/slice/slice_chain.h"
#include "compiler/graph/winograd/convolution.h"
#include "compiler/ir/dialect/shapes.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>

using namespace mlir;

namespace tegula {
namespace {

/// Each band reads all of the filters, which fewer patches would wait for.
constexpr int64_t kFewestPatches = 96;
constexpr int64_t kFewestBands = 3;

int64_t bytesOf(Value tensor) {
  return staticSizeBytes(cast<RankedTensorType>(tensor.getType())).value_or(0);
}

/// Whether each of so many bands would wait for the weights of `op`.
bool isHeavy(Operation *op, int64_t bands, const Machine &machine) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  std::optional<Contraction> contraction = generic ? matchContraction(generic) : std::nullopt;
  return contraction &&
         bytesOf(contraction->columns.operand->get()) > 4 * machine.level2CacheBytes &&
         staticExtent(generic, contraction->rows.loops).value_or(INT64_MAX) <
             bands * kFewestPatches / 2;
}

void band(linalg::GenericOp patches, const Machine &machine,
          function_ref<void(Operation *)> willErase) {
  Value tensor = patches.getResult(0);
  if (!tensor.hasOneUse())
    return;
  ArrayRef<int64_t> shape = cast<RankedTensorType>(tensor.getType()).getShape();
  int64_t bytes = bytesOf(tensor) + bytesOf(tensor.user_begin()->getResult(0));
  int64_t bands = std::min(bytes / (2 * machine.level2CacheBytes),
                           shape[0] * shape[1] * shape[2] / kFewestPatches + 1);
  unsigned dimension = shape[0] >= std::min(bands, shape[1]) ? 0 : 1;
  if (std::min(bands, shape[dimension]) < kFewestBands)
    return;

  SizeBounds bounds(patches->getParentOfType<func::FuncOp>());
  ChainFinder finder(*patches->getBlock(), bounds, /*recomputesTransposes=*/true);
  int64_t sliceCount = llvm::divideCeilSigned(shape[dimension], bands);
  for (Operation &op : *patches->getBlock())
    if (isHeavy(&op, llvm::divideCeilSigned(shape[dimension], sliceCount), machine))
      finder.keepWhole(&op);
  IndexSpace &space = finder.tracker().space();
  Chain chain = finder.chainThrough(
      patches, {dimension, space.constant(shape[dimension]), space.constant(1)});
  if (chain.outputs.empty())
    return;

  scf::ForOp loop = sliceChain(chain, sliceCount, finder, willErase);
  copyViewsInto(*loop.getBody());
}

} // namespace

LogicalResult bandWinograd(ModuleOp module, const Machine &machine) {
  llvm::SetVector<Operation *> waiting;
  module.walk([&](linalg::GenericOp generic) {
    if (generic->removeAttr(winograd::kPatchesAttr))
      waiting.insert(generic);
  });
  while (!waiting.empty())
    band(cast<linalg::GenericOp>(waiting.pop_back_val()), machine,
         [&](Operation *op) { waiting.remove(op); });
  return success();
}

} // namespace tegula
