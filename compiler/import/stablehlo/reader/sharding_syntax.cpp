// The syntax of sdy's ops. Their meshes and shardings are kept as text: see mesh_bytecode.cpp.
#include "compiler/import/stablehlo/reader/op_table.h"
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

/// Keeps the next pair of brackets, or attribute, under `name`.
ParseResult keepGroup(OpAsmParser &parser, OperationState &state, StringRef name) {
  const char *start = parser.getCurrentLocation().getPointer();
  Attribute text;
  if (*start == '#' ? parser.parseAttribute(text) : skipGroup(parser))
    return failure();
  StringRef source(start, parser.getCurrentLocation().getPointer() - start);
  state.attributes.set(name, text ? text : parser.getBuilder().getStringAttr(source.rtrim()));
  return success();
}

/// Any number of `name=...`
ParseResult keepNamedGroups(OpAsmParser &parser, OperationState &state) {
  for (StringRef name; succeeded(parser.parseOptionalKeyword(&name));)
    if (parser.parseEqual() || keepGroup(parser, state, name))
      return failure();
  return success();
}

/// `@name = <...> {attributes}`
ParseResult parseMesh(OpAsmParser &parser, OperationState &state) {
  StringAttr name;
  return failure(parser.parseSymbolName(name, "sym_name", state.attributes) ||
                 parser.parseEqual() || keepGroup(parser, state, "mesh") ||
                 parser.parseOptionalAttrDict(state.attributes));
}

/// `(%a) in_shardings=[...] ... (%argument: A) {...} : (A) -> R`
ParseResult parseComputation(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SmallVector<OpAsmParser::Argument> arguments;
  FunctionType type;
  if (skipUntil(parser, "(") || parser.parseOperandList(operands, AsmParser::Delimiter::Paren) ||
      keepNamedGroups(parser, state) ||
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
  const OpSpec *spec = findOpSpec(state.name.getStringRef());
  auto keepIfNamed = [&](StringRef attribute) -> ParseResult {
    return spec && spec->findAttribute(attribute) ? keepGroup(parser, state, attribute) : success();
  };
  if (keepIfNamed("axes") || keepIfNamed("gathering_axes") || skipUntil(parser, "%") ||
      parser.parseOperand(operand) || keepIfNamed("sharding") || keepNamedGroups(parser, state) ||
      skipUntil(parser, ":") || parser.parseColonType(type))
    return failure();
  if (name != "sharding_group")
    state.addTypes(type);
  return parser.resolveOperand(operand, type, state.operands);
}

} // namespace tegula::stablehlo
