#include "compiler/driver/matrix_variant.h"

#include "compiler/backend/spirv/image.h"
#include "compiler/backend/targets.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/schedule/tuning.h"

#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

/// It only saves the time to find out by writing the kernels.
bool mayMultiplyHalves(func::FuncOp kernel) {
  if (kernelKind(kernel) != KernelKind::Contraction && kernelKind(kernel) != KernelKind::Attention)
    return false;
  auto isHalf = [](Type type) { return getElementTypeOrSelf(type).isF16(); };
  return llvm::any_of(kernel.front(),
                      [&](Operation &op) { return llvm::any_of(op.getOperandTypes(), isHalf); });
}

/// Null after an error.
OwningOpRef<ModuleOp> lowerCopy(ModuleOp planned, Compilation compilation) {
  // A file that was tuned on a device without matrices has nothing for them, and is not at fault.
  Tuning choices;
  if (compilation.target.tuning) {
    choices.chosen = compilation.target.tuning->chosen;
    compilation.target.tuning = &choices;
  }
  compilation.otherPrograms.push_back(planned);
  OwningOpRef<ModuleOp> copy = planned.clone();
  if (failed(runStages(*copy, Form::Planned, Form::Kernel, compilation)))
    return nullptr;
  return copy;
}

} // namespace

LogicalResult addMatrixVariant(ModuleOp planned, Compilation compilation,
                               function_ref<LogicalResult(const Compilation &)> tune,
                               std::vector<TargetedProgram> &programs) {
  std::optional<Target> target = matrixTargetOf(compilation.target, *planned.getContext());
  if (!target || llvm::none_of(kernelsOf(planned), mayMultiplyHalves))
    return success();

  compilation.target = *target;
  OwningOpRef<ModuleOp> lowered = lowerCopy(planned, compilation);
  if (lowered && !usesCooperativeMatrices(*lowered))
    return success();
  if (lowered && tune)
    lowered = succeeded(tune(compilation)) ? lowerCopy(planned, compilation) : nullptr;
  if (!lowered)
    return failure();
  programs.push_back({std::move(lowered), *target});
  return success();
}

} // namespace tegula
