// The layers of a model differ in their weights, which are arguments, so their kernels are equal.
#include "compiler/dispatch/dispatch.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/ops.h"

#include <llvm/ADT/StringMap.h>

using namespace mlir;

namespace tegula {

std::string fingerprint(func::FuncOp function) {
  StringAttr name = function.getSymNameAttr();
  function.setSymName("function");
  std::string text;
  llvm::raw_string_ostream stream(text);
  function->print(stream,
                  OpPrintingFlags().printGenericOpForm().useLocalScope().enableDebugInfo(false));
  function.setSymNameAttr(name);
  return text;
}

LogicalResult deduplicateKernels(ModuleOp module) {
  llvm::StringMap<StringAttr> firstWithFingerprint;
  DenseMap<StringAttr, StringAttr> keptFor;
  for (func::FuncOp kernel : kernelsOf(module)) {
    auto [first, isNew] =
        firstWithFingerprint.try_emplace(fingerprint(kernel), kernel.getSymNameAttr());
    keptFor[kernel.getSymNameAttr()] = first->second;
    if (!isNew)
      kernel.erase();
  }

  module.walk([&](tg::DispatchOp dispatch) {
    dispatch.setKernelAttr(
        FlatSymbolRefAttr::get(keptFor.lookup(dispatch.getKernelAttr().getAttr())));
  });
  return success();
}

} // namespace tegula
