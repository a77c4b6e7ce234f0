#include "compiler/import/stablehlo/reader/dialects.h"

#include "compiler/import/reader/op_model.h"
#include "compiler/import/stablehlo/reader/bytecode.h"
#include "compiler/import/stablehlo/reader/op_table.h"
#include "compiler/import/stablehlo/reader/syntax.h"
#include "compiler/import/stablehlo/reader/vhlo.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// A dialect whose ops are the rows of the table that bear its name.
class TableDialect : public Dialect {
public:
  TableDialect(StringRef name, MLIRContext *context, TypeID identity, const OpHooks &hooks)
      : Dialect(name, context, identity), hooks_(hooks) {
    allowUnknownOperations();
    for (const OpSpec &spec : opSpecs())
      if (StringRef(spec.name).split('.').first == name)
        registerOp(*this, spec.name, hooks);
  }

  Attribute parseAttribute(DialectAsmParser &parser, Type) const override {
    return parseDialectAttribute(parser);
  }
  Type parseType(DialectAsmParser &parser) const override { return parseDialectType(parser); }
  std::optional<ParseOpHook> getParseOperationHook(StringRef) const override {
    return ParseOpHook(*hooks_.parse);
  }

private:
  OpHooks hooks_;
};

constexpr OpHooks kHooks = {parseOp, readPlainProperties, verifyAgainstTable};

struct StablehloDialect : TableDialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(StablehloDialect)
  static constexpr StringLiteral getDialectNamespace() { return "stablehlo"; }

  explicit StablehloDialect(MLIRContext *context)
      : TableDialect(getDialectNamespace(), context, TypeID::get<StablehloDialect>(), kHooks) {
    addInterface(makeStablehloBytecode(this));
  }
};

struct ChloDialect : TableDialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ChloDialect)
  static constexpr StringLiteral getDialectNamespace() { return "chlo"; }

  explicit ChloDialect(MLIRContext *context)
      : TableDialect(getDialectNamespace(), context, TypeID::get<ChloDialect>(), kHooks) {
    addInterface(makeChloBytecode(this));
  }
};

struct SdyDialect : TableDialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SdyDialect)
  static constexpr StringLiteral getDialectNamespace() { return "sdy"; }

  explicit SdyDialect(MLIRContext *context)
      : TableDialect(getDialectNamespace(), context, TypeID::get<SdyDialect>(),
                     {parseShardingOp, readPlainProperties, verifyAgainstTable}) {
    addInterface(makeShardingBytecode(this));
  }

  Attribute parseAttribute(DialectAsmParser &parser, Type) const override {
    return StringAttr::get(getContext(), parser.getFullSymbolSpec());
  }
};

ParseResult refuseText(OpAsmParser &parser, OperationState &) {
  return parser.emitError(parser.getNameLoc()) << "is read only from bytecode";
}

struct VhloDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(VhloDialect)
  static constexpr StringLiteral getDialectNamespace() { return "vhlo"; }

  explicit VhloDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<VhloDialect>()) {
    allowUnknownOperations();
    addInterface(makeVhloBytecode(this));
    for (const std::string &name : versionedOpNames())
      registerOp(*this, name, {refuseText, readVersionedProperties, verifyAgainstTable});
  }
};

} // namespace

void registerDialects(DialectRegistry &registry) {
  registry.insert<StablehloDialect, ChloDialect, SdyDialect, VhloDialect>();
}

} // namespace tegula::stablehlo
