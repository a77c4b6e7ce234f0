#include "compiler/backend/footprint.h"

#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/ir/dialect/donation.h"
#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/host_ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/dialect/tracing.h"
#include "compiler/ir/verify/forms.h"

#include <llvm/Support/CheckedArithmetic.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>
#include <mlir/Dialect/SCF/IR/SCF.h>

#include <algorithm>

using namespace mlir;

namespace tegula {
namespace {

using Size = std::optional<int64_t>;

void add(Size &total, Size more) {
  total = total && more ? llvm::checkedAdd(*total, *more) : std::nullopt;
}

/// A constant is mapped, and takes memory only once it is read. An immutable global is a weight
/// that loading makes, whichever function is then called.
Size residentBytesOf(func::FuncOp function, BlobTable &blobs) {
  Size bytes = 0;
  DenseSet<uint32_t> counted;
  function.walk([&](Operation *op) {
    if (auto constant = dyn_cast<tg::ConstantOp>(op))
      if (uint32_t blob = blobs.add(constant.getValue()); counted.insert(blob).second)
        add(bytes, blobs.blobs()[blob].size());
  });

  for (auto global : function->getBlock()->getOps<ml_program::GlobalOp>())
    add(bytes, staticSizeBytes(cast<RankedTensorType>(global.getType())));
  return bytes;
}

/// Each buffer that a loop around it carries may be one from an earlier round.
Size largestBytesOf(tg::AllocateOp allocation, const SizeBounds &bounds) {
  int64_t copies = 1;
  for (Operation *op = allocation->getParentOp(); op; op = op->getParentOp())
    if (isa<scf::ForOp, scf::WhileOp>(op))
      copies += llvm::count_if(op->getOperandTypes(), llvm::IsaPred<tg::BufferType>);
  Size bytes = bounds.largest(allocation.getSizeBytes());
  return bytes ? llvm::checkedMul(*bytes, copies) : std::nullopt;
}

/// For `Step` in module.fbs.
std::string workOf(Operation *step) {
  if (auto start = dyn_cast<tg::StartExchangeOp>(step))
    return "start " + start.getKind().str();
  if (auto finish = dyn_cast<tg::FinishExchangeOp>(step))
    return "finish " + finish.getStart().getKind().str();
  if (auto call = dyn_cast<tg::HostLaunchOp>(step))
    return "host " + call.getFunction().str();
  auto launch = dyn_cast<tg::LaunchOp>(step);
  return (launch ? launch.getKernel() : step->getName().stripDialect()).str();
}

void describeTimeline(const Timeline &timeline, format::MemoryMapT &map) {
  for (Operation *step : timeline.steps) {
    format::StepT &described = *map.steps.emplace_back(std::make_unique<format::StepT>());
    described.work = workOf(step);
    described.name = userNameAt(step->getLoc());
    if (auto name = step->getAttrOfType<StringAttr>(kTracedAsAttr))
      described.traced_as = name.str();
    for (Operation *op = step; op; op = op->getParentOp())
      described.loop_depth += isa<scf::ForOp, scf::WhileOp>(op) ? 1 : 0;
  }
  for (const Timeline::Tensor &tensor : timeline.tensors) {
    auto transient = dyn_cast<tg::TransientOp>(tensor.reservation);
    map.transients.emplace_back(tensor.sizeBytes, transient ? transient.getOffset() : -1,
                                tensor.first, tensor.last, tensor.uses.front());
  }
}

} // namespace

Footprint footprintOf(func::FuncOp function, BlobTable &blobs) {
  SizeBounds bounds(function);
  Footprint footprint;
  footprint.residentBytes = residentBytesOf(function, blobs);
  for (unsigned index : llvm::seq(function.getNumArguments()))
    if (!donatedTo(function, index))
      add(footprint.argumentBytes, staticSizeBytes(largestTypeOf(function, index)));

  function.walk([&](Operation *op) {
    if (auto transient = dyn_cast<tg::TransientOp>(op)) {
      auto end = static_cast<int64_t>(transient.getOffset() + transient.getSizeBytes());
      footprint.arenaBytes = std::max(footprint.arenaBytes, end);
    } else if (auto allocation = dyn_cast<tg::AllocateOp>(op)) {
      add(footprint.transientBytes, largestBytesOf(allocation, bounds));
    } else if (auto result = dyn_cast<tg::ResultOp>(op)) {
      Type type =
          function.getResultAttrOfType<TypeAttr>(result.getIndex(), kCallerTypeAttr).getValue();
      add(footprint.resultBytes,
          bounds.largestBytes(cast<RankedTensorType>(type), result.getSizes()));
    } else if (auto launch = dyn_cast<tg::LaunchOp>(op); launch && launch.getScratchBytes()) {
      Size bytes = bounds.largest(launch.getScratchBytes());
      Size &largest = footprint.scratchBytes;
      largest = largest && bytes ? std::max(largest, bytes) : std::nullopt;
    }
  });
  add(footprint.transientBytes, footprint.arenaBytes);

  footprint.peakBytes = footprint.residentBytes;
  for (Size part : {footprint.argumentBytes, footprint.resultBytes, footprint.transientBytes,
                    footprint.scratchBytes})
    add(footprint.peakBytes, part);
  return footprint;
}

std::string nameOf(const Timeline::Tensor &tensor, const Timeline &timeline) {
  Operation *writer = timeline.steps[tensor.uses.front()];
  std::string name = userNameAt(writer->getLoc());
  return name.empty() ? workOf(writer) : name;
}

LogicalResult describeMemory(func::FuncOp function, BlobTable &blobs, format::ProgramT &program) {
  Footprint footprint = footprintOf(function, blobs);
  program.arena_bytes = footprint.arenaBytes;
  program.transient_bytes = footprint.transientBytes.value_or(-1);
  program.peak_bytes = footprint.peakBytes.value_or(-1);
  program.scratch_bytes = footprint.scratchBytes.value_or(-1);

  program.memory_map = std::make_unique<format::MemoryMapT>();
  format::MemoryMapT &map = *program.memory_map;
  map.resident_bytes = footprint.residentBytes.value_or(-1);
  map.argument_bytes = footprint.argumentBytes.value_or(-1);
  map.result_bytes = footprint.resultBytes.value_or(-1);
  describeTimeline(timelineOf(function, SizeBounds(function)), map);

  if (auto budget = function->getAttrOfType<IntegerAttr>(kBudgetAttr)) {
    program.budget_bytes = budget.getInt();
    if (program.peak_bytes < 0 || program.peak_bytes > program.budget_bytes)
      return function.emitOpError("needs more memory than its budget");
  }
  return success();
}

} // namespace tegula
