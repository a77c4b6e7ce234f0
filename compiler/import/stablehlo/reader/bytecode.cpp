#include "compiler/import/stablehlo/reader/bytecode.h"

#include "compiler/import/stablehlo/reader/attribute_table.h"
#include "compiler/import/stablehlo/reader/op_table.h"

#include <mlir/IR/Builders.h>
#include <mlir/IR/Diagnostics.h>

#include <vector>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

// By code. The empty ones are of no use to Tegula, as are all later ones: bounds and meshes.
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
                                              "result_accuracy"};
constexpr StringRef kChloAttributes[] = {"comparison_direction", "comparison_type"};
constexpr uint64_t kTokenCode = 0;

Attribute readField(DialectBytecodeReader &reader, FieldKind kind) {
  Builder builder(reader.getContext());
  switch (kind) {
  case FieldKind::Integer: {
    int64_t value = 0;
    return failed(reader.readSignedVarInt(value)) ? nullptr : builder.getI64IntegerAttr(value);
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
      return skipAttribute(reader);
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

  /// The ops whose recent attributes are not in the file that is being read.
  llvm::StringSet<> olderOps;

private:
  ArrayRef<StringRef> mnemonics_;
};

llvm::StringSet<> &olderOps(MLIRContext &context) {
  Dialect *dialect = context.getOrLoadDialect("stablehlo");
  return static_cast<PlainBytecode *>(dialect->getRegisteredInterface<BytecodeDialectInterface>())
      ->olderOps;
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
  llvm::StringSet<> &older = olderOps(*reader.getContext());
  for (const AttributeSpec &attribute : spec.attributes) {
    if (attribute.isRecent && older.contains(spec.name))
      continue;

    Attribute value;
    if (failed(attribute.isOptional ? reader.readOptionalAttribute(value)
                                    : reader.readAttribute(value))) {
      if (llvm::any_of(spec.attributes, [](auto &other) { return other.isRecent; }))
        older.insert(spec.name);
      return reader.emitError() << "cannot read the attributes of " << spec.name;
    }
    if (value)
      state.attributes.set(attribute.name, value);
  }
  return success();
}

LogicalResult readInEitherLayout(MLIRContext &context, function_ref<LogicalResult()> read) {
  llvm::StringSet<> &older = olderOps(context);
  older.clear();

  std::vector<Diagnostic> errors;
  {
    ScopedDiagnosticHandler handler(&context,
                                    [&](Diagnostic &error) { errors.push_back(std::move(error)); });
    for (size_t known = 0; known == 0 || known <= older.size(); ++known) {
      errors.clear();
      if (succeeded(read()))
        return success();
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
