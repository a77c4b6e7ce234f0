#include "compiler/driver/modules.h"

#include "compiler/backend/module_writer.h"
#include "compiler/backend/targets.h"

using namespace mlir;

namespace tegula {
namespace {

Activity reading(StringRef name, const TargetedProgram &program) {
  return {.name = name,
          .input = *program.module,
          .command = "compile %s --compile-from=kernel -o %t --target=" + program.target.name};
}

/// Higher for a target whose code is faster where it can run.
auto rankOf(const Target &target) {
  return std::tuple(target.device == Device::Cuda, target.isGpu(), !target.isInterpreted,
                    target.vectorBytes, target.features.size(), target.hasWarpgroupProducts,
                    target.cooperativeMatrix.depth, StringRef(target.name));
}

} // namespace

LogicalResult emitModule(ArrayRef<TargetedProgram> programs, Monitor &monitor,
                         const Listings &listings, raw_ostream &out, StringRef metadata) {
  std::vector<CompiledVariant> variants;
  for (const TargetedProgram &program : programs) {
    FailureOr<Image> image;
    auto compile = [&] {
      image = compileImage(*program.module, program.target, listings);
      return LogicalResult(image);
    };
    if (failed(monitor.run(reading("compile-kernels", program), compile)))
      return failure();
    variants.push_back({*program.module, program.target, std::move(*image)});
  }

  // The loader takes the first variant that can run, so the most demanding goes first.
  llvm::sort(variants, [](const CompiledVariant &left, const CompiledVariant &right) {
    return rankOf(left.target) > rankOf(right.target);
  });
  return monitor.run(reading("write-module", programs.front()),
                     [&] { return writeModule(variants, out, metadata); });
}

} // namespace tegula
