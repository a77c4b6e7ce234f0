#include "compiler/memory/memory.h"

#include "compiler/ir/analysis/live_ranges.h"
#include "compiler/ir/analysis/size_bounds.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/memory/arena.h"
#include "compiler/memory/bufferize.h"
#include "compiler/memory/donations.h"
#include "compiler/memory/order.h"
#include "compiler/memory/overwrite.h"
#include "format/kernel_abi.h"

#include <mlir/Dialect/MLProgram/IR/MLProgram.h>

using namespace mlir;

namespace tegula {
namespace {

LogicalResult checkGlobal(ml_program::GlobalOp global) {
  auto type = dyn_cast<RankedTensorType>(global.getType());
  if (!type || !staticSizeBytes(type))
    return badInput(global.getLoc())
           << "global " << global.getSymName()
           << ": expected a static shape of under 2^63 bytes, got " << global.getType();
  return success();
}

/// An allocation with a bound takes that much of the arena. A smaller call touches less of it.
void reserveBoundedAllocations(func::FuncOp function) {
  auto isLimited = [&](unsigned at) { return function.getArgAttr(at, kLargestShapeAttr); };
  if (llvm::none_of(llvm::seq(function.getNumArguments()), isLimited))
    return;

  SizeBounds bounds(function);
  SmallVector<tg::AllocateOp> allocations;
  function.walk([&](tg::AllocateOp allocation) { allocations.push_back(allocation); });
  for (tg::AllocateOp allocation : allocations) {
    std::optional<int64_t> sizeBytes = bounds.largest(allocation.getSizeBytes());
    SmallVector<Operation *> users(allocation->getUsers());
    auto usesInPlace =
        llvm::IsaPred<tg::LaunchOp, tg::CopyOp, tg::FillOp, tg::LoadOp, tg::ReleaseOp>;
    if (!sizeBytes || !llvm::all_of(users, usesInPlace))
      continue;

    for (Operation *release : llvm::filter_to_vector(users, llvm::IsaPred<tg::ReleaseOp>))
      release->erase();
    OpBuilder builder(allocation);
    allocation->replaceAllUsesWith(
        tg::TransientOp::create(builder, allocation.getLoc(), allocation.getType(), *sizeBytes, 0));
    allocation.erase();
  }
}

LogicalResult placeTransients(func::FuncOp function) {
  reserveBoundedAllocations(function);
  std::vector<LiveRange> ranges = liveRangesOf(function);
  std::vector<ArenaRequest> requests;
  requests.reserve(ranges.size());
  for (auto [transient, first, last] : ranges)
    requests.push_back({static_cast<int64_t>(transient.getSizeBytes()), first, last});

  std::optional<ArenaPlan> plan = packArena(requests, format::kBufferAlignment);
  if (!plan)
    return badInput(function.getLoc())
           << "the tensors of " << function.getName() << " need 2^63 bytes or more at one time";

  for (auto [range, offset] : llvm::zip(ranges, plan->offsets))
    range.transient.setOffset(offset);
  return success();
}

} // namespace

LogicalResult planMemory(ModuleOp module) {
  for (auto global : module.getOps<ml_program::GlobalOp>())
    if (failed(checkGlobal(global)))
      return failure();

  SymbolTable symbols(module);
  for (func::FuncOp function : hostFunctionsOf(module)) {
    settleDonations(function, symbols);
    orderForLowPeak(function, symbols);
    reuseDyingOperands(function, symbols);
  }
  for (func::FuncOp function : hostFunctionsOf(module))
    if (failed(bufferize(function, symbols)) || failed(placeTransients(function)))
      return failure();
  return success();
}

} // namespace tegula
