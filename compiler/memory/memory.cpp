#include "compiler/memory/memory.h"

#include "compiler/ir/analysis/live_ranges.h"
#include "compiler/ir/analysis/size_bounds.h"
#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/host_ops.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/verify/forms.h"
#include "compiler/memory/arena.h"
#include "compiler/memory/block_planner.h"
#include "compiler/memory/double_loops.h"
#include "compiler/memory/order.h"
#include "compiler/memory/overlap.h"
#include "compiler/memory/overwrite.h"
#include "format/kernel_abi.h"

#include <mlir/Dialect/MLProgram/IR/MLProgram.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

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

LogicalResult checkSizeExists(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (type && !staticFactorOf(type))
    return badInput(value.getLoc()) << "expected a tensor of under 2^63 bytes, got " << type;
  return success();
}

bool hasKnownSizes(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  auto argument = dyn_cast<BlockArgument>(value);
  if (!type || (argument && isa<func::FuncOp>(argument.getOwner()->getParentOp())))
    return true;
  return llvm::all_of(llvm::seq(type.getRank()),
                      [&](int64_t dimension) { return !knownSize(value, dimension).isNull(); });
}

/// Everything that could make planning fail, so that the planner itself cannot.
LogicalResult checkPlannable(Operation *op) {
  for (Value result : op->getResults())
    if (failed(checkSizeExists(result)))
      return failure();

  if (!isa<tg::ReshapeOp, tg::DispatchOp>(op) && !llvm::all_of(op->getOperands(), hasKnownSizes))
    return op->emitOpError("uses a tensor whose sizes are not known");
  if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    int64_t dimension = dim.getConstantIndex().value_or(-1);
    if (dimension < 0 || dimension >= cast<ShapedType>(dim.getSource().getType()).getRank())
      return badInput(op->getLoc()) << "expected a constant dimension within the tensor's rank";
  }
  if (auto extract = dyn_cast<tensor::ExtractOp>(op))
    if (isa<ComplexType>(extract.getType()) || elementSizeBytes(extract.getType()) > 8)
      return badInput(op->getLoc()) << "host code cannot hold a scalar of " << extract.getType();
  return success();
}

/// The types of the tensors stay behind in attributes.
void retypeSignature(func::FuncOp function) {
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    if (!function.getArgAttr(index, kCallerTypeAttr))
      function.setArgAttr(index, kCallerTypeAttr, TypeAttr::get(type));
  for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
    if (!function.getResultAttr(index, kCallerTypeAttr))
      function.setResultAttr(index, kCallerTypeAttr, TypeAttr::get(type));

  Type buffer = tg::BufferType::get(function.getContext());
  function.setType(FunctionType::get(function.getContext(),
                                     SmallVector<Type>(function.getNumArguments(), buffer),
                                     SmallVector<Type>(function.getNumResults(), buffer)));
}

/// Drops what the planner made in case of need, such as the buffer of a splat.
void eraseUnused(func::FuncOp function) {
  SmallVector<Operation *> ops;
  function.getBody().walk([&](Operation *op) { ops.push_back(op); });
  for (Operation *op : llvm::reverse(ops))
    if (op->getNumRegions() == 0 && isOpTriviallyDead(op))
      op->erase();
}

/// Rewrites `function` to the planned form, but for the offsets of its transients, which are zero.
LogicalResult bufferize(func::FuncOp function, const SymbolTable &symbols) {
  for (Value argument : function.getArguments())
    if (failed(checkSizeExists(argument)))
      return failure();
  if (function.getBody()
          .walk([](Operation *op) { return WalkResult(checkPlannable(op)); })
          .wasInterrupted())
    return failure();

  bypassUnchangedCarries(function);
  delayUpdates(function, symbols);
  FunctionPlan plan(function, symbols);

  retypeSignature(function);
  Block &from = function.front();
  Block &to = function.getBody().emplaceBlock();
  for (auto [argument, type] : llvm::zip(from.getArguments(), function.getArgumentTypes()))
    to.addArgument(type, argument.getLoc());
  BlockPlanner(plan, from, to).planFunction();

  from.erase();
  eraseUnused(function);
  return success();
}

/// An allocation with a bound takes that much of the arena. A smaller call touches less of it.
/// Unless the user has set limits, only a small one does, whose size needs no check either.
void reserveBoundedAllocations(func::FuncOp function) {
  constexpr int64_t kMostUnaskedBytes = int64_t{1} << 20;
  bool hasLimits = llvm::any_of(llvm::seq(function.getNumArguments()), [&](unsigned at) {
    return function.getArgAttr(at, kLargestShapeAttr);
  });

  SmallVector<tg::AllocateOp> allocations;
  function.walk([&](tg::AllocateOp allocation) { allocations.push_back(allocation); });
  if (allocations.empty())
    return;

  SizeBounds bounds(function);
  for (tg::AllocateOp allocation : allocations) {
    std::optional<int64_t> sizeBytes = bounds.largest(allocation.getSizeBytes());
    SmallVector<Operation *> users(allocation->getUsers());
    auto usesInPlace =
        llvm::IsaPred<tg::LaunchOp, tg::HostLaunchOp, tg::StartExchangeOp, tg::FinishExchangeOp,
                      tg::CopyOp, tg::FillOp, tg::LoadOp, tg::ReleaseOp>;
    if (!sizeBytes || !llvm::all_of(users, usesInPlace))
      continue;

    auto product = allocation.getSizeBytes().getDefiningOp<tg::SizeProductOp>();
    bool cannotFail = product && llvm::all_of(product.getSizes(), [&](Value size) {
                        return bounds.isNeverNegative(size);
                      });
    if (!hasLimits && (!cannotFail || *sizeBytes > kMostUnaskedBytes))
      continue;

    for (Operation *release : llvm::filter_to_vector(users, llvm::IsaPred<tg::ReleaseOp>))
      release->erase();
    OpBuilder builder(allocation);
    allocation->replaceAllUsesWith(
        tg::TransientOp::create(builder, allocation.getLoc(), allocation.getType(), *sizeBytes, 0));
    allocation.erase();
    if (cannotFail && product->use_empty())
      product.erase();
  }
}

LogicalResult placeTransients(func::FuncOp function) {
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
    if (doubleLoops(function, symbols))
      reuseDyingOperands(function, symbols);
  }
  for (func::FuncOp function : hostFunctionsOf(module)) {
    if (failed(bufferize(function, symbols)))
      return failure();
    reserveBoundedAllocations(function);
    overlapExchanges(function, symbols);
    if (failed(placeTransients(function)))
      return failure();
  }
  return success();
}

} // namespace tegula
