// Sharding says nothing about values, so only the operands, regions and types of sdy's ops are
// read.
#include "compiler/import/stablehlo/reader/syntax.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

char nextCharacter(OpAsmParser &parser) {
  return *parser.getCurrentLocation().getPointer();
}

/// Skips one token, and counts the brackets that are open in `depth`.
ParseResult skipToken(OpAsmParser &parser, int &depth) {
  if (!parser.parseOptionalLess() || !parser.parseOptionalLSquare() ||
      !parser.parseOptionalLBrace() || !parser.parseOptionalLParen()) {
    ++depth;
    return success();
  }
  if (!parser.parseOptionalGreater() || !parser.parseOptionalRSquare() ||
      !parser.parseOptionalRBrace() || !parser.parseOptionalRParen()) {
    --depth;
    return success();
  }

  std::string token;
  StringAttr symbol;
  if (!parser.parseOptionalComma() || !parser.parseOptionalColon() ||
      !parser.parseOptionalEqual() || !parser.parseOptionalQuestion() ||
      !parser.parseOptionalArrow() || !parser.parseOptionalKeywordOrString(&token) ||
      !parser.parseOptionalSymbolName(symbol))
    return success();
  int64_t number = 0;
  Attribute attribute;
  return nextCharacter(parser) == '#' ? parser.parseAttribute(attribute)
                                      : parser.parseInteger(number);
}

/// Skips one token or, from an opening bracket, up to the one that closes it.
ParseResult skipGroup(OpAsmParser &parser) {
  int depth = 0;
  do {
    if (skipToken(parser, depth))
      return failure();
  } while (depth > 0);
  return success();
}

ParseResult skipUntil(OpAsmParser &parser, StringRef firstCharacters) {
  while (!firstCharacters.contains(nextCharacter(parser)))
    if (skipGroup(parser))
      return failure();
  return success();
}

/// `@name = <...> {attributes}`
ParseResult parseMesh(OpAsmParser &parser, OperationState &state) {
  return failure(skipUntil(parser, "<") || skipGroup(parser) ||
                 parser.parseOptionalAttrDict(state.attributes));
}

/// `(%a) in_shardings=[...] ... (%argument: A) {...} : (A) -> R`
ParseResult parseComputation(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SmallVector<OpAsmParser::Argument> arguments;
  FunctionType type;
  if (skipUntil(parser, "(") || parser.parseOperandList(operands, AsmParser::Delimiter::Paren) ||
      skipUntil(parser, "(") ||
      parser.parseArgumentList(arguments, AsmParser::Delimiter::Paren, /*allowType=*/true) ||
      parser.parseRegion(*state.addRegion(), arguments) ||
      parser.parseOptionalAttrDict(state.attributes) || parser.parseColonType(type))
    return failure();
  state.addTypes(type.getResults());
  return parser.resolveOperands(operands, type.getInputs(), parser.getNameLoc(), state.operands);
}

} // namespace

ParseResult parseShardingOp(OpAsmParser &parser, OperationState &state) {
  StringRef name = state.name.stripDialect();
  if (name == "return")
    return parseOp(parser, state);
  if (name == "mesh")
    return parseMesh(parser, state);
  if (name.ends_with("_computation"))
    return parseComputation(parser, state);

  OpAsmParser::UnresolvedOperand operand;
  Type type;
  if (skipUntil(parser, "%") || parser.parseOperand(operand) || skipUntil(parser, ":") ||
      parser.parseColonType(type))
    return failure();
  if (name != "sharding_group")
    state.addTypes(type);
  return parser.resolveOperand(operand, type, state.operands);
}

} // namespace tegula::stablehlo
