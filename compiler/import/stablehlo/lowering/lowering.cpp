#include "compiler/import/stablehlo/lowering/lowering.h"

#include "compiler/import/stablehlo/lowering/process_grid.h"
#include "compiler/import/stablehlo/lowering/translator.h"
#include "compiler/ir/dialect/sharding.h"

#include <mlir/Dialect/MLProgram/IR/MLProgram.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

void makeSignless(ml_program::GlobalOp global) {
  global.setType(signlessType(global.getType()));
  if (auto value = dyn_cast_if_present<TypedAttr>(global.getValueAttr()))
    global.setValueAttr(signlessConstant(value));
}

} // namespace

LogicalResult reportUnsupportedOps(ModuleOp module) {
  return reportUnsupported(module, [](Operation *op) -> std::string {
    std::string name = RuleTable::nameOf(op);
    if (!op->getParentOfType<func::FuncOp>() || !needsRule(op) || name == "stablehlo.return" ||
        RuleTable::get().find(name))
      return "";
    return (name.starts_with("@") ? "custom call " : "op ") + name;
  });
}

LogicalResult lowerToGraph(ModuleOp module) {
  FailureOr<ProcessGrid> grid = ProcessGrid::of(module);
  if (failed(grid))
    return failure();

  SymbolTable symbols(module);
  auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  for (func::FuncOp function : functions) {
    if (!function.isPublic())
      continue;
    if (grid->size() > 1)
      function->setAttr(kProcessesAttr, Builder(module).getI64IntegerAttr(grid->size()));
    if (Attribute own = module->getAttr("tegula.own_module"))
      function->setAttr(kOwnModuleAttr, own);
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
