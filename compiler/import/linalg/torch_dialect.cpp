// torch-mlir's `tm_tensor` dialect, for the few ops that linalg cannot express. All are written
//
//     keyword(value) ... {attributes} ins(%a : A) outs(%b : B) {region} -> B
//
// with one result for each of `outs`.
#include "compiler/import/linalg/rewriter.h"
#include "compiler/import/reader/op_model.h"

#include <llvm/ADT/StringExtras.h>

using namespace mlir;

namespace tegula::linalg_input {
namespace {

struct TorchOp {
  StringRef name;
  StringRef attributes; ///< In the order of bytecode. A `?` marks an optional one.
};

constexpr TorchOp kOps[] = {
    {"tm_tensor.attention", ""},
    {"tm_tensor.scan", "dimension inclusive"},
    {"tm_tensor.scatter", "dimension_map unique_indices?"},
    {"tm_tensor.sort", "dimension"},
    {"tm_tensor.topk", "dimension"},
    {"tm_tensor.yield", ""},
};

/// `%a, %b : A, B`, or nothing.
ParseResult parseOperands(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SmallVector<Type> types;
  return failure(parser.parseOperandList(operands) ||
                 (!operands.empty() && parser.parseColonTypeList(types)) ||
                 parser.resolveOperands(operands, types, parser.getNameLoc(), state.operands));
}

ParseResult parseOp(OpAsmParser &parser, OperationState &state) {
  if (state.name.stripDialect() == "yield")
    return parseOperands(parser, state);

  StringRef keyword;
  while (keyword != "outs") {
    Attribute value;
    if (parser.parseOptionalAttrDict(state.attributes) || parser.parseKeyword(&keyword) ||
        parser.parseLParen())
      return failure();
    bool isOperands = keyword == "ins" || keyword == "outs";
    if ((isOperands ? parseOperands(parser, state) : parser.parseAttribute(value)) ||
        parser.parseRParen())
      return failure();
    if (value)
      state.attributes.set(keyword, value);
  }

  if (state.name.stripDialect() != "attention" && parser.parseRegion(*state.addRegion()))
    return failure();
  return failure(succeeded(parser.parseOptionalArrow()) && parser.parseTypeList(state.types));
}

LogicalResult readProperties(DialectBytecodeReader &reader, OperationState &state) {
  SmallVector<StringRef> names;
  for (const TorchOp &op : kOps)
    if (op.name == state.name.getStringRef())
      llvm::SplitString(op.attributes, names);

  for (StringRef name : names) {
    Attribute value;
    if (failed(name.consume_back("?") ? reader.readOptionalAttribute(value)
                                      : reader.readAttribute(value)))
      return failure();
    if (value)
      state.attributes.set(name, value);
  }
  return success();
}

LogicalResult verifyOp(Operation *op) {
  if (op->hasTrait<OpTrait::IsTerminator>())
    return OpTrait::impl::verifyIsTerminator(op);

  size_t results = op->getNumResults();
  if (results == 0 || results > op->getNumOperands() ||
      !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<RankedTensorType>) ||
      op->getOperands().take_back(results).getTypes() != op->getResultTypes())
    return op->emitOpError() << "expected ranked tensors, and a result like each of `outs`";
  return success();
}

struct TorchDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TorchDialect)
  static constexpr StringLiteral getDialectNamespace() { return "tm_tensor"; }

  explicit TorchDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<TorchDialect>()) {
    allowUnknownOperations();
    for (const TorchOp &op : kOps)
      registerOp(*this, op.name, {parseOp, readProperties, verifyOp});
  }
};

} // namespace

void registerTorchDialect(DialectRegistry &registry) {
  registry.insert<TorchDialect>();
}

} // namespace tegula::linalg_input
