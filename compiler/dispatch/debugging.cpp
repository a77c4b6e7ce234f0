#include "compiler/dispatch/debugging.h"

#include "compiler/ir/analysis/size_bounds.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/donation.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/tracing.h"
#include "compiler/ir/verify/forms.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula {
namespace {

SmallVector<tg::DispatchOp> dispatchesOf(func::FuncOp function) {
  SmallVector<tg::DispatchOp> dispatches;
  function.walk([&](tg::DispatchOp dispatch) { dispatches.push_back(dispatch); });
  return dispatches;
}

InFlightDiagnostic refuse(ModuleOp module) {
  return badInput(UnknownLoc::get(module.getContext())) << "--break-dispatch: ";
}

func::FuncOp findFunction(ModuleOp module, StringRef name) {
  SmallVector<func::FuncOp> functions = hostFunctionsOf(module);
  if (name.empty() && functions.size() == 1)
    return functions.front();
  for (func::FuncOp function : functions)
    if (function.getName() == (name.empty() ? "main" : name))
      return function;

  InFlightDiagnostic error = refuse(module);
  error << "expected FUNCTION:NUMBER with one of the functions";
  for (func::FuncOp function : functions)
    error << ' ' << function.getName();
  error << ", got '" << name << "'";
  return nullptr;
}

void returnResultsOf(tg::DispatchOp dispatch, func::FuncOp function) {
  Block &body = function.front();
  while (&body.back() != dispatch)
    body.back().erase();
  auto builder = OpBuilder::atBlockEnd(&body);
  func::ReturnOp::create(builder, dispatch.getLoc(), dispatch.getResults());

  function.setFunctionType(
      builder.getFunctionType(function.getArgumentTypes(), dispatch.getResultTypes()));
  auto describe = [&](Type type) {
    return builder.getDictionaryAttr({builder.getNamedAttr(kCallerTypeAttr, TypeAttr::get(type))});
  };
  function.setAllResultAttrs(llvm::map_to_vector(dispatch.getResultTypes(), describe));

  // These were promises about the results that the function had.
  function->removeAttr(kBudgetAttr);
  for (unsigned argument : llvm::seq(function.getNumArguments()))
    function.removeArgAttr(argument, kDonatedToAttr);
}

void eraseUnusedWeightsAndKernels(ModuleOp module) {
  DenseSet<StringAttr> used;
  for (func::FuncOp function : hostFunctionsOf(module)) {
    function.walk([&](Operation *op) {
      if (auto dispatch = dyn_cast<tg::DispatchOp>(op))
        used.insert(dispatch.getKernelAttr().getAttr());
      else if (isa<arith::ConstantOp>(op) && op->use_empty())
        op->erase();
    });
  }
  for (func::FuncOp kernel : kernelsOf(module))
    if (!used.contains(kernel.getSymNameAttr()))
      kernel.erase();
}

} // namespace

void traceDispatches(ModuleOp module) {
  for (func::FuncOp function : hostFunctionsOf(module))
    for (auto [number, dispatch] : llvm::enumerate(dispatchesOf(function)))
      dispatch->setAttr(
          kTracedAsAttr,
          StringAttr::get(module.getContext(), function.getName() + "_dispatch_" + Twine(number)));
}

LogicalResult breakAtDispatch(ModuleOp module, StringRef place) {
  auto [name, digits] = place.contains(':') ? place.rsplit(':') : std::pair(StringRef(), place);
  size_t number = 0;
  if (digits.getAsInteger(10, number))
    return refuse(module) << "expected FUNCTION:NUMBER or a number, got '" << place << "'";
  func::FuncOp function = findFunction(module, name);
  if (!function)
    return failure();

  SmallVector<tg::DispatchOp> dispatches = dispatchesOf(function);
  if (number >= dispatches.size())
    return refuse(module) << "expected a number below " << dispatches.size()
                          << ", which is how many dispatches " << function.getName() << " has, got "
                          << number;
  if (dispatches[number]->getParentOp() != function)
    return refuse(module) << "dispatch " << number << " of " << function.getName()
                          << " is in a loop or a branch, where the function cannot end; "
                             "--trace-dispatches shows its tensors";

  returnResultsOf(dispatches[number], function);
  eraseUnusedWeightsAndKernels(module);
  return success();
}

} // namespace tegula
