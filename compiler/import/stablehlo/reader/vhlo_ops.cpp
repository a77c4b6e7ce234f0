#include "compiler/import/stablehlo/reader/attribute_table.h"
#include "compiler/import/stablehlo/reader/op_table.h"
#include "compiler/import/stablehlo/reader/vhlo.h"

#include <llvm/ADT/StringExtras.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/Builders.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// How the attributes of a versioned op differ from those of today's op, with its structures
/// spread.
struct Difference {
  StringRef op;
  StringRef lacks;
  StringRef adds = "";
};

constexpr Difference kDifferences[] = {
    {"call_v1", "", "callee"},
    {"func_v1", "", "arg_attrs function_type res_attrs sym_name sym_visibility"},
    {"collective_broadcast_v1", "has_dynamic_root"},
    {"custom_call_v1", "result_tilings"},
    {"dot_general_v1", "algorithm block_scaling_config sparsity_config"},
    {"dot_general_v2", "block_scaling_config sparsity_config"},
    {"dynamic_conv_v1", "", "padding"},
    {"dynamic_gather_v1", "operand_batching_dims start_indices_batching_dims"},
    {"gather_v1", "operand_batching_dims start_indices_batching_dims"},
    {"scatter_v1", "input_batching_dims scatter_indices_batching_dims"},
    {"recv_v1", "source_target_pairs", "channel_type"},
    {"recv_v2", "", "channel_type"},
    {"send_v1", "source_target_pairs", "channel_type"},
    {"send_v2", "", "channel_type"},
};

constexpr StringRef kOpsWithSecondVersion =
    "all_gather all_reduce all_to_all cbrt collective_broadcast composite cosine custom_call "
    "dot_general dynamic_conv dynamic_gather exponential exponential_minus_one gather log "
    "log_plus_one logistic recv rsqrt scatter send sine sqrt tan tanh";
constexpr StringRef kOpsWithThirdVersion = "dot_general";

StringRef unversionedName(OperationName name) {
  return name.stripDialect().rsplit("_v").first;
}

const OpSpec *currentSpec(OperationName name) {
  return findOpSpec(("stablehlo." + unversionedName(name)).str());
}

/// VHLO keeps the newer structures whole.
bool isSpread(const AttributeSpec &attribute) {
  return attribute.kind == AttributeKind::Structure && attribute.kindName != "result_accuracy" &&
         !attribute.kindName.ends_with("_config");
}

/// How a structure, or a field of one, is written where there is none.
bool isAbsent(Attribute value) {
  auto type = dyn_cast_if_present<TypeAttr>(value);
  return type && isa<NoneType>(type.getValue());
}

SmallVector<StringRef> propertyNames(OperationName name) {
  SmallVector<StringRef> lacking;
  SmallVector<StringRef> names;
  for (const Difference &difference : kDifferences) {
    if (difference.op == name.stripDialect()) {
      llvm::SplitString(difference.lacks, lacking);
      llvm::SplitString(difference.adds, names);
    }
  }

  const OpSpec *spec = currentSpec(name);
  for (const AttributeSpec &attribute : spec ? spec->attributes : ArrayRef<AttributeSpec>()) {
    if (llvm::is_contained(lacking, attribute.name))
      continue;
    if (attribute.name == "channel_handle")
      names.push_back("channel_id");
    else if (!isSpread(attribute))
      names.push_back(attribute.name);
    else
      for (const FieldSpec &field : structureFields(attribute.kindName))
        if (!llvm::is_contained(lacking, field.name))
          names.push_back(field.name);
  }
  llvm::sort(names);
  return names;
}

Attribute upgradeField(const FieldSpec &field, Attribute value) {
  auto dense = dyn_cast<DenseIntElementsAttr>(value);
  if (field.kind != FieldKind::List || !dense || !dense.getElementType().isInteger(64) ||
      dense.size() > UINT16_MAX)
    return value;
  return DenseI64ArrayAttr::get(
      value.getContext(),
      llvm::map_to_vector(dense, [](const APInt &element) { return element.getSExtValue(); }));
}

void gatherStructures(const OpSpec &spec, NamedAttrList &attributes, Builder &builder) {
  Attribute channel = attributes.erase("channel_id");
  if (channel && (attributes.get("channel_type") || channel != builder.getI64IntegerAttr(0))) {
    Attribute type = attributes.erase("channel_type");
    attributes.set("handle", channel);
    attributes.set("type", type ? type : builder.getI64IntegerAttr(0));
  }

  for (const AttributeSpec &attribute : llvm::make_filter_range(spec.attributes, isSpread)) {
    NamedAttrList fields;
    for (const FieldSpec &field : structureFields(attribute.kindName))
      if (Attribute value = attributes.erase(field.name))
        fields.append(field.name, upgradeField(field, value));
    if (!fields.empty())
      attributes.set(attribute.name, fields.getDictionary(builder.getContext()));
  }
}

/// Gives the attributes of a function or a call the form that the func dialect expects.
void upgradeFunctionAttributes(NamedAttrList &attributes, Builder &builder) {
  for (StringRef name : {"arg_attrs", "res_attrs", "sym_visibility"})
    if (attributes.get(name) == builder.getArrayAttr({}) ||
        attributes.get(name) == builder.getStringAttr(""))
      attributes.erase(name);
  if (auto callee = dyn_cast_or_null<StringAttr>(attributes.get("callee")))
    attributes.set("callee", FlatSymbolRefAttr::get(callee));
}

std::string upgradedName(Operation *op) {
  StringRef name = unversionedName(op->getName());
  bool endsFunction = name == "return" && isa<func::FuncOp>(op->getParentOp());
  return ((name == "func" || name == "call" || endsFunction ? "func." : "stablehlo.") + name).str();
}

LogicalResult upgrade(Operation *op) {
  OpBuilder builder(op);
  OperationState state(op->getLoc(), upgradedName(op), op->getOperands(), op->getResultTypes());
  for (NamedAttribute attribute : op->getRawDictionaryAttrs())
    if (!isAbsent(attribute.getValue()))
      state.attributes.push_back(attribute);
  if (const OpSpec *spec = currentSpec(op->getName()))
    gatherStructures(*spec, state.attributes, builder);
  else
    upgradeFunctionAttributes(state.attributes, builder);
  if (op->getName().stripDialect() == "dynamic_conv_v1")
    state.attributes.erase("padding"); // An operand says the same.
  if (failed(state.name.verifyInherentAttrs(state.attributes, [&] { return op->emitOpError(); })))
    return failure();

  for (Region &region : op->getRegions())
    state.addRegion()->takeBody(region);
  op->replaceAllUsesWith(builder.create(state));
  op->erase();
  return success();
}

} // namespace

std::vector<std::string> versionedOpNames() {
  std::vector<std::string> names = {"vhlo.call_v1", "vhlo.func_v1"};
  for (const OpSpec &spec : opSpecs()) {
    StringRef name = spec.name;
    if (!name.consume_front("stablehlo."))
      continue;
    names.push_back(("vhlo." + name + "_v1").str());
    if (llvm::is_contained(llvm::split(kOpsWithSecondVersion, ' '), name))
      names.push_back(("vhlo." + name + "_v2").str());
    if (llvm::is_contained(llvm::split(kOpsWithThirdVersion, ' '), name))
      names.push_back(("vhlo." + name + "_v3").str());
  }
  return names;
}

LogicalResult readVersionedProperties(DialectBytecodeReader &reader, OperationState &state) {
  for (StringRef name : propertyNames(state.name)) {
    Attribute value;
    if (failed(reader.readAttribute(value)))
      return failure();
    state.attributes.set(name, value);
  }
  return success();
}

LogicalResult upgradeVersionedOps(ModuleOp module) {
  SmallVector<Operation *> versioned;
  SmallVector<UnrealizedConversionCastOp> casts;
  module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op->isRegistered() && op->getName().getDialectNamespace() == "vhlo")
      versioned.push_back(op);
    else if (auto cast = dyn_cast<UnrealizedConversionCastOp>(op))
      casts.push_back(cast);
  });

  for (Operation *op : versioned)
    if (failed(upgrade(op)))
      return failure();

  // Casts stand between VHLO's types and those of sdy's ops, which are read as the same types.
  for (UnrealizedConversionCastOp cast : casts) {
    if (cast->getOperandTypes() == cast->getResultTypes() && cast->getNumRegions() == 0) {
      cast->replaceAllUsesWith(cast->getOperands());
      cast->erase();
    }
  }
  return success();
}

} // namespace tegula::stablehlo
