#include "compiler/import/stablehlo/reader/bytecode.h"

#include "compiler/import/stablehlo/reader/attribute_table.h"
#include "compiler/import/stablehlo/reader/op_table.h"

#include <mlir/IR/Builders.h>
#include <mlir/IR/Diagnostics.h>

#include <vector>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

// By code. The empty ones are bounds, which are of no use to Tegula, and meshes.
constexpr StringRef kStablehloAttributes[] = {"",
                                              "channel_handle",
                                              "comparison_direction",
                                              "comparison_type",
                                              "conv",
                                              "dot",
                                              "fft_type",
                                              "gather",
                                              "precision",
                                              "rng_algorithm",
                                              "rng_distribution",
                                              "scatter",
                                              "transpose",
                                              "",
                                              "output_operand_alias",
                                              "dot_algorithm",
                                              "result_accuracy_mode",
                                              "result_accuracy",
                                              "",
                                              "",
                                              "",
                                              "",
                                              "",
                                              "tensor_block_scaling_config",
                                              "block_scaling_config",
                                              "tensor_sparsity_config",
                                              "sparsity_config"};
constexpr StringRef kChloAttributes[] = {"comparison_direction", "comparison_type"};
constexpr uint64_t kTokenCode = 0;

/// Null on failure, and a UnitAttr for a field that is absent.
Attribute readField(DialectBytecodeReader &reader, FieldKind kind) {
  Builder builder(reader.getContext());
  switch (kind) {
  case FieldKind::Integer: {
    int64_t value = 0;
    return failed(reader.readSignedVarInt(value)) ? nullptr : builder.getI64IntegerAttr(value);
  }
  case FieldKind::OptionalInteger: {
    bool isPresent = false;
    if (failed(reader.readBool(isPresent)))
      return nullptr;
    return isPresent ? readField(reader, FieldKind::Integer) : builder.getUnitAttr();
  }
  case FieldKind::List: {
    SmallVector<int64_t> list;
    return failed(readIntegers(reader, list)) ? nullptr : builder.getDenseI64ArrayAttr(list);
  }
  case FieldKind::Boolean: {
    bool value = false;
    return failed(reader.readBool(value)) ? nullptr : builder.getBoolAttr(value);
  }
  case FieldKind::Float: {
    FailureOr<APFloat> value = reader.readAPFloatWithKnownSemantics(APFloat::IEEEdouble());
    return failed(value) ? nullptr : builder.getFloatAttr(builder.getF64Type(), *value);
  }
  case FieldKind::Type: {
    Type type;
    return failed(reader.readType(type)) ? nullptr : TypeAttr::get(type);
  }
  case FieldKind::Attribute: {
    Attribute value;
    return failed(reader.readAttribute(value)) ? nullptr : value;
  }
  case FieldKind::OptionalStructure: {
    Attribute value;
    if (failed(reader.readOptionalAttribute(value)))
      return nullptr;
    return value ? value : builder.getUnitAttr();
  }
  }
  return nullptr;
}

class PlainBytecode : public BytecodeDialectInterface {
public:
  PlainBytecode(Dialect *dialect, ArrayRef<StringRef> mnemonics)
      : BytecodeDialectInterface(dialect), mnemonics_(mnemonics) {}

  Attribute readAttribute(DialectBytecodeReader &reader) const override {
    uint64_t code = 0;
    if (failed(reader.readVarInt(code)))
      return nullptr;
    if (code >= mnemonics_.size() || mnemonics_[code].empty())
      return readMeshAttribute(reader, getDialect()->getNamespace(), code);
    StringRef mnemonic = mnemonics_[code];
    return enumerationCases(mnemonic).empty() ? readStructure(reader, mnemonic)
                                              : readEnumeration(reader, mnemonic);
  }

  Type readType(DialectBytecodeReader &reader) const override {
    uint64_t code = 0;
    SmallVector<Type> values;
    if (failed(reader.readVarInt(code)) ||
        (code != kTokenCode && failed(readTypes(reader, values))))
      return nullptr;
    return code == kTokenCode ? tokenType(getContext()) : futureType(getContext(), values);
  }

  std::unique_ptr<DialectVersion> readVersion(DialectBytecodeReader &) const override {
    return std::make_unique<DialectVersion>();
  }

  /// By op, the first revision that the file which is being read lacks.
  llvm::StringMap<unsigned> lackedRevisions;

private:
  ArrayRef<StringRef> mnemonics_;
};

llvm::StringMap<unsigned> &lackedRevisions(MLIRContext &context) {
  Dialect *dialect = context.getOrLoadDialect("stablehlo");
  return static_cast<PlainBytecode *>(dialect->getRegisteredInterface<BytecodeDialectInterface>())
      ->lackedRevisions;
}

} // namespace

std::unique_ptr<DialectInterface> makeStablehloBytecode(Dialect *dialect) {
  return std::make_unique<PlainBytecode>(dialect, kStablehloAttributes);
}

std::unique_ptr<DialectInterface> makeChloBytecode(Dialect *dialect) {
  return std::make_unique<PlainBytecode>(dialect, kChloAttributes);
}

std::unique_ptr<DialectInterface> makeShardingBytecode(Dialect *dialect) {
  return std::make_unique<PlainBytecode>(dialect, ArrayRef<StringRef>());
}

LogicalResult readPlainProperties(DialectBytecodeReader &reader, OperationState &state) {
  const OpSpec &spec = *findOpSpec(state.name.getStringRef());
  llvm::StringMap<unsigned> &lacked = lackedRevisions(*reader.getContext());
  auto present = llvm::filter_to_vector(spec.attributes, [&](const AttributeSpec &attribute) {
    return !lacked.contains(spec.name) || attribute.revision < lacked.at(spec.name);
  });

  for (const AttributeSpec &attribute : present) {
    Attribute value;
    if (failed(attribute.isOptional ? reader.readOptionalAttribute(value)
                                    : reader.readAttribute(value))) {
      if (unsigned newest = std::ranges::max(present, {}, &AttributeSpec::revision).revision)
        lacked[spec.name] = newest;
      return reader.emitError() << "cannot read the attributes of " << spec.name;
    }
    if (value)
      state.attributes.set(attribute.name, value);
  }
  return success();
}

LogicalResult readInAnyLayout(MLIRContext &context, function_ref<LogicalResult()> read) {
  llvm::StringMap<unsigned> &lacked = lackedRevisions(context);
  lacked.clear();

  std::vector<Diagnostic> errors;
  {
    ScopedDiagnosticHandler handler(&context,
                                    [&](Diagnostic &error) { errors.push_back(std::move(error)); });
    for (bool hasLearnt = true; hasLearnt;) {
      llvm::StringMap<unsigned> before = lacked;
      errors.clear();
      if (succeeded(read()))
        return success();
      hasLearnt = lacked != before;
    }
  }
  for (Diagnostic &error : errors)
    context.getDiagEngine().emit(std::move(error));
  return failure();
}

Attribute readEnumeration(DialectBytecodeReader &reader, StringRef mnemonic) {
  SmallVector<StringRef> cases = enumerationCases(mnemonic);
  uint64_t value = 0;
  if (failed(reader.readVarInt(value)))
    return nullptr;
  if (value >= cases.size()) {
    reader.emitError() << "unknown " << mnemonic << " number " << value;
    return nullptr;
  }
  return StringAttr::get(reader.getContext(), cases[value]);
}

Attribute readStructure(DialectBytecodeReader &reader, StringRef mnemonic) {
  NamedAttrList fields;
  for (const FieldSpec &field : structureFields(mnemonic)) {
    Attribute value = readField(reader, field.kind);
    if (!value)
      return nullptr;
    if (!isa<UnitAttr>(value))
      fields.append(field.name, value);
  }
  return fields.getDictionary(reader.getContext());
}

LogicalResult readIntegers(DialectBytecodeReader &reader, SmallVectorImpl<int64_t> &integers) {
  return readList(reader, integers, [&](int64_t &each) { return reader.readSignedVarInt(each); });
}

LogicalResult readTypes(DialectBytecodeReader &reader, SmallVectorImpl<Type> &types) {
  return readList(reader, types, [&](Type &each) { return reader.readType(each); });
}

Attribute skipAttribute(DialectBytecodeReader &reader) {
  // The reader wants every byte of an entry taken, and tells of its end only by an error.
  ScopedDiagnosticHandler silence(reader.getContext(), [](Diagnostic &) {});
  bool byte = false;
  while (succeeded(reader.readBool(byte))) {
  }
  return UnitAttr::get(reader.getContext());
}

} // namespace tegula::stablehlo
