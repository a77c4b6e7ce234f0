#include "compiler/driver/pipeline.h"

#include "compiler/backend/kernel_descriptions.h"
#include "compiler/dispatch/debugging.h"
#include "compiler/dispatch/dispatch.h"
#include "compiler/driver/bind_rank.h"
#include "compiler/driver/defer_constants.h"
#include "compiler/driver/evaluate_constants.h"
#include "compiler/graph/cut_shards_first.h"
#include "compiler/graph/graph.h"
#include "compiler/graph/parallel/parallel.h"
#include "compiler/graph/split_scatters.h"
#include "compiler/ir/dialect/narrowed.h"
#include "compiler/ir/dialect/one_core.h"
#include "compiler/ir/verify/forms.h"
#include "compiler/kernel/cpu/join/join.h"
#include "compiler/kernel/kernel.h"
#include "compiler/memory/memory.h"

#include <mlir/IR/Verifier.h>

using namespace mlir;

namespace tegula {
namespace {

template <LogicalResult (*Function)(ModuleOp)>
LogicalResult forAnyTarget(ModuleOp module, const Compilation &) {
  return Function(module);
}

template <LogicalResult (*Function)(ModuleOp)>
LogicalResult forCpus(ModuleOp module, const Compilation &compilation) {
  return compilation.target.isGpu() ? success() : Function(module);
}

template <LogicalResult (*Function)(ModuleOp, const Machine &)>
LogicalResult forTarget(ModuleOp module, const Compilation &compilation) {
  return Function(module, compilation.target);
}

LogicalResult winogradOnCpus(ModuleOp module, const Compilation &compilation) {
  return compilation.target.isGpu()
             ? success()
             : useWinograd(module, compilation.target, compilation.hasMemoryBudget);
}

LogicalResult import(ModuleOp module, const Compilation &compilation) {
  if (failed(demoteTypes(module, compilation.demotions)))
    return failure();
  if (!compilation.target.isGpu() && !compilation.target.isInterpreted)
    module->setAttr(kSharesTurnsAttr, UnitAttr::get(module.getContext()));
  return importModel(module, compilation.importOptions);
}

LogicalResult fuse(ModuleOp module, const Compilation &compilation) {
  const Target &target = compilation.target;
  return formDispatches(module, {.fuses = !compilation.debug.noFusion,
                                 .sharesAnyKeys = target.isGpu(),
                                 .joinsStages = !target.isGpu() && !target.isInterpreted,
                                 .computesMasks = target.isGpu()});
}

LogicalResult traceAndBreak(ModuleOp module, const Compilation &compilation) {
  const DebugSwitches &debug = compilation.debug;
  if (debug.traceDispatches)
    traceDispatches(module);
  return debug.breakDispatch ? breakAtDispatch(module, *debug.breakDispatch) : success();
}

/// A step that any of those switches leaves out.
template <bool DebugSwitches::*...Switches>
Step unless(Step step) {
  step.isSwitchedOff = [](const DebugSwitches &debug) { return ((debug.*Switches) || ...); };
  return step;
}

constexpr auto kNoTiling = &DebugSwitches::noDataTiling;
constexpr auto kNoEvaluation = &DebugSwitches::noConstantEvaluation;

std::vector<Stage> makeStages() {
  const Step simplify = {"simplify-graph", "Fold, share and remove ops",
                         forAnyTarget<simplifyGraph>};

  std::vector<Step> imported = {
      {"import-model", "Lower a model to the graph form", import, Fault::BadInput},
  };
  std::vector<Step> graph = {
      {"bind-rank", "Make the rank of the process a weight", forAnyTarget<bindRank>},
      {"keep-order", "Take each combiner's steps as they are written", forCpus<keepOrder>},
      simplify,
      {"cut-shards-first", "Slice weights by the rank before they are widened",
       forAnyTarget<cutShardsFirst>},
      {"regroup-steps", "Find the combiners that threads may share", forTarget<regroupSteps>},
      {"unroll-loops", "Write out short loops over large tensors", forAnyTarget<unrollLoops>},
      {"widen-totals", "Keep rounding errors from piling up", forAnyTarget<widenTotals>},
      simplify,
      unless<kNoEvaluation>(
          {"fold-scales", "Fold batch norms into weights", forAnyTarget<foldScales>}),
      {"batch-steps", "Do the products of a loop's steps at once", forAnyTarget<batchSteps>},
      {"order-ties", "Let an argmax run in any order", forAnyTarget<orderTies>},
      unless<&DebugSwitches::noFusion>({"block-attention", "Differentiate attention in blocks",
                                        forCpus<blockAttentionGradients>}),
      {"spread-groups", "Sum each feature of a group norm by itself", forCpus<spreadGroups>},
      unless<&DebugSwitches::noFusion>(
          {"merge-reductions", "Sum over a batch in one pass", forAnyTarget<mergeReductions>}),
      {"split-reductions", "Share long reductions among cores", forTarget<splitReductions>},
      {"split-scatters", "Share the updates of a histogram among cores", forTarget<splitScatters>},
      unless<kNoEvaluation>({"use-tables", "Look up functions of a byte", forTarget<useTables>}),
      simplify,
      unless<kNoTiling>({"choose-layouts", "Put the features of convolutions innermost",
                         forAnyTarget<chooseLayouts>}),
      unless<kNoTiling>({"turn-batches", "Put the batches of a loop's small things innermost",
                         forAnyTarget<turnBatches>}),
      simplify,
      {"split-columns", "Share sums down columns among cores", forTarget<splitColumns>},
      {kNarrowingStep, "Apply --quantize and its kin", forTarget<narrowProducts>},
      {"use-integers", "Multiply quantized tensors as integers", forTarget<useIntegers>},
      {"gather-codes", "Dequantize only what is gathered", forAnyTarget<gatherCodes>},
      simplify,
      unless<kNoEvaluation>({"shorten-requantizing", "Go from sums to bytes in few instructions",
                             forAnyTarget<shortenRequantizing>}),
      simplify,
      unless<kNoTiling, kNoEvaluation>(
          {"use-winograd", "Do 3x3 convolutions in fewer multiplications", winogradOnCpus}),
      unless<kNoTiling>({"prepare-depthwise", "Keep small groups in whole vectors and in the cache",
                         forTarget<prepareDepthwise>}),
      // Packing is written as ops on the weights, which the next steps run ahead of any call.
      unless<kNoTiling, kNoEvaluation>(
          {"pack-weights", "Lay out weights for the target's tiles", forTarget<packWeights>}),
      unless<kNoEvaluation>({"hoist-constants", "Move work on constants into functions",
                             forAnyTarget<hoistConstants>}),
      {"defer-constants", "Leave calls on external parameters to the loader", deferConstants},
      unless<kNoEvaluation>(
          {"evaluate-constants", "Replace calls by their results", evaluateConstants}),
      {"split-weights", "Share the depth of thin products among cores", forTarget<splitWeights>},
      unless<&DebugSwitches::noFusion>({"fuse-multiply-adds", "Round a product and its sum once",
                                        forAnyTarget<fuseMultiplyAdds>}),
      simplify,
      {"band-winograd", "Convolve large images a band at a time", forTarget<bandWinograd>},
      simplify,
  };
  std::vector<Step> dispatched = {
      {"skip-fallbacks", "Convolve directly only where needed", forAnyTarget<skipFallbacks>},
      // These come after any slicing for a budget, which cannot see through their parts.
      {"sort-updates", "Give each element of a scatter one thread", forTarget<sortUpdates>},
      {"split-sorts", "Share long sorts among workgroups", forTarget<splitSorts>},
      {"split-scans", "Share long scans among workgroups", forTarget<splitScans>},
      unless<&DebugSwitches::noFusion>({"recompute", "Compute again what is cheaper than to keep",
                                        forAnyTarget<recomputeCheapOps>}),
      {"carry-sizes", "Pass dynamic sizes through control flow", forAnyTarget<carrySizes>},
      {"form-dispatches", "Fuse tensor ops into kernels", fuse},
      {"loosen-softmaxes", "Note the roundings that attention leaves out",
       forTarget<loosenSoftmaxes>},
      {"share-keys", "Let cores share the keys of few queries", forTarget<shareKeys>},
      {"deduplicate-kernels", "Keep one of equal kernels", forAnyTarget<deduplicateKernels>},
      {"trace-and-break", "Apply --trace-dispatches and --break-dispatch", traceAndBreak},
  };
  std::vector<Step> planned = {
      {"plan-memory", "Give each tensor its place in memory", forAnyTarget<planMemory>},
  };
  std::vector<Step> kernel = {
      {"describe-kernels", "Count each kernel's work, for profiles", forAnyTarget<describeKernels>},
      {"emit-kernels", "Write each kernel as loops over vectors", forTarget<emitKernels>},
      unless<&DebugSwitches::noJoining, &DebugSwitches::noFusion, &DebugSwitches::traceDispatches>(
          {kJoiningStep, "Make one kernel of a loop of small ones", forTarget<joinLoops>}),
  };

  return {{Form::Imported, "imported", imported, verifyGraphForm},
          {Form::Graph, "graph", graph, verifyGraphForm},
          {Form::Dispatched, "dispatched", dispatched, verifyDispatchedForm},
          {Form::Planned, "planned", planned, verifyPlannedForm},
          {Form::Kernel, "kernel", kernel, verifyKernelForm}};
}

/// The flags for those switches that change what a step does.
std::string flagsFor(const DebugSwitches &debug) {
  return std::string(debug.noFusion ? " --no-fusion" : "") +
         (debug.traceDispatches ? " --trace-dispatches" : "") +
         (debug.breakDispatch ? " --break-dispatch=" + *debug.breakDispatch : "");
}

/// Runs `steps` and then `verifyResult` as one activity, from whose start a failure is reproduced.
LogicalResult runAndVerify(StringRef name, ArrayRef<Step> steps, ModuleOp module,
                           const Compilation &compilation,
                           function_ref<LogicalResult()> verifyResult) {
  Monitor &monitor = compilation.monitor;
  Fault blame = steps.front().blame;
  OwningOpRef<ModuleOp> input = blame == Fault::Bug ? module.clone() : nullptr;
  std::string command = "opt %s " + compilation.target.flags();
  for (const Step &step : steps)
    command += " --" + step.name.str();
  command += flagsFor(compilation.debug);

  return monitor.run({name, blame, *input, command}, [&] {
    for (const Step &step : steps) {
      if (failed(monitor.run({step.name, blame}, [&] { return step.run(module, compilation); })))
        return failure();
      monitor.dumpAfter(step.name, module);
    }
    return verifyResult();
  });
}

} // namespace

ArrayRef<Stage> stages() {
  static const std::vector<Stage> kStages = makeStages();
  return kStages;
}

LogicalResult runStep(const Step &step, ModuleOp module, const Compilation &compilation) {
  return runAndVerify(step.name, step, module, compilation, [&] { return verify(module); });
}

LogicalResult runStages(ModuleOp module, Form from, Form to, const Compilation &compilation) {
  for (const Stage &stage : stages()) {
    if (stage.form <= from || stage.form > to)
      continue;
    auto steps = llvm::filter_to_vector(stage.steps, [&](const Step &step) {
      return !step.isSwitchedOff || !step.isSwitchedOff(compilation.debug);
    });
    auto verifyResult = [&] { return verifyForm(module, stage.form); };
    if (failed(runAndVerify(stage.formName, steps, module, compilation, verifyResult)))
      return failure();
  }
  return success();
}

LogicalResult verifyForm(ModuleOp module, Form form) {
  if (failed(verify(module)))
    return failure();
  for (const Stage &stage : stages())
    if (stage.form == form)
      return stage.verify(module);
  return success();
}

} // namespace tegula
