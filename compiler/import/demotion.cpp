#include "compiler/import/demotion.h"

#include "compiler/import/onnx/onnx.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/verify/forms.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/TypeUtilities.h>
#include <mlir/IR/Verifier.h>

#include <algorithm>
#include <cstring>
#include <limits>

using namespace mlir;

namespace tegula {
namespace {

/// Masks keep their bits, and the identities of min and max stay identities.
uint32_t narrowInteger(uint64_t bits, bool isUnsigned) {
  if (llvm::isUInt<32>(bits))
    return static_cast<uint32_t>(bits);
  if (isUnsigned)
    return std::numeric_limits<uint32_t>::max();
  using Limits = std::numeric_limits<int32_t>;
  return static_cast<uint32_t>(
      std::clamp<int64_t>(static_cast<int64_t>(bits), Limits::min(), Limits::max()));
}

uint32_t narrowBits(uint64_t bits, Type element) {
  if (isa<IntegerType>(element))
    return narrowInteger(bits, element.isUnsignedInteger());
  return llvm::bit_cast<uint32_t>(static_cast<float>(llvm::bit_cast<double>(bits)));
}

ElementsAttr narrowConstant(ElementsAttr constant, RankedTensorType type) {
  ConstantBytes wide(constant);
  size_t count = wide.data().size() / sizeof(uint64_t);
  AsmResourceBlob narrow = allocateBlob(count * sizeof(uint32_t));
  for (size_t index = 0; index < count; ++index) {
    uint64_t bits = 0;
    std::memcpy(&bits, &wide.data()[index * sizeof(uint64_t)], sizeof(uint64_t));
    uint32_t narrowed = narrowBits(bits, type.getElementType());
    std::memcpy(&narrow.getMutableData()[index * sizeof(uint32_t)], &narrowed, sizeof(uint32_t));
  }
  return makeConstant(type, std::move(narrow));
}

class Demoter {
public:
  explicit Demoter(Demotions demotions) {
    types_.addReplacement([=](Type type) -> std::optional<Type> {
      if (demotions.floats && type.isF64())
        return Float32Type::get(type.getContext());
      if (demotions.integers && type.isInteger(64))
        return IntegerType::get(type.getContext(), 32, cast<IntegerType>(type).getSignedness());
      return std::nullopt;
    });
  }

  LogicalResult checkBitsAreUnseen(Operation *op) {
    auto changes = [&](Type type) { return demoted(type) != type; };
    auto isChangingInteger = [&](Type type) {
      return changes(type) && getElementTypeOrSelf(type).isInteger();
    };
    SmallVector<Type> types(op->getOperandTypes());
    llvm::append_range(types, op->getResultTypes());

    // A bitcast that only changes the sign of an integer means the same at any width.
    StringRef name = op->getName().stripDialect();
    bool seesBits = name == "rng_bit_generator" ||
                    (name.starts_with("bitcast") && !llvm::all_of(types, isChangingInteger));
    if (seesBits && llvm::any_of(types, changes))
      return badInput(op->getLoc())
             << op->getName() << " depends on all 64 bits of a type, so that cannot be demoted";
    return success();
  }

  void demote(Operation *op) {
    for (Value result : op->getResults())
      result.setType(demoted(result.getType()));
    for (Region &region : op->getRegions())
      for (Block &block : region)
        for (Value argument : block.getArguments())
          argument.setType(demoted(argument.getType()));

    // Other attributes of 64 bits, such as lists of dimensions, are no values of the program.
    for (NamedAttribute attribute : op->getAttrDictionary()) {
      if (auto type = dyn_cast<TypeAttr>(attribute.getValue()))
        op->setAttr(attribute.getName(), TypeAttr::get(demoted(type.getValue())));
      else if (attribute.getName() == "value")
        op->setAttr(attribute.getName(), demoted(attribute.getValue()));
    }
  }

private:
  Type demoted(Type type) { return types_.replace(type); }

  Attribute demoted(Attribute value) {
    auto typed = dyn_cast<TypedAttr>(value);
    Type type = typed ? demoted(typed.getType()) : nullptr;
    if (!typed || type == typed.getType())
      return value;

    if (auto number = dyn_cast<FloatAttr>(value))
      return FloatAttr::get(type, static_cast<float>(number.getValueAsDouble()));
    if (auto number = dyn_cast<IntegerAttr>(value))
      return IntegerAttr::get(type, APInt(32, narrowBits(number.getValue().getZExtValue(), type)));
    if (isa<DenseIntOrFPElementsAttr, DenseResourceElementsAttr>(value))
      return narrowConstant(cast<ElementsAttr>(value), cast<RankedTensorType>(type));
    return value;
  }

  AttrTypeReplacer types_;
};

/// `arith` has no conversion from a type to itself.
void removeIfIdle(Operation *op) {
  if (isa<arith::ExtFOp, arith::TruncFOp, arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>(op) &&
      op->getOperand(0).getType() == op->getResult(0).getType()) {
    op->replaceAllUsesWith(op->getOperands());
    op->erase();
  }
}

bool isImported(func::FuncOp function) {
  return function.getNumResults() > 0 && function.getResultAttr(0, kCallerTypeAttr);
}

} // namespace

LogicalResult demoteTypes(ModuleOp module, Demotions demotions) {
  if (!demotions.floats && !demotions.integers)
    return success();

  // ONNX's ops name 64-bit types in attributes, and require them of shapes and indices.
  if (onnx::isModel(module) || llvm::any_of(module.getOps<func::FuncOp>(), isImported))
    return badInput(module.getLoc())
           << "only StableHLO and linalg can be demoted, not ONNX or the text of a form";

  Demoter demoter(demotions);
  if (module.walk([&](Operation *op) { return WalkResult(demoter.checkBitsAreUnseen(op)); })
          .wasInterrupted())
    return failure();
  module.walk([&](Operation *op) { demoter.demote(op); });
  module.walk(removeIfIdle);
  return verify(module);
}

} // namespace tegula
