#include "compiler/backend/footprint.h"

#include "compiler/ir/buffer_ops.h"
#include "compiler/ir/forms.h"
#include "compiler/ir/shapes.h"

#include <llvm/Support/CheckedArithmetic.h>
#include <mlir/Dialect/Utils/StaticValueUtils.h>

#include <algorithm>

using namespace mlir;

namespace tegula {
namespace {

using Size = std::optional<int64_t>;

Size sum(Size left, Size right) {
  return left && right ? llvm::checkedAdd(*left, *right) : std::nullopt;
}

Size sizeOfParameter(TypeAttr callerType) {
  return staticSizeBytes(cast<RankedTensorType>(callerType.getValue()));
}

Size largestScratchBytes(func::FuncOp function) {
  Size largest = 0;
  function.walk([&](tg::LaunchOp launch) {
    Size bytes = launch.getScratchBytes() ? getConstantIntValue(launch.getScratchBytes()) : 0;
    largest = largest && bytes ? std::max(largest, bytes) : std::nullopt;
  });
  return largest;
}

} // namespace

Footprint footprintOf(func::FuncOp function, int64_t residentBytes) {
  Footprint footprint;
  function.walk([&](tg::TransientOp transient) {
    auto end = static_cast<int64_t>(transient.getOffset() + transient.getSizeBytes());
    footprint.arenaBytes = std::max(footprint.arenaBytes, end);
  });
  if (!function.walk([](tg::AllocateOp) { return WalkResult::interrupt(); }).wasInterrupted())
    footprint.transientBytes = footprint.arenaBytes;

  Size peak = sum(sum(footprint.transientBytes, residentBytes), largestScratchBytes(function));
  for (unsigned index : llvm::seq(function.getNumArguments()))
    peak = sum(peak, sizeOfParameter(function.getArgAttrOfType<TypeAttr>(index, kCallerTypeAttr)));
  for (unsigned index : llvm::seq(function.getNumResults()))
    peak =
        sum(peak, sizeOfParameter(function.getResultAttrOfType<TypeAttr>(index, kCallerTypeAttr)));
  footprint.peakBytes = peak;
  return footprint;
}

} // namespace tegula
