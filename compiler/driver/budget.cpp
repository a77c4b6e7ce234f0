#include "compiler/driver/budget.h"

#include "compiler/backend/footprint.h"
#include "compiler/dispatch/dispatch.h"
#include "compiler/graph/slice/slice.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/index/index_maps.h"
#include "runtime/base/tensor_type.h"

#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/IRMapping.h>

#include <array>

using namespace mlir;

namespace tegula {
namespace {

using runtime::describeSize;

/// Each round can put one more loop around an op.
constexpr int kMostRounds = 6;
/// Slicing tries to leave scratch for this many workers, in at most a part of the free memory.
constexpr int64_t kWorkersPlannedFor = 16;
constexpr int64_t kScratchShare = 4;
constexpr size_t kTensorsShown = 5;

constexpr std::array<std::pair<StringLiteral, double>, 14> kUnits = {{
    {"", 1},
    {"B", 1},
    {"KiB", 0x1p10},
    {"MiB", 0x1p20},
    {"GiB", 0x1p30},
    {"TiB", 0x1p40},
    {"K", 0x1p10},
    {"M", 0x1p20},
    {"G", 0x1p30},
    {"T", 0x1p40},
    {"kB", 1e3},
    {"MB", 1e6},
    {"GB", 1e9},
    {"TB", 1e12},
}};

/// A function in the graph form, and what compiling it gives.
struct Trial {
  OwningOpRef<func::FuncOp> graph;
  OwningOpRef<ModuleOp> compiled;
  Footprint footprint;
  Timeline timeline;
  /// For each step, the op of `graph` that it came from, where that has loops to cut.
  std::vector<Operation *> origins;

  int64_t peakBytes() const {
    return footprint.peakBytes.value_or(std::numeric_limits<int64_t>::max());
  }
  /// What slicing cannot shrink.
  int64_t fixedBytes() const { return peakBytes() - footprint.transientBytes.value_or(0); }
};

/// The best that a search has seen.
struct Outcome {
  OwningOpRef<func::FuncOp> graph;
  Footprint footprint;
  std::string largestTensors;
};

bool hasLoops(Operation *op) {
  return hasIndexMaps(op) || isa<tg::SortOp, tg::ScanOp, tensor::InsertSliceOp>(op);
}

std::string describeLargest(const Timeline &timeline) {
  std::string text;
  SmallVector<const Timeline::Tensor *> live = timeline.liveAt(timeline.peakStep());
  for (const Timeline::Tensor *tensor : ArrayRef(live).take_front(kTensorsShown))
    text += "\n    " + describeSize(tensor->sizeBytes) + "  " + nameOf(*tensor, timeline);
  return text;
}

class BudgetFitter {
public:
  BudgetFitter(func::FuncOp function, int64_t budgetBytes, const Compilation &compilation)
      : function_(function), budgetBytes_(budgetBytes), compilation_(compilation) {}

  LogicalResult run() {
    FailureOr<Trial> first = measure(function_.clone());
    if (failed(first))
      return failure();
    if (!first->footprint.peakBytes)
      return refuseUnbounded();

    int64_t freeBytes = std::max<int64_t>(budgetBytes_ - first->fixedBytes(), 0);
    int64_t spareBytes = std::min(first->footprint.scratchBytes.value_or(0),
                                  freeBytes / kScratchShare / (kWorkersPlannedFor - 1)) *
                         (kWorkersPlannedFor - 1);
    FailureOr<Outcome> outcome = search(std::move(*first), budgetBytes_ - spareBytes, false);

    // Slicing as finely as possible does not depend on the budget. So the peak that it reaches
    // can be promised to the user.
    if (succeeded(outcome) && !fits(*outcome)) {
      first = measure(function_.clone());
      if (failed(first))
        return failure();
      outcome = search(std::move(*first), budgetBytes_, true);
    }
    if (failed(outcome))
      return failure();
    if (!fits(*outcome))
      return refuse(*outcome);

    function_.getBody().takeBody(outcome->graph->getBody());
    function_->setAttr(kBudgetAttr, Builder(function_).getI64IntegerAttr(budgetBytes_));
    return success();
  }

private:
  bool fits(const Outcome &outcome) const { return outcome.footprint.peakBytes <= budgetBytes_; }

  FailureOr<Trial> measure(OwningOpRef<func::FuncOp> graph) {
    Trial trial;
    trial.graph = std::move(graph);
    trial.compiled = ModuleOp::create(function_.getLoc());
    auto builder = OpBuilder::atBlockEnd(trial.compiled->getBody());
    for (Operation &op : *function_->getBlock())
      if (!isa<func::FuncOp>(op))
        builder.clone(op);

    // A launch has the location of its kernel's seed, so a location can lead back to the graph.
    IRMapping copies;
    auto copy = cast<func::FuncOp>(builder.clone(**trial.graph, copies));
    trial.graph->walk([&](Operation *op) {
      if (hasLoops(op))
        copies.lookup(op)->setLoc(OpaqueLoc::get<Operation *>(op, op->getLoc()));
    });
    if (failed(runStages(*trial.compiled, Form::Graph, Form::Kernel, compilation_)))
      return failure();

    trial.footprint = footprintOf(copy, blobs_);
    trial.timeline = timelineOf(copy, SizeBounds(copy));
    for (Operation *step : trial.timeline.steps)
      trial.origins.push_back(OpaqueLoc::getUnderlyingLocationOrNull<Operation *>(step->getLoc()));
    return trial;
  }

  /// The bytes that may be live for the peak to be `goalBytes`, if the arena keeps its gaps.
  static int64_t allowanceFor(const Trial &trial, int64_t goalBytes) {
    auto live = static_cast<double>(trial.timeline.liveBytes()[trial.timeline.peakStep()]);
    auto room = static_cast<double>(goalBytes - trial.fixedBytes());
    return static_cast<int64_t>(room * live /
                                static_cast<double>(trial.footprint.transientBytes.value_or(1)));
  }

  /// Slices until the peak is within `goalBytes`, or stops falling.
  FailureOr<Outcome> search(Trial trial, int64_t goalBytes, bool isFinest) {
    Outcome best;
    for (int round = 0, setbacks = 0; setbacks < 2; ++round) {
      if (!best.graph || trial.peakBytes() < best.footprint.peakBytes)
        best = {trial.graph->clone(), trial.footprint, describeLargest(trial.timeline)};
      else
        ++setbacks;

      if (trial.peakBytes() <= goalBytes || round == kMostRounds || !trial.footprint.peakBytes ||
          trial.timeline.tensors.empty() || (!isFinest && trial.fixedBytes() > goalBytes) ||
          !sliceToFit(*trial.graph, trial.timeline, trial.origins,
                      isFinest ? 0 : allowanceFor(trial, goalBytes)))
        break;

      FailureOr<Trial> next = measure(std::move(trial.graph));
      if (failed(next))
        return failure();
      trial = std::move(*next);
    }
    return best;
  }

  LogicalResult refuseUnbounded() {
    InFlightDiagnostic error = badInput(UnknownLoc::get(function_.getContext()));
    error << "--memory-budget: function " << function_.getName();
    for (unsigned argument : llvm::seq(function_.getNumArguments()))
      if (RankedTensorType type = largestTypeOf(function_, argument); !type.hasStaticShape())
        return error << ": argument " << argument << " is a " << type
                     << ", so give its largest sizes as --max-input-shape " << argument << "=SHAPE";
    return error << " has a size without a bound: one that is read from a tensor or changed by a "
                    "loop";
  }

  LogicalResult refuse(const Outcome &best) {
    const Footprint &footprint = best.footprint;
    auto size = [](std::optional<int64_t> bytes) { return describeSize(bytes.value_or(0)); };
    InFlightDiagnostic error = resourceFailure(UnknownLoc::get(function_.getContext()));
    error << "function " << function_.getName() << " does not fit in " << size(budgetBytes_)
          << "; the smallest budget that it fits is --memory-budget="
          << footprint.peakBytes.value_or(0) << " (" << size(footprint.peakBytes) << ")"
          << "\n  weights and state: " << size(footprint.residentBytes)
          << "\n  arguments: " << size(footprint.argumentBytes)
          << "\n  results: " << size(footprint.resultBytes)
          << "\n  scratch: " << size(footprint.scratchBytes)
          << "\n  transients: " << size(footprint.transientBytes);
    if (!best.largestTensors.empty())
      error << ", of which the largest at the peak are" << best.largestTensors;
    return error;
  }

  func::FuncOp function_;
  int64_t budgetBytes_;
  const Compilation &compilation_;
  BlobTable blobs_;
};

} // namespace

FailureOr<int64_t> parseBudget(StringRef text, MLIRContext &context) {
  StringRef number = text.take_while([](char next) { return llvm::isDigit(next) || next == '.'; });
  StringRef unit = text.drop_front(number.size()).trim();
  double amount = 0;
  if (!number.empty() && !number.getAsDouble(amount))
    for (auto [name, bytes] : kUnits)
      if (unit.equals_insensitive(name) && amount * bytes < 0x1p61)
        return static_cast<int64_t>(amount * bytes);
  return badInput(UnknownLoc::get(&context))
         << "--memory-budget: expected a size such as 6GiB, 500MB or 4096, got '" << text << "'";
}

LogicalResult fitBudget(ModuleOp module, int64_t budgetBytes, const Compilation &compilation) {
  OwningOpRef<ModuleOp> input = module.clone();
  std::string command = "compile %s --compile-from=graph -o %t " + compilation.target.flags() +
                        " --memory-budget=" + std::to_string(budgetBytes);

  return compilation.monitor.run({"fit-budget", Fault::Bug, *input, command}, [&] {
    if (failed(carrySizes(module)))
      return failure();
    for (func::FuncOp function : hostFunctionsOf(module))
      if (function.isPublic() && failed(BudgetFitter(function, budgetBytes, compilation).run()))
        return failure();
    compilation.monitor.dumpAfter("fit-budget", module);
    return verifyForm(module, Form::Graph);
  });
}

} // namespace tegula
