#include "compiler/import/stablehlo/wrappers.h"

#include "compiler/import/inlining.h"
#include "compiler/import/stablehlo/reader/attribute_table.h"
#include "compiler/import/stablehlo/reader/dialects.h"
#include "compiler/import/stablehlo/reader/op_table.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/verify/forms.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/Builders.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// Custom calls that return their operands, having said where or how those are to be stored.
constexpr StringRef kAnnotations[] = {
    "Sharding",         "SPMDFullToShardShape",      "SPMDShardToFullShape",
    "LayoutConstraint", "annotate_device_placement", "MoveToDevice",
    "MoveToHost"};

bool isNamed(Operation *op, StringRef name) {
  return op && op->getName().getStringRef() == name;
}

void recognizeComposite(Operation *composite) {
  StringAttr name = composite->getAttrOfType<StringAttr>("name");
  const OpSpec *spec = name.getValue().starts_with("chlo.") ? findOpSpec(name) : nullptr;
  if (!spec || spec->regions.least != 0)
    return;

  OpBuilder builder(composite);
  auto attributes = composite->getAttrOfType<DictionaryAttr>("composite_attributes");
  Operation *op = builder.create(composite->getLoc(), name, composite->getOperands(),
                                 composite->getResultTypes(),
                                 attributes ? attributes.getValue() : ArrayRef<NamedAttribute>());

  // A composite may spell the op's attributes in a way of its own. Its decomposition is then used.
  ScopedDiagnosticHandler silence(op->getContext(), [](Diagnostic &) {});
  auto isKnown = [&](NamedAttribute attribute) { return spec->findAttribute(attribute.getName()); };
  if (failed(verifyAgainstTable(op)) || !llvm::all_of(op->getAttrs(), isKnown)) {
    op->erase();
    return;
  }
  composite->replaceAllUsesWith(op);
  composite->erase();
}

bool isAnnotation(Operation *op) {
  if (op->getName().getDialectNamespace() == "sdy")
    return op->isRegistered() && op->getNumRegions() == 0 && !isNamed(op, "sdy.return");
  if (!isNamed(op, "stablehlo.custom_call"))
    return isNamed(op, "stablehlo.async_done");
  StringRef target = op->getAttrOfType<StringAttr>("call_target_name");
  return llvm::is_contained(kAnnotations, target) || target.starts_with("xla.sdy.");
}

/// With dynamic sizes, JAX gives a custom call the shapes of its results as further operands.
void dropShapeOperands(Operation *op) {
  if (isAnnotation(op) && op->getNumOperands() > op->getNumResults() &&
      op->removeAttr("indices_of_shape_operands"))
    op->eraseOperands(op->getNumResults(), op->getNumOperands() - op->getNumResults());
}

LogicalResult dropAnnotation(Operation *op) {
  if (op->getNumResults() != 0) {
    if (op->getOperandTypes() != op->getResultTypes())
      return badInput(op->getLoc())
             << "this divides a tensor among devices, in a program that is for one process; "
                "mhlo.num_partitions says for how many it is";
    op->replaceAllUsesWith(op->getOperands());
  }
  op->erase();
  return success();
}

/// The value of a scalar integer constant, seen through conversions that keep it.
std::optional<int64_t> smallConstant(Value value) {
  auto isWideInteger = [](Value scalar) {
    auto type = dyn_cast<RankedTensorType>(scalar.getType());
    return type && type.getRank() == 0 && type.getElementType().isInteger() &&
           type.getElementTypeBitWidth() >= 8;
  };
  while (isWideInteger(value) && isNamed(value.getDefiningOp(), "stablehlo.convert"))
    value = value.getDefiningOp()->getOperand(0);
  if (!isWideInteger(value) || !isNamed(value.getDefiningOp(), "stablehlo.constant"))
    return std::nullopt;

  auto dense = value.getDefiningOp()->getAttrOfType<DenseIntElementsAttr>("value");
  if (!dense || dense.size() != 1 || !(*dense.begin()).isIntN(7))
    return std::nullopt;
  return (*dense.begin()).getSExtValue();
}

void replaceByToken(Operation *op) {
  OpBuilder builder(op);
  RankedTensorType type = tokenType(op->getContext());
  auto value = builder.getNamedAttr("value", DenseElementsAttr::get(type, ArrayRef<bool>()));
  op->replaceAllUsesWith(
      builder.create(op->getLoc(), builder.getStringAttr("stablehlo.constant"), {}, type, value));
  op->erase();
}

LogicalResult removeWrapper(Operation *op) {
  if (isAnnotation(op))
    return dropAnnotation(op);
  if (isNamed(op, "stablehlo.create_token") || isNamed(op, "stablehlo.after_all")) {
    replaceByToken(op);
    return success();
  }
  if (isNamed(op, "sdy.manual_computation") || isNamed(op, "sdy.named_computation") ||
      isNamed(op, "stablehlo.async_start"))
    return replaceByBody(op, op->getRegion(0).front(), op->getOperands());

  if (isNamed(op, "stablehlo.case")) {
    if (std::optional<int64_t> index = smallConstant(op->getOperand(0))) {
      unsigned branch = std::min<int64_t>(*index, op->getNumRegions() - 1);
      return replaceByBody(op, op->getRegion(branch).front(), {});
    }
  }
  return success();
}

} // namespace

void recognizeComposites(ModuleOp module) {
  module.walk([](Operation *op) {
    if (isNamed(op, "stablehlo.composite"))
      recognizeComposite(op);
  });
}

void noteHoistedConstants(ModuleOp module) {
  Builder builder(module.getContext());
  for (auto function : module.getOps<func::FuncOp>()) {
    unsigned count = 0;
    for (unsigned number = 0; function.isPublic() && number < function.getNumArguments(); ++number)
      if (function.getArgAttr(number, "jax.const") && !function.getArgAttr(number, kNameAttr))
        function.setArgAttr(number, kNameAttr,
                            builder.getStringAttr("jax_const_" + Twine(count++)));
    if (count > 0)
      emitWarning(function.getLoc())
          << "JAX left " << count << " of the constants of @" << function.getName()
          << " out of this file, and made them arguments, from jax_const_0 on. To have them in "
             "the module, compile the file of jax.export, or give the function to tegula.compile";
  }
}

ArrayRef<StringRef> annotationTargets() {
  return kAnnotations;
}

LogicalResult removeWrappers(ModuleOp module, function_ref<bool(Operation *)> isKept) {
  WalkResult result = module.walk([&](Operation *op) {
    dropShapeOperands(op);
    return WalkResult(isKept(op) ? success() : removeWrapper(op));
  });
  return failure(result.wasInterrupted());
}

} // namespace tegula::stablehlo
