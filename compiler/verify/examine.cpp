#include "compiler/verify/examine.h"

#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/dialect/narrowed.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/index/views.h"
#include "compiler/verify/joined_run.h"
#include "compiler/verify/lockstep.h"
#include "compiler/verify/losses.h"
#include "compiler/verify/reference/team.h"
#include "compiler/verify/sensitivity.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>

using namespace mlir;
using tegula::runtime::Result;

namespace tegula::verify {
namespace {

using reference::ErrorModel;
using reference::Interpreter;

/// docs/numerics.md lets it spread a NaN or an infinity to neighbours.
constexpr StringLiteral kSpreadingStep = "use-winograd";

/// What the reference makes of a call.
struct Answer {
  /// Of one process after the other.
  Tensors results;
  bool isAdrift = false;
  /// Whether the errors are no longer only bounds.
  bool isMeasured = false;
};

Result<Answer> interpret(const Snapshot &snapshot, const Build &build, const Call &call,
                         const Interpreter::Observer &observer = {},
                         const Interpreter::Filter &filter = {}) {
  Answer answer;
  ByRank all(build.processes.size());
  auto makeCalls = [&](reference::Member &member) -> runtime::Status {
    uint32_t rank = member.rank();
    Interpreter interpreter(*snapshot.program, build.processes[rank].weights, ErrorModel::Likely);
    interpreter.setMember(member);
    interpreter.setObserver(observer);
    interpreter.setFilter(filter);
    for (int number = 0; number < call.count; ++number) {
      TEGULA_ASSIGN(Tensors results,
                    interpreter.call(snapshot.function(call.function), call.arguments[rank]));
      for (const Tensor &result : results)
        all[rank].push_back(interpreter.isAdrift() ? result.doubted() : result);
    }
    answer.isAdrift |= interpreter.isAdrift();
    return {};
  };
  TEGULA_TRY(reference::runTogether(all.size(), makeCalls));

  // What one process has made while adrift may have reached any other.
  for (const Tensors &results : all)
    for (const Tensor &result : results)
      answer.results.push_back(answer.isAdrift && all.size() > 1 ? result.doubted() : result);
  return answer;
}

/// From the results of all processes.
Tensors resultsOf(uint32_t rank, const Build &build, ArrayRef<Tensor> all) {
  size_t count = all.size() / build.processes.size();
  return all.slice(count * rank, count).vec();
}

std::optional<std::string> findDifferenceInAny(const Build &build, const Tensors &got,
                                               const Tensors &expected, Coverage &coverage) {
  for (uint32_t rank = 0; rank < build.processes.size(); ++rank)
    if (auto difference =
            findDifference(resultsOf(rank, build, got), resultsOf(rank, build, expected), coverage))
      return nameOfRank(build, rank) + *difference;
  return std::nullopt;
}

/// Measures the errors, if their bounds leave many results open. Not where a branch or a loop's end
/// was in doubt, since the experiment might then never end.
Answer sharpen(Answer answer, const Snapshot &snapshot, const Build &build, const Call &call) {
  constexpr double kMostLeftOpen = 0.01;
  if (answer.isAdrift || vagueShareOf(answer.results) <= kMostLeftOpen)
    return answer;

  auto run = [&](const Interpreter::Filter &filter) -> Result<Tensors> {
    TEGULA_ASSIGN(Answer shaken, interpret(snapshot, build, call, {}, filter));
    return shaken.results;
  };
  return {.results = withMeasuredErrors(answer.results, run), .isMeasured = true};
}

size_t opCountOf(ModuleOp program) {
  size_t count = 0;
  program.walk([&](Operation *) { ++count; });
  return count;
}

/// The last snapshot that must still give the source's answer.
size_t lastComparable(const Build &build, bool hasOddities) {
  ArrayRef<Snapshot> snapshots = build.snapshots;
  for (size_t number = 1; number < snapshots.size() && hasOddities; ++number)
    if (snapshots[number].step == kSpreadingStep &&
        opCountOf(*snapshots[number].program) != opCountOf(*snapshots[number - 1].program))
      return number - 1;
  return snapshots.size() - 1;
}

/// The snapshot in which something has just been narrowed, or else 0.
size_t findNarrowing(const Build &build) {
  auto isOriginal = [](Operation *op) { return op->hasAttr(kNarrowedAttr); };
  for (auto [number, snapshot] : llvm::enumerate(build.snapshots))
    if (snapshot.step == kNarrowingStep && anyOpIn(*snapshot.program, isOriginal))
      return number;
  return 0;
}

/// The first step, from snapshot `first` to `last`, after which the reference no longer gives
/// `expected`.
std::optional<Finding> findFaultyStep(const Build &build, const Call &call, const Answer &expected,
                                      size_t first, size_t last) {
  auto differenceAt = [&](size_t number) -> std::optional<std::string> {
    Result<Answer> got = interpret(build.snapshots[number], build, call);
    if (!got.ok())
      return "the call fails: " + got.status().message();
    if (expected.isMeasured && !got->isAdrift)
      got->results = withErrorsWithin(got->results, expected.results);
    Coverage ignored;
    return findDifferenceInAny(build, got->results, expected.results, ignored);
  };

  size_t right = first;
  size_t wrong = last;
  std::optional<std::string> difference = differenceAt(wrong);
  if (!difference)
    return std::nullopt;
  while (wrong - right > 1) {
    size_t middle = (right + wrong) / 2;
    std::optional<std::string> found = differenceAt(middle);
    (found ? wrong : right) = middle;
    difference = found ? found : difference;
  }

  const Snapshot &snapshot = build.snapshots[wrong];
  return Finding{snapshot.step,
                 {snapshot.function(call.function).getLoc(),
                  "step " + snapshot.step + " changes the answer: " + *difference}};
}

/// The operands of all ops but those that stand for constants, in order.
SmallVector<Value> operandsOfWork(func::FuncOp function) {
  SmallVector<Value> operands;
  function.walk([&](Operation *op) {
    if (!isa<func::CallOp, tg::ReshapeOp>(op))
      llvm::append_range(operands, llvm::map_range(op->getOperands(), withoutReshapes));
  });
  return operands;
}

std::optional<Tensor> constantOf(Value value, const reference::Weights &weights) {
  if (auto load = value.getDefiningOp<ml_program::GlobalLoadConstOp>())
    if (auto weight = weights.find(load.getGlobal().getLeafReference()); weight != weights.end())
      return weight->second;
  if (auto constant = value.getDefiningOp<arith::ConstantOp>())
    if (auto elements = dyn_cast<ElementsAttr>(constant.getValue()))
      return Tensor::ofConstant(elements);
  return std::nullopt;
}

/// Where a step did nothing but put constants in the place of calls: each call's results, with the
/// constants that they became.
using Replacements = llvm::MapVector<Operation *, llvm::SmallMapVector<unsigned, Value, 1>>;

Replacements findReplacedCalls(func::FuncOp before, func::FuncOp after) {
  SmallVector<Value> earlier = operandsOfWork(before);
  SmallVector<Value> later = operandsOfWork(after);
  Replacements replacements;
  if (earlier.size() != later.size())
    return replacements;

  for (auto [old, now] : llvm::zip_equal(earlier, later)) {
    if (!old.getDefiningOp<func::CallOp>() || now.getDefiningOp<func::CallOp>())
      continue;
    replacements[old.getDefiningOp()][cast<OpResult>(old).getResultNumber()] = now;
  }
  return replacements;
}

/// One wrong weight among millions may barely move the results, so each is looked at.
Result<std::optional<Finding>> checkConstants(const Snapshot &before, const Snapshot &after,
                                              const Build &build, uint32_t rank,
                                              StringRef function) {
  const reference::Weights &weights = build.processes[rank].weights;
  Interpreter interpreter(*before.program, weights, ErrorModel::Worst);
  for (auto &[op, constants] :
       findReplacedCalls(before.function(function), after.function(function))) {
    auto call = cast<func::CallOp>(op);
    Tensors arguments;
    for (Value operand : call.getOperands())
      if (std::optional<Tensor> constant = constantOf(operand, weights))
        arguments.push_back(*constant);
    if (arguments.size() != call.getNumOperands())
      continue;
    TEGULA_ASSIGN(Tensors expected, interpreter.call(before.function(call.getCallee()), arguments));

    for (auto [number, value] : constants) {
      std::optional<Tensor> got = constantOf(value, weights);
      const Tensor &wanted = expected[number];
      Coverage ignored;
      if (auto difference =
              got ? findDifference(got->viewAs(wanted.element(), wanted.shape()), wanted, ignored)
                  : std::nullopt)
        return std::optional(
            Finding{after.step,
                    {call.getLoc(), nameOfRank(build, rank) + "step " + after.step +
                                        " makes a wrong constant of " + describeType(wanted) +
                                        ": " + *difference}});
    }
  }
  return std::optional<Finding>();
}

bool hasState(ModuleOp program) {
  return llvm::any_of(program.getOps<ml_program::GlobalOp>(),
                      [](ml_program::GlobalOp global) { return global.getIsMutable(); });
}

} // namespace

Result<Report> examine(const Build &build, const std::string &function, const ByRank &arguments,
                       size_t threadCount) {
  const Snapshot &source = build.snapshots.front();
  Call call{function, arguments, hasState(*source.program) ? 2 : 1};
  TEGULA_ASSIGN(Answer expected, interpret(source, build, call));
  expected = sharpen(std::move(expected), source, build, call);

  Report report;
  size_t narrowing = findNarrowing(build);
  if (narrowing > 0) {
    report.finding = findFaultyStep(build, call, expected, 0, narrowing - 1);
    if (report.finding)
      return report;

    Losses losses;
    TEGULA_ASSIGN(Answer narrowed, interpret(build.snapshots[narrowing], build, call,
                                             std::bind_front(&Losses::observe, &losses)));
    for (uint32_t rank = 0; rank < build.processes.size(); ++rank)
      losses.compareResults(resultsOf(rank, build, narrowed.results),
                            resultsOf(rank, build, expected.results));
    report.losses = losses.describe();
    expected = sharpen(std::move(narrowed), build.snapshots[narrowing], build, call);
  }

  Result<std::vector<History>> histories = runInLockstep(build, call, threadCount, report);
  if (report.finding)
    return report;
  if (!histories.ok() && histories.status().code() != runtime::StatusCode::BadInput)
    return histories.status();

  Tensors results;
  for (uint32_t rank = 0; rank < build.processes.size() && !report.finding; ++rank) {
    if (histories.ok()) {
      llvm::append_range(results, (*histories)[rank].results);
      TEGULA_ASSIGN(report.finding,
                    checkJoined(build, call, rank, (*histories)[rank], threadCount));
    }
    for (size_t number = 1; number < build.snapshots.size() && !report.finding; ++number) {
      TEGULA_ASSIGN(report.finding, checkConstants(build.snapshots[number - 1],
                                                   build.snapshots[number], build, rank, function));
    }
  }
  if (report.finding || (histories.ok() && !findDifferenceInAny(build, results, expected.results,
                                                                report.resultCoverage)))
    return report;

  report.finding = findFaultyStep(build, call, expected, narrowing,
                                  lastComparable(build, !report.oddities.empty()));
  if (!report.finding && !histories.ok())
    return histories.status();

  int64_t count = 0;
  for (const Tensor &result : expected.results)
    count += result.size();
  report.resultCoverage = {count, count};
  return report;
}

} // namespace tegula::verify
