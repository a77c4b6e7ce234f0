#include "compiler/import/stablehlo/lowering/lowering.h"

#include "compiler/import/builder/constants.h"
#include "compiler/import/stablehlo/lowering/translator.h"
#include "compiler/ir/dialect/diagnostics.h"

#include <llvm/ADT/MapVector.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

LogicalResult requireOneDevice(ModuleOp module) {
  for (StringRef name : {"mhlo.num_replicas", "mhlo.num_partitions"}) {
    auto count = module->getAttrOfType<IntegerAttr>(name);
    if (count && count.getValue().ugt(1))
      return badInput(module.getLoc())
             << "the program is for several devices (" << name << " is "
             << count.getValue().getLimitedValue() << "), and only one is supported";
  }
  return success();
}

void makeSignless(ml_program::GlobalOp global) {
  global.setType(signlessType(global.getType()));
  if (auto value = dyn_cast_if_present<TypedAttr>(global.getValueAttr()))
    global.setValueAttr(signlessConstant(value));
}

} // namespace

LogicalResult reportUnsupportedOps(ModuleOp module) {
  llvm::MapVector<StringAttr, SmallVector<Operation *, 1>> unsupported;
  for (auto function : module.getOps<func::FuncOp>()) {
    function.walk<WalkOrder::PreOrder>([&](Operation *op) {
      std::string name = RuleTable::nameOf(op);
      if (needsRule(op) && name != "stablehlo.return" && !RuleTable::get().find(name))
        unsupported[StringAttr::get(op->getContext(), name)].push_back(op);
    });
  }

  for (auto &[name, uses] : unsupported) {
    StringRef kind = name.getValue().starts_with("@") ? "custom call " : "op ";
    InFlightDiagnostic error = badInput(uses.front()->getLoc());
    error << "unsupported " << kind << name.getValue();
    if (uses.size() > 1)
      error << " (here and in " << uses.size() - 1
            << (uses.size() > 2 ? " more places)" : " more place)");
  }
  return success(unsupported.empty());
}

LogicalResult lowerToGraph(ModuleOp module) {
  if (failed(requireOneDevice(module)))
    return failure();

  SymbolTable symbols(module);
  auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  for (func::FuncOp function : functions) {
    if (!function.isPublic())
      continue;
    if (failed(Translator(function.getLoc(), symbols).translate(function)))
      return failure();
    removeUnusedOps(function.front());
  }

  // Calls are gone, so a private function was at most the combiner of a custom call.
  for (func::FuncOp function : functions)
    if (!function.isPublic())
      function.erase();
  for (auto global : module.getOps<ml_program::GlobalOp>())
    makeSignless(global);
  return success();
}

} // namespace tegula::stablehlo
