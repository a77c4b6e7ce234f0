// The layers of a model differ in their weights, which are arguments, so their kernels are equal.
#include "compiler/dispatch/dispatch.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/ops.h"

#include <llvm/ADT/StringMap.h>

using namespace mlir;

namespace tegula {
namespace {

/// Everything about a kernel but its name and its locations.
std::string fingerprint(func::FuncOp kernel) {
  StringAttr name = kernel.getSymNameAttr();
  kernel.setSymName("kernel");
  std::string text;
  llvm::raw_string_ostream stream(text);
  kernel->print(stream,
                OpPrintingFlags().printGenericOpForm().useLocalScope().enableDebugInfo(false));
  kernel.setSymNameAttr(name);
  return text;
}

} // namespace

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
