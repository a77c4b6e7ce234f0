#include "compiler/import/import.h"

#include "compiler/import/entry_functions.h"
#include "compiler/import/globals.h"
#include "compiler/import/inlining.h"
#include "compiler/import/linalg/linalg.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/import/stablehlo/lowering/host_calls.h"
#include "compiler/import/stablehlo/lowering/lowering.h"
#include "compiler/import/stablehlo/lowering/rules.h"
#include "compiler/import/stablehlo/reader/op_table.h"
#include "compiler/import/stablehlo/reader/vhlo.h"
#include "compiler/import/stablehlo/sharding/sharding.h"
#include "compiler/import/stablehlo/wrappers.h"
#include "compiler/ir/dialect/diagnostics.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>

using namespace mlir;

namespace tegula {
namespace {

LogicalResult requireFunctionsAndGlobals(ModuleOp module) {
  for (Operation &op : *module.getBody())
    if (!isa<func::FuncOp, ml_program::GlobalOp>(op) && op.getName().getStringRef() != "sdy.mesh")
      return badInput(op.getLoc())
             << "expected only functions and globals in a module, found " << op.getName();
  return success();
}

/// Leaves each function as one body that works on tensors.
LogicalResult simplifyStructure(ModuleOp module) {
  stablehlo::noteHoistedConstants(module);
  stablehlo::recognizeComposites(module);
  stablehlo::callDeclarationsOnHost(module);
  if (failed(stablehlo::spellOutShardings(module)) || failed(inlineCalls(module)) ||
      failed(stablehlo::removeWrappers(module, stablehlo::guidesPartitioning)) ||
      failed(stablehlo::callUnknownTargetsOnHost(module)) ||
      failed(stablehlo::flattenTuples(module)) || failed(inlineConstantGlobals(module)) ||
      failed(stablehlo::partitionAmongProcesses(module)))
    return failure();

  // Both list the ops that they do not support, and the user should see both lists.
  LogicalResult legalized = linalg_input::legalize(module);
  return failure(failed(stablehlo::reportUnsupportedOps(module)) || failed(legalized));
}

} // namespace

LogicalResult importModel(ModuleOp module, const ImportOptions &options) {
  if (failed(requireFunctionsAndGlobals(module)))
    return failure();

  bool isOnnx = onnx::isModel(module);
  if (!isOnnx && failed(simplifyStructure(module)))
    return failure();

  // The caller's types are recorded before the lowering makes them signless.
  if (failed(describeEntryFunctions(module)))
    return failure();
  ImportOptions own = optionsFor(module, options);
  if (failed(fixInputShapes(module, own.inputShapes)) ||
      failed(pairDonations(module, own.donated)) ||
      failed(isOnnx ? onnx::lowerToGraph(module) : stablehlo::lowerToGraph(module)) ||
      failed(limitInputShapes(module, own.largestShapes)))
    return failure();

  module->setDiscardableAttrs(DictionaryAttr::get(module.getContext()));
  return success();
}

std::vector<std::string> importedOpNames() {
  std::vector<std::string> names = stablehlo::versionedOpNames();
  for (const stablehlo::OpSpec &spec : stablehlo::opSpecs())
    names.push_back(spec.name);
  for (StringRef name : stablehlo::RuleTable::get().names())
    if (name.consume_front("@"))
      names.push_back(("custom_call." + name).str());
  for (StringRef name : stablehlo::annotationTargets())
    names.push_back(("custom_call." + name).str());
  for (const std::string &name : onnx::operatorNames())
    names.push_back((onnx::kOpPrefix + name).str());
  names.push_back("onnx.opset." + std::to_string(onnx::kNewestOpset));
  llvm::sort(names);
  return names;
}

} // namespace tegula
