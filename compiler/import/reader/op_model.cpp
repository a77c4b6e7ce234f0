#include "compiler/import/reader/op_model.h"

#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/IR/OpDefinition.h>

#include <memory>

using namespace mlir;

namespace tegula {
namespace {

struct BytecodeModel : BytecodeOpInterface::FallbackModel<BytecodeModel> {
  static LogicalResult readProperties(DialectBytecodeReader &reader, OperationState &state);
  void writeProperties(Operation *, DialectBytecodeWriter &) const {}
};

/// The only property is the dictionary that the parser found, until `mergeProperties` takes it.
class OpModel final : public OperationName::Impl {
public:
  OpModel(Dialect &dialect, StringRef name, const OpHooks &hooks,
          std::unique_ptr<SelfOwningTypeID> identity)
      : Impl(name, &dialect, *identity, {}), hooks_(hooks), identity_(std::move(identity)),
        isTerminator_(name.ends_with("return") || name.ends_with("yield")) {
    getInterfaceMap().insertModels<BytecodeModel>();
  }

  static const OpHooks &hooksOf(OperationName name) {
    return static_cast<OpModel *>(static_cast<Impl *>(name.getAsOpaquePointer()))->hooks_;
  }

  bool hasTrait(TypeID trait) override {
    return isTerminator_ && trait == TypeID::get<OpTrait::IsTerminator>();
  }
  OperationName::ParseAssemblyFn getParseAssemblyFn() override { return hooks_.parse; }
  void printAssembly(Operation *op, OpAsmPrinter &printer, StringRef) override {
    printer.printGenericOp(op);
  }
  LogicalResult verifyInvariants(Operation *op) override { return hooks_.verify(op); }
  LogicalResult verifyRegionInvariants(Operation *) override { return success(); }

  LogicalResult foldHook(Operation *, ArrayRef<Attribute>,
                         SmallVectorImpl<OpFoldResult> &) override {
    return failure();
  }
  void getCanonicalizationPatterns(RewritePatternSet &, MLIRContext *) override {}

  void populateDefaultAttrs(const OperationName &, NamedAttrList &) override {}
  std::optional<Attribute> getInherentAttr(Operation *, StringRef) override { return std::nullopt; }
  void setInherentAttr(Operation *op, StringAttr name, Attribute value) override {
    op->setDiscardableAttr(name, value);
  }
  void populateInherentAttrs(Operation *, NamedAttrList &) override {}
  LogicalResult verifyInherentAttrs(OperationName, NamedAttrList &,
                                    function_ref<InFlightDiagnostic()>) override {
    return success();
  }

  int getOpPropertyByteSize() override { return sizeof(Attribute); }
  void initProperties(OperationName, OpaqueProperties storage, OpaqueProperties from) override {
    new (storage.as<Attribute *>()) Attribute(from ? dictionary(from) : Attribute());
  }
  void deleteProperties(OpaqueProperties) override {}
  void populateDefaultProperties(OperationName, OpaqueProperties) override {}
  LogicalResult setPropertiesFromAttr(OperationName, OpaqueProperties storage, Attribute value,
                                      function_ref<InFlightDiagnostic()> emitError) override {
    if (!isa<DictionaryAttr>(value))
      return emitError() << "expected a dictionary";
    dictionary(storage) = value;
    return success();
  }
  Attribute getPropertiesAsAttr(Operation *op) override {
    return dictionary(op->getPropertiesStorage());
  }
  void copyProperties(OpaqueProperties to, OpaqueProperties from) override {
    dictionary(to) = dictionary(from);
  }
  bool compareProperties(OpaqueProperties left, OpaqueProperties right) override {
    return dictionary(left) == dictionary(right);
  }
  llvm::hash_code hashProperties(OpaqueProperties storage) override {
    return hash_value(dictionary(storage));
  }

  static Attribute &dictionary(OpaqueProperties storage) { return *storage.as<Attribute *>(); }

private:
  OpHooks hooks_;
  std::unique_ptr<SelfOwningTypeID> identity_;
  bool isTerminator_;
};

LogicalResult BytecodeModel::readProperties(DialectBytecodeReader &reader, OperationState &state) {
  return OpModel::hooksOf(state.name).readProperties(reader, state);
}

} // namespace

void registerOp(Dialect &dialect, StringRef name, const OpHooks &hooks) {
  RegisteredOperationName::insert(
      std::make_unique<OpModel>(dialect, name, hooks, std::make_unique<SelfOwningTypeID>()), {});
}

void mergeProperties(Operation *op) {
  Attribute properties = std::exchange(OpModel::dictionary(op->getPropertiesStorage()), nullptr);
  if (!properties)
    return;
  NamedAttrList attributes(op->getRawDictionaryAttrs());
  for (NamedAttribute property : cast<DictionaryAttr>(properties))
    attributes.set(property.getName(), property.getValue());
  op->setDiscardableAttrs(attributes.getDictionary(op->getContext()));
}

} // namespace tegula
