#include "compiler/import/globals.h"

#include "compiler/ir/dialect/diagnostics.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>

using namespace mlir;
using namespace mlir::ml_program;

namespace tegula {
namespace {

struct Accesses {
  SmallVector<Operation *> loads;
  bool isStored = false;
};

DenseMap<Attribute, Accesses> findAccesses(ModuleOp module) {
  DenseMap<Attribute, Accesses> accesses;
  module.walk([&](Operation *op) {
    if (auto store = dyn_cast<GlobalStoreOp>(op))
      accesses[store.getGlobal().getLeafReference()].isStored = true;
    else if (isa<GlobalLoadOp, GlobalLoadConstOp>(op))
      accesses[op->getAttrOfType<SymbolRefAttr>("global").getLeafReference()].loads.push_back(op);
  });
  return accesses;
}

LogicalResult requireValue(GlobalOp global) {
  auto value = dyn_cast_if_present<TypedAttr>(global.getValueAttr());
  if (!value || !isa<ElementsAttr, IntegerAttr, FloatAttr>(value))
    return badInput(global.getLoc())
           << "the global @" << global.getSymName() << " has no value in the model";
  if (value.getType() != global.getType())
    return badInput(global.getLoc())
           << "the global @" << global.getSymName() << " is a " << global.getType()
           << ", but its value is a " << value.getType();
  return success();
}

void replaceLoad(Operation *load, TypedAttr value) {
  OpBuilder builder(load);
  load->replaceAllUsesWith(arith::ConstantOp::create(builder, load->getLoc(), value));
  load->erase();
}

} // namespace

LogicalResult inlineConstantGlobals(ModuleOp module) {
  DenseMap<Attribute, Accesses> accesses = findAccesses(module);
  for (GlobalOp global : llvm::make_early_inc_range(module.getOps<GlobalOp>())) {
    const Accesses &found = accesses[global.getSymNameAttr()];
    bool needsValue = found.isStored ? global.getValue().has_value() : !found.loads.empty();
    if (needsValue && failed(requireValue(global)))
      return failure();
    if (found.isStored)
      continue;

    for (Operation *load : found.loads)
      replaceLoad(load, cast<TypedAttr>(global.getValueAttr()));
    global.erase();
  }
  return success();
}

} // namespace tegula
