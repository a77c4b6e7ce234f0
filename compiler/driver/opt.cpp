#include "compiler/backend/targets.h"
#include "compiler/driver/commands.h"
#include "compiler/driver/models.h"
#include "compiler/driver/output.h"
#include "compiler/driver/pipeline.h"
#include "compiler/ir/dialect/dialect.h"

#include <mlir/Pass/Pass.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Transforms/Passes.h>

using namespace mlir;

namespace tegula {
namespace {

template <std::unique_ptr<Pass> (*Create)()>
LogicalResult runPass(ModuleOp module, const Compilation &) {
  PassManager passes(module.getContext());
  passes.addPass(Create());
  return passes.run(module);
}

std::vector<Step> allSteps() {
  std::vector<Step> steps;
  for (const Stage &stage : stages())
    for (const Step &step : stage.steps)
      if (llvm::none_of(steps, [&](const Step &earlier) { return earlier.name == step.name; }))
        steps.push_back(step);

  steps.push_back({"canonicalize", "MLIR's canonicalizer", runPass<createCanonicalizerPass>});
  steps.push_back({"cse", "MLIR's sharing of equal ops", runPass<createCSEPass>});
  steps.push_back({"symbol-dce", "MLIR's removal of unused symbols", runPass<createSymbolDCEPass>});
  return steps;
}

LogicalResult runSteps(ArrayRef<std::string> names, ModuleOp module,
                       const Compilation &compilation) {
  std::vector<Step> steps = allSteps();
  for (StringRef name : names) {
    auto step = llvm::find_if(steps, [&](const Step &known) { return known.name == name; });
    if (step == steps.end())
      return badInput(UnknownLoc::get(module.getContext())) << "unknown step '" << name << "'";
    if (failed(runStep(*step, module, compilation)))
      return failure();
  }
  return success();
}

LogicalResult opt(const OptOptions &options, Monitor &monitor, MLIRContext &context) {
  if (options.targets.size() > 1)
    return badInput(UnknownLoc::get(&context)) << "--target: opt takes one target";

  auto target = targetNamed(options.targets.empty() ? "host" : options.targets.front(),
                            options.precision, context);
  FailureOr<ImportOptions> importOptions = parseInputShapes(options.inputShapes, context);
  if (failed(target) || failed(importOptions))
    return failure();

  auto output = Output::open(options.output.empty() ? "-" : options.output, context);
  if (!output)
    return failure();

  Compilation compilation{monitor, *target, *importOptions};
  compilation.debug = options.debug;
  OwningOpRef<ModuleOp> module = readProgram(options.model, Form::Input, monitor, context);
  auto demote = [&] {
    return demoteTypes(*module, {options.demoteFloats, options.demoteIntegers});
  };
  if (!module || failed(monitor.run({.name = "demote-types", .blame = Fault::BadInput}, demote)) ||
      failed(runSteps(options.steps, *module, compilation)))
    return failure();

  monitor.stopProgress();
  output->printProgram(*module, options.print);
  return output->commit();
}

} // namespace

std::vector<StepDescription> optSteps() {
  std::vector<StepDescription> descriptions;
  for (const Step &step : allSteps())
    descriptions.push_back({step.name.str(), step.summary.str()});
  return descriptions;
}

std::vector<std::string> knownOps() {
  return importedOpNames();
}

void runOpt(const OptOptions &options) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  loadDialects(context);
  Monitor monitor(context, options);
  monitor.finish(opt(options, monitor, context));
}

} // namespace tegula
