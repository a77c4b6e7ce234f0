#include "compiler/import/reader/op_model.h"
#include "compiler/import/stablehlo/reader/dialects.h"
#include "compiler/import/stablehlo/reader/op_table.h"
#include "compiler/import/stablehlo/reader/vhlo.h"

#include <mlir/IR/Builders.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// Far above any rank. A splat may claim any length, and is not expanded beyond this.
constexpr int64_t kLongestList = 1 << 16;

/// The integers of a list in any of its spellings.
std::optional<SmallVector<int64_t>> integersOf(Attribute value) {
  if (auto list = dyn_cast<DenseI64ArrayAttr>(value))
    return llvm::to_vector(list.asArrayRef());

  auto dense = dyn_cast<DenseIntElementsAttr>(value);
  if (!dense || dense.getType().getRank() > 1 || dense.size() > kLongestList)
    return std::nullopt;
  return llvm::map_to_vector(dense, [](const APInt &x) { return x.trySExtValue().value_or(-1); });
}

Attribute symbolOf(Attribute value) {
  auto name = dyn_cast<StringAttr>(value);
  return name ? FlatSymbolRefAttr::get(name) : value;
}

/// The attribute in today's spelling, or null where that is to leave it out. A value that makes no
/// sense is kept for the verifier to report.
Attribute normalizeAttribute(const AttributeSpec &spec, Attribute value) {
  Builder builder(value.getContext());
  auto array = dyn_cast<ArrayAttr>(value);
  switch (spec.kind) {
  case AttributeKind::List:
    if (auto integers = integersOf(value))
      return builder.getDenseI64ArrayAttr(*integers);
    return value;
  case AttributeKind::Flags:
    if (auto integers = integersOf(value))
      return builder.getDenseBoolArrayAttr(SmallVector<bool>(integers->begin(), integers->end()));
    return value;
  case AttributeKind::Unit:
    return value == builder.getBoolAttr(false) ? nullptr : builder.getUnitAttr();
  case AttributeKind::String:
    return spec.name == "compare_type" && value == builder.getStringAttr("NOTYPE") ? nullptr
                                                                                   : value;
  case AttributeKind::Symbol:
    return symbolOf(value);
  case AttributeKind::Symbols:
    if (array && !array.empty())
      return builder.getArrayAttr(llvm::map_to_vector(array, symbolOf));
    return array ? nullptr : value;
  case AttributeKind::Array:
    return array && array.empty() ? nullptr : value;
  default:
    return value;
  }
}

void normalizeOp(Operation *op, const OpSpec &spec) {
  mergeProperties(op);
  NamedAttrList attributes;
  for (NamedAttribute attribute : op->getRawDictionaryAttrs()) {
    Attribute value = attribute.getValue();
    if (const AttributeSpec *known = spec.findAttribute(attribute.getName()))
      value = normalizeAttribute(*known, value);
    if (value)
      attributes.append(attribute.getName(), value);
  }
  op->setDiscardableAttrs(attributes.getDictionary(op->getContext()));
}

bool hasKind(Attribute value, AttributeKind kind) {
  switch (kind) {
  case AttributeKind::Any:
  case AttributeKind::Unit:
    return true;
  case AttributeKind::Integer:
    return isa<IntegerAttr>(value) && cast<IntegerAttr>(value).getValue().isSignedIntN(64);
  case AttributeKind::Boolean:
    return isa<BoolAttr>(value);
  case AttributeKind::List:
    return isa<DenseI64ArrayAttr>(value);
  case AttributeKind::Flags:
    return isa<DenseBoolArrayAttr>(value);
  case AttributeKind::Tensor:
    return isa<DenseIntOrFPElementsAttr, DenseResourceElementsAttr>(value);
  case AttributeKind::String:
    return isa<StringAttr>(value);
  case AttributeKind::Symbol:
    return isa<FlatSymbolRefAttr>(value);
  case AttributeKind::Symbols:
    return isa<ArrayAttr>(value) &&
           llvm::all_of(cast<ArrayAttr>(value), llvm::IsaPred<FlatSymbolRefAttr>);
  case AttributeKind::Array:
    return isa<ArrayAttr>(value);
  case AttributeKind::Structure:
    return isa<DictionaryAttr>(value);
  }
  return false;
}

LogicalResult verifyCount(Operation *op, Arity expected, unsigned found, StringRef what) {
  if (expected.allows(found))
    return success();
  return op->emitOpError() << "expected " << (expected.isVariadic ? "at least " : "")
                           << expected.least << " " << what << (expected.least == 1 ? "" : "s")
                           << ", got " << found;
}

LogicalResult verifyRegions(Operation *op) {
  StringRef terminator =
      op->getName().getDialectNamespace() == "sdy" ? "sdy.return" : "stablehlo.return";
  for (Region &region : op->getRegions())
    if (!region.hasOneBlock() || region.front().empty() ||
        region.front().back().getName().getStringRef() != terminator)
      return op->emitOpError() << "expected each region to be one block that ends in "
                               << terminator;

  if (!op->hasTrait<OpTrait::IsTerminator>())
    return success();
  if (op != &op->getBlock()->back() || op->getNumSuccessors() != 0)
    return op->emitOpError() << "must be the last op of its block";
  return success();
}

} // namespace

LogicalResult normalize(ModuleOp module) {
  if (failed(upgradeVersionedOps(module)))
    return failure();
  module.walk([](Operation *op) {
    if (const OpSpec *spec = findOpSpec(op->getName().getStringRef()))
      normalizeOp(op, *spec);
  });
  return success();
}

LogicalResult verifyAgainstTable(Operation *op) {
  const OpSpec *spec = findOpSpec(op->getName().getStringRef());
  if (!spec)
    return op->emitOpError() << "is not a current StableHLO op";
  if (failed(verifyCount(op, spec->operands, op->getNumOperands(), "operand")) ||
      failed(verifyCount(op, spec->results, op->getNumResults(), "result")) ||
      failed(verifyCount(op, spec->regions, op->getNumRegions(), "region")) ||
      failed(verifyRegions(op)))
    return failure();

  for (const AttributeSpec &attribute : spec->attributes) {
    Attribute value = op->getDiscardableAttr(attribute.name);
    if (!value && !attribute.isOptional)
      return op->emitOpError() << "lacks the attribute '" << attribute.name << "'";
    if (value && !hasKind(value, attribute.kind))
      return op->emitOpError() << "expected the attribute '" << attribute.name << "' to be of kind "
                               << attribute.kindName;
  }
  return success();
}

} // namespace tegula::stablehlo
