#include "compiler/import/stablehlo/sharding/shardy_calls.h"

#include "compiler/import/stablehlo/sharding/shardy_text.h"
#include "compiler/import/stablehlo/sharding/signature.h"
#include "compiler/ir/dialect/diagnostics.h"

#include <mlir/IR/Builders.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

constexpr StringLiteral kFrontendAttr = "mhlo.frontend_attributes";

/// Null if absent. Some versions escaped the quotes twice.
StringAttr stringAmong(Attribute frontendAttributes, const Twine &name) {
  auto fields = dyn_cast_if_present<DictionaryAttr>(frontendAttributes);
  auto string = fields ? fields.getAs<StringAttr>(("xla.sdy." + name).str()) : nullptr;
  if (!string)
    return nullptr;
  return StringAttr::get(string.getContext(), llvm::join(llvm::split(string, "\\\""), "\""));
}

/// `entry` is absent if the call takes nothing, and `exit` if it gives nothing.
LogicalResult restoreComputation(func::CallOp call) {
  Operation *entry = call.getNumOperands() == 0 ? nullptr : call.getOperand(0).getDefiningOp();
  Operation *exit = call->use_empty() ? nullptr : *call->user_begin();
  auto leadsOnlyTo = [](Operation *from, Operation *to) {
    return from->getBlock() == to->getBlock() &&
           llvm::equal(from->getResults(), to->getOperands()) &&
           llvm::all_of(from->getUsers(), [&](Operation *user) { return user == to; });
  };
  if ((call.getNumOperands() != 0 &&
       (targetOf(entry) != "xla.sdy.GlobalToLocalShape" || !leadsOnlyTo(entry, call))) ||
      (exit && (targetOf(exit) != "xla.sdy.LocalToGlobalShape" || !leadsOnlyTo(call, exit))))
    return badInput(call.getLoc()) << "expected this call to stand between "
                                      "xla.sdy.GlobalToLocalShape and xla.sdy.LocalToGlobalShape";

  call.getContext()->getOrLoadDialect("sdy");
  OpBuilder builder(call);
  OperationState state(call.getLoc(), "sdy.manual_computation");
  for (StringRef name : {"in_shardings", "out_shardings", "manual_axes"}) {
    StringAttr text = builder.getStringAttr(name == "manual_axes" ? "{}" : "[]");
    for (Operation *op : {entry, call.getOperation(), exit})
      if (StringAttr found = op ? stringAmong(op->getAttr(kFrontendAttr), name) : nullptr)
        text = name == "out_shardings" && !exit ? text : found;
    state.addAttribute(name, text);
  }
  state.addOperands(entry ? ValueRange(entry->getOperands()) : ValueRange());
  state.addTypes(exit ? TypeRange(exit->getResultTypes()) : TypeRange());
  Block &body = state.addRegion()->emplaceBlock();
  Operation *computation = builder.create(state);

  call->moveBefore(&body, body.end());
  for (OpOperand &operand : call->getOpOperands())
    operand.set(body.addArgument(operand.get().getType(), call.getLoc()));
  builder.setInsertionPointToEnd(&body);
  builder.create(call.getLoc(), builder.getStringAttr("sdy.return"),
                 exit ? ValueRange(call.getResults()) : ValueRange());
  if (exit) {
    exit->replaceAllUsesWith(computation);
    exit->erase();
  }
  if (entry)
    entry->erase();
  return success();
}

} // namespace

LogicalResult restoreShardyOps(ModuleOp module) {
  if (StringAttr meshes = stringAmong(module->getAttr(kFrontendAttr), "meshes"))
    module->setAttr("xla.sdy.meshes", meshes);
  for (auto function : module.getOps<func::FuncOp>())
    for (const Port &port : Port::allOf(function))
      if (StringAttr text = stringAmong(port.attribute(kFrontendAttr), "sharding"))
        port.setAttribute(kShardyShardingAttr, text);

  SmallVector<func::CallOp> calls;
  module.walk([&](Operation *op) {
    if (StringAttr text = stringAmong(op->getAttr(kFrontendAttr), "sharding"))
      op->setAttr(kShardyShardingAttr, text);
    if (auto call = dyn_cast<func::CallOp>(op);
        call && call.getCallee().contains("xla.sdy.manual_computation_body"))
      calls.push_back(call);
  });
  return success(
      llvm::all_of(calls, [](auto call) { return succeeded(restoreComputation(call)); }));
}

StringRef targetOf(Operation *op) {
  if (!op || op->getName().getStringRef() != "stablehlo.custom_call")
    return "";
  return op->getAttrOfType<StringAttr>("call_target_name");
}

} // namespace tegula::stablehlo
