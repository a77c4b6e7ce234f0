#include "compiler/ir/analysis/buffer_uses.h"
#include "compiler/ir/analysis/live_ranges.h"
#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/host_ops.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/verify/forms.h"
#include "compiler/ir/verify/verification.h"
#include "format/kernel_abi.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>
#include <mlir/Dialect/SCF/IR/SCF.h>

#include <algorithm>
#include <limits>
#include <map>
#include <queue>

using namespace mlir;

namespace tegula {
namespace {

bool isBuffer(Value value) {
  return isa<tg::BufferType>(value.getType());
}

/// Control flow carries nothing but allocations.
bool isAllocation(Value buffer) {
  if (Operation *op = buffer.getDefiningOp())
    return isa<tg::AllocateOp, scf::IfOp, scf::ForOp, scf::WhileOp>(op);
  return !isFunctionArgument(buffer);
}

LogicalResult verifyWritable(Operation *op, Value buffer) {
  if (!isBuffer(buffer) || isFunctionArgument(buffer) || buffer.getDefiningOp<tg::ConstantOp>())
    return op->emitOpError("writes to an argument or a constant");
  return success();
}

LogicalResult verifyLaunch(tg::LaunchOp launch, const SymbolTable &symbols) {
  auto kernel = symbols.lookup<func::FuncOp>(launch.getKernel());
  if (!kernel || !kernelKind(kernel))
    return launch.emitOpError("does not name a kernel");
  auto expected = launchOperandsOf(kernel);
  if (expected.size() != launch.getArguments().size())
    return launch.emitOpError("expected ") << expected.size() << " arguments";

  llvm::SmallDenseMap<Value, int> counts;
  for (Value argument : launch.getArguments())
    ++counts[argument];

  for (auto [argument, operand] : llvm::zip(launch.getArguments(), expected)) {
    auto [type, isWritten] = operand;
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (tensor ? !isBuffer(argument) : argument.getType() != type)
      return launch.emitOpError("passes ") << argument.getType() << " for " << type;
    if (isWritten && failed(verifyWritable(launch, argument)))
      return failure();
    if (isWritten && counts[argument] > 1)
      return launch.emitOpError("writes to a buffer that it is given twice");
  }
  return success();
}

LogicalResult verifyReturn(func::ReturnOp op) {
  for (auto [index, value] : llvm::enumerate(op.getOperands())) {
    auto result = value.getDefiningOp<tg::ResultOp>();
    if (!result || result.getIndex() != index)
      return op.emitOpError("expected the buffer of `tg.result ") << index << "`";
  }
  return success();
}

LogicalResult verifyTransient(tg::TransientOp op) {
  constexpr uint64_t kLimit = std::numeric_limits<int64_t>::max();
  if (op.getOffset() > kLimit || op.getSizeBytes() > kLimit - op.getOffset())
    return op.emitOpError("lies outside of any arena");
  if (op.getOffset() % format::kBufferAlignment != 0)
    return op.emitOpError("is not aligned to ") << format::kBufferAlignment << " bytes";
  return success();
}

LogicalResult verifyHostOp(Operation *op, const SymbolTable &symbols) {
  if (llvm::any_of(op->getResultTypes(), llvm::IsaPred<ShapedType>))
    return op->emitOpError("gives a tensor, which planned host code must not hold");

  if (isa<scf::YieldOp, scf::ConditionOp, scf::IfOp, scf::ForOp, scf::WhileOp, tg::ReleaseOp>(op)) {
    for (Value operand : op->getOperands())
      if (isBuffer(operand) && !isAllocation(operand))
        return op->emitOpError("takes a buffer that is not an allocation");
    return success();
  }
  if (auto launch = dyn_cast<tg::LaunchOp>(op))
    return verifyLaunch(launch, symbols);
  if (auto launch = dyn_cast<tg::HostLaunchOp>(op))
    for (Value result : launch.getBuffers().take_back(launch.getSignature().getNumResults()))
      if (failed(verifyWritable(op, result)))
        return failure();
  if (auto start = dyn_cast<tg::StartExchangeOp>(op))
    return verifyWritable(op, start.getReceived());
  if (auto finish = dyn_cast<tg::FinishExchangeOp>(op); finish && !finish.getStart())
    return op->emitOpError("expected the ticket of a `tg.start_exchange`");
  if (auto returnOp = dyn_cast<func::ReturnOp>(op))
    return verifyReturn(returnOp);
  if (auto transient = dyn_cast<tg::TransientOp>(op))
    return verifyTransient(transient);
  if (auto copy = dyn_cast<tg::CopyOp>(op))
    return verifyWritable(op, copy.getDestination());
  if (auto fill = dyn_cast<tg::FillOp>(op))
    return verifyWritable(op, fill.getDestination());

  if (auto size = dyn_cast<tg::ArgumentSizeOp>(op); size && !isFunctionArgument(size.getArgument()))
    return op->emitOpError("expected an argument of the function");
  if (auto state = dyn_cast<tg::StateOp>(op))
    if (!symbols.lookup<ml_program::GlobalOp>(state.getGlobal()))
      return op->emitOpError("does not name a global");
  if (!isa_and_present<arith::ArithDialect, tg::TgDialect>(op->getDialect()))
    return op->emitOpError("is not allowed in planned host code");
  return success();
}

LogicalResult verifyLeftAlone(tg::FinishExchangeOp finish, const SymbolTable &symbols) {
  if (finish.getSent() == finish.getReceived())
    return finish.emitOpError("receives into the buffer that it sends");
  BufferUses uses(finish, symbols);
  for (Operation *op = finish.getStart()->getNextNode(); op != finish; op = op->getNextNode())
    if (uses.conflictsWith(BufferUses(op, symbols)))
      return op->emitOpError("uses a buffer of an exchange that is under way");
  return success();
}

/// Sweeps through time with the live transients in order of address. As long as those are disjoint,
/// a newcomer can only collide with the nearest one that starts below its end.
LogicalResult verifyNoCollisions(func::FuncOp function) {
  std::vector<LiveRange> ranges = liveRangesOf(function);
  std::ranges::sort(ranges, {}, &LiveRange::first);

  using Death = std::pair<int64_t, uint64_t>;
  std::priority_queue<Death, std::vector<Death>, std::greater<>> deaths;
  std::map<uint64_t, tg::TransientOp> live;
  for (auto [transient, first, last] : ranges) {
    for (; !deaths.empty() && deaths.top().first < first; deaths.pop())
      live.erase(deaths.top().second);
    if (transient.getSizeBytes() == 0)
      continue;

    auto above = live.lower_bound(transient.getOffset() + transient.getSizeBytes());
    if (above != live.begin()) {
      tg::TransientOp below = std::prev(above)->second;
      if (below.getOffset() + below.getSizeBytes() > transient.getOffset())
        return transient.emitOpError("overlaps the ")
               << below.getSizeBytes() << " bytes at " << below.getOffset()
               << " while both are live";
    }
    live.emplace(transient.getOffset(), transient);
    deaths.emplace(last, transient.getOffset());
  }
  return success();
}

} // namespace

LogicalResult verifyPlannedForm(ModuleOp module) {
  SymbolTable symbols(module);
  for (func::FuncOp kernel : kernelsOf(module))
    if (failed(verifyDispatchedKernel(kernel)))
      return failure();

  for (func::FuncOp function : hostFunctionsOf(module)) {
    if (!function.getBody().hasOneBlock())
      return function.emitOpError("must have a body of one block");
    if (!llvm::all_of(function.getArgumentTypes(), llvm::IsaPred<tg::BufferType>))
      return function.emitOpError("takes an argument that is not a buffer");

    WalkResult walk = function.getBody().walk(
        [&](Operation *op) { return WalkResult(verifyHostOp(op, symbols)); });
    if (walk.wasInterrupted() || failed(verifyNoCollisions(function)))
      return failure();
    walk = function.walk(
        [&](tg::FinishExchangeOp finish) { return WalkResult(verifyLeftAlone(finish, symbols)); });
    if (walk.wasInterrupted())
      return failure();
  }
  return success();
}

} // namespace tegula
