#include "compiler/backend/cpu/image.h"

#include "compiler/backend/cpu/code_generator.h"
#include "compiler/backend/cpu/linker.h"

using namespace mlir;

namespace tegula {

FailureOr<Image> compileCpuImage(ModuleOp module, const Target &target, const Listings &listings) {
  FailureOr<std::vector<std::string>> objects =
      compileWithLlvm(module, cpuCodeGenerator(target), listings);
  if (failed(objects))
    return failure();
  return linkImage(*objects, target, module.getLoc());
}

} // namespace tegula
