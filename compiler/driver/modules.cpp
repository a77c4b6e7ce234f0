#include "compiler/driver/modules.h"

#include "compiler/backend/module_writer.h"

using namespace mlir;

namespace tegula {
namespace {

Activity reading(StringRef name, const TargetedProgram &program) {
  return {.name = name,
          .input = *program.module,
          .command = "compile %s --compile-from=kernel -o %t --target=" + program.target.name};
}

} // namespace

LogicalResult emitModule(ArrayRef<TargetedProgram> programs, Monitor &monitor,
                         const CpuListings &listings, raw_ostream &out, StringRef metadata) {
  std::vector<CompiledVariant> variants;
  for (const TargetedProgram &program : programs) {
    FailureOr<CpuImage> image;
    auto compile = [&] {
      image = compileCpuImage(*program.module, program.target, listings);
      return LogicalResult(image);
    };
    if (failed(monitor.run(reading("compile-kernels", program), compile)))
      return failure();
    variants.push_back({*program.module, program.target, std::move(*image)});
  }

  // The loader takes the first variant that can run, so the most demanding goes first.
  llvm::sort(variants, [](const CompiledVariant &left, const CompiledVariant &right) {
    return std::pair(left.target.features.size(), StringRef(left.target.name)) >
           std::pair(right.target.features.size(), StringRef(right.target.name));
  });
  return monitor.run(reading("write-module", programs.front()),
                     [&] { return writeModule(variants, out, metadata); });
}

} // namespace tegula
