// Most ops are written alike:
//
//     %operand, ..., keyword = value, ... {attributes} : types
//
// The table of ops says which attribute a keyword stands for. The few others have a method here.
#include "compiler/import/stablehlo/reader/op_table.h"
#include "compiler/import/stablehlo/reader/syntax.h"

#include <mlir/IR/Builders.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

using Delimiter = AsmParser::Delimiter;

class OpParser {
public:
  OpParser(OpAsmParser &parser, OperationState &state)
      : parser_(parser), builder_(parser.getBuilder()), state_(state),
        spec_(findOpSpec(state.name.getStringRef())), name_(state.name.stripDialect()) {}

  ParseResult parse();

private:
  ParseResult parseUsual() { return failure(parseOperands() || parseClauses() || parseTail()); }
  ParseResult parseBarrierOrReturn();
  ParseResult parseCompare();
  ParseResult parseComposite();
  ParseResult parseConstant();
  ParseResult parseConvolution();
  ParseResult parseCustomCall();
  ParseResult parseDotGeneral();
  ParseResult parseGetTupleElement();
  ParseResult parseReduce();
  ParseResult parseScan();
  ParseResult parseSlice();
  ParseResult parseTopK();
  ParseResult parseWhile();

  ParseResult parseOperands();
  ParseResult parseClauses();
  ParseResult parseClause(StringRef keyword, SMLoc start);
  Attribute parseValue(const AttributeSpec &attribute);
  Attribute parseName();
  Attribute parsePadding();
  ParseResult parseDimensionPairs(StringRef role);
  ParseResult parseFloatFormat();
  ParseResult parseReducer();
  void buildReducer(OperationName combiner);

  ParseResult parseTail() { return failure(parseAttributes() || parseTypes()); }
  ParseResult parseAttributes() { return parser_.parseOptionalAttrDict(state_.attributes); }
  ParseResult parseTypes();
  ParseResult expandShortTypes(ArrayRef<Type> types);
  ParseResult resolve(ArrayRef<Type> operandTypes, ArrayRef<Type> resultTypes);

  ParseResult add(StringRef name, Attribute value) {
    if (value)
      state_.attributes.set(name, value);
    return success(value != nullptr);
  }

  OpAsmParser &parser_;
  Builder &builder_;
  OperationState &state_;
  const OpSpec *spec_;
  StringRef name_;
  SmallVector<OpAsmParser::UnresolvedOperand> operands_;
};

ParseResult OpParser::parse() {
  using Method = ParseResult (OpParser::*)();
  static constexpr std::pair<StringRef, Method> kMethods[] = {
      {"compare", &OpParser::parseCompare},
      {"composite", &OpParser::parseComposite},
      {"constant", &OpParser::parseConstant},
      {"convolution", &OpParser::parseConvolution},
      {"custom_call", &OpParser::parseCustomCall},
      {"dot_general", &OpParser::parseDotGeneral},
      {"get_tuple_element", &OpParser::parseGetTupleElement},
      {"optimization_barrier", &OpParser::parseBarrierOrReturn},
      {"reduce", &OpParser::parseReduce},
      {"return", &OpParser::parseBarrierOrReturn},
      {"scan", &OpParser::parseScan},
      {"slice", &OpParser::parseSlice},
      {"top_k", &OpParser::parseTopK},
      {"while", &OpParser::parseWhile},
  };
  for (auto [name, method] : kMethods)
    if (spec_ && name == name_)
      return (this->*method)();
  return parseUsual();
}

/// `%a, %b`, and the comma after them.
ParseResult OpParser::parseOperands() {
  do {
    OpAsmParser::UnresolvedOperand operand;
    OptionalParseResult result = parser_.parseOptionalOperand(operand);
    if (!result.has_value())
      return success();
    if (failed(*result))
      return failure();
    operands_.push_back(operand);
  } while (succeeded(parser_.parseOptionalComma()));
  return success();
}

/// `keyword = value, ...`
ParseResult OpParser::parseClauses() {
  do {
    SMLoc start = parser_.getCurrentLocation();
    StringRef keyword;
    if (failed(parser_.parseOptionalKeyword(&keyword)))
      return success();
    if (parser_.parseEqual() || parseClause(keyword, start))
      return failure();
  } while (succeeded(parser_.parseOptionalComma()));
  return success();
}

ParseResult OpParser::parseClause(StringRef keyword, SMLoc start) {
  if (!spec_)
    return add(keyword, parseList(parser_));
  for (const AttributeSpec &attribute : spec_->attributes)
    if (attribute.keyword == keyword)
      return add(attribute.name, parseValue(attribute));

  if (name_ == "dot_general" && (keyword == "batching_dims" || keyword == "contracting_dims"))
    return parseDimensionPairs(keyword.split('_').first);
  if (name_ == "reduce_precision" && keyword == "format")
    return parseFloatFormat();
  if (name_ == "convolution" && keyword == "window")
    return failure(parser_.parseLBrace() || parseClauses() || parser_.parseRBrace());
  return parser_.emitError(start) << "has no clause '" << keyword << "'";
}

Attribute OpParser::parseValue(const AttributeSpec &attribute) {
  switch (attribute.kind) {
  case AttributeKind::List:
  case AttributeKind::Flags:
    return parseList(parser_);
  case AttributeKind::String:
    return parseName();
  case AttributeKind::Tensor:
    return parsePadding();
  case AttributeKind::Structure:
    return attribute.kindName == "conv" ? parseConvolutionLayouts(parser_)
                                        : parseStructure(parser_, attribute.kindName);
  case AttributeKind::Array: {
    SmallVector<Attribute> names;
    auto parseOne = [&] { return success(names.emplace_back(parseName()) != nullptr); };
    return parser_.parseCommaSeparatedList(Delimiter::Square, parseOne)
               ? nullptr
               : builder_.getArrayAttr(names);
  }
  default: {
    // With the type given, the colon that follows is left for the op's own types.
    Attribute value;
    return parser_.parseAttribute(value, builder_.getI64Type()) ? nullptr : value;
  }
  }
}

Attribute OpParser::parseName() {
  std::string name;
  return parser_.parseKeywordOrString(&name) ? nullptr : builder_.getStringAttr(name);
}

/// `[[low, high], ...]`
Attribute OpParser::parsePadding() {
  SmallVector<int64_t> values;
  auto parsePair = [&] {
    return failure(parser_.parseLSquare() || parser_.parseInteger(values.emplace_back()) ||
                   parser_.parseComma() || parser_.parseInteger(values.emplace_back()) ||
                   parser_.parseRSquare());
  };
  if (parser_.parseCommaSeparatedList(Delimiter::Square, parsePair))
    return nullptr;
  auto rows = static_cast<int64_t>(values.size() / 2);
  return DenseIntElementsAttr::get(RankedTensorType::get({rows, 2}, builder_.getI64Type()), values);
}

/// `[0, 1] x [0, 2]`
ParseResult OpParser::parseDimensionPairs(StringRef role) {
  SmallVector<int64_t> left;
  SmallVector<int64_t> right;
  if (parseIntegers(parser_, left) || parser_.parseKeyword("x") || parseIntegers(parser_, right))
    return failure();

  NamedAttrList fields(cast<DictionaryAttr>(state_.attributes.get("dot_dimension_numbers")));
  fields.set(("lhs_" + role + "_dimensions").str(), builder_.getDenseI64ArrayAttr(left));
  fields.set(("rhs_" + role + "_dimensions").str(), builder_.getDenseI64ArrayAttr(right));
  return add("dot_dimension_numbers", fields.getDictionary(builder_.getContext()));
}

/// `e5m10`
ParseResult OpParser::parseFloatFormat() {
  SMLoc start = parser_.getCurrentLocation();
  StringRef text;
  if (parser_.parseKeyword(&text))
    return failure();

  int32_t exponent = 0;
  int32_t mantissa = 0;
  if (!text.consume_front("e") || text.consumeInteger(10, exponent) || !text.consume_front("m") ||
      text.getAsInteger(10, mantissa))
    return parser_.emitError(start) << "expected a format such as e5m10";
  return failure(add("exponent_bits", builder_.getI32IntegerAttr(exponent)) ||
                 add("mantissa_bits", builder_.getI32IntegerAttr(mantissa)));
}

/// `: (A, B) -> R`, `: A, B -> R`, or a short form without an arrow.
ParseResult OpParser::parseTypes() {
  SmallVector<Type> types;
  if (parser_.parseColonTypeList(types))
    return failure();
  if (auto function = dyn_cast<FunctionType>(types.front()); function && types.size() == 1)
    return resolve(function.getInputs(), function.getResults());

  SmallVector<Type> results;
  if (parser_.parseOptionalArrowTypeList(results))
    return failure();
  return results.empty() ? expandShortTypes(types) : resolve(types, results);
}

ParseResult OpParser::expandShortTypes(ArrayRef<Type> types) {
  Type result = types.back();
  SmallVector<Type> operandTypes(operands_.size(), result);
  if (name_ == "select" && types.size() == 2 && !operandTypes.empty())
    operandTypes.front() = types.front();
  else if (types.size() != 1)
    return parser_.emitError(parser_.getNameLoc()) << "expected one type, or a function type";

  if (auto tuple = dyn_cast<TupleType>(result); tuple && name_ == "tuple")
    return resolve(tuple.getTypes(), result);
  if (auto tensor = dyn_cast<TensorType>(result); tensor && name_ == "complex")
    if (auto complex = dyn_cast<ComplexType>(tensor.getElementType()))
      llvm::fill(operandTypes, tensor.cloneWith(std::nullopt, complex.getElementType()));
  return resolve(operandTypes, result);
}

ParseResult OpParser::resolve(ArrayRef<Type> operandTypes, ArrayRef<Type> resultTypes) {
  state_.addTypes(resultTypes);
  return parser_.resolveOperands(operands_, operandTypes, parser_.getNameLoc(), state_.operands);
}

/// `%a, %b : A, B`, with no types where there are no operands.
ParseResult OpParser::parseBarrierOrReturn() {
  if (parseAttributes())
    return failure();
  if (succeeded(parser_.parseOptionalLParen()))
    return parser_.parseRParen();

  SmallVector<Type> types;
  if (parseOperands() || parseAttributes() ||
      (!operands_.empty() && parser_.parseColonTypeList(types)))
    return failure();
  return resolve(types, name_ == "return" ? ArrayRef<Type>() : types);
}

/// `GT, %a, %b, FLOAT`
ParseResult OpParser::parseCompare() {
  if (add("comparison_direction", parseName()) || parser_.parseComma() || parseOperands())
    return failure();
  StringRef type;
  if (succeeded(parser_.parseOptionalKeyword(&type)))
    state_.addAttribute("compare_type", builder_.getStringAttr(type));
  return parseTail();
}

/// `"name" %a, %b ({...}, {...})`
ParseResult OpParser::parseComposite() {
  auto parseRegion = [&] { return parser_.parseRegion(*state_.addRegion()); };
  return failure(add("name", parseName()) || parseOperands() ||
                 parser_.parseCommaSeparatedList(Delimiter::OptionalParen, parseRegion) ||
                 parseTail());
}

/// `dense<...> : T`, or `() <{value = ...}> : () -> T` where the two types differ.
ParseResult OpParser::parseConstant() {
  if (succeeded(parser_.parseOptionalLParen())) {
    if (parser_.parseRParen())
      return failure();
    if (succeeded(parser_.parseOptionalLess()) && (parseAttributes() || parser_.parseGreater()))
      return failure();
    return parseTail();
  }

  ElementsAttr value;
  if (parseAttributes() || parser_.parseAttribute(value))
    return failure();
  state_.addTypes(value.getType());
  return add("value", value);
}

/// `(%a, %b) dim_numbers = ..., window = {stride = ...}`
ParseResult OpParser::parseConvolution() {
  return failure(parser_.parseOperandList(operands_, Delimiter::Paren) || parseClauses() ||
                 parseTail());
}

/// `@target(%a, %b)`
ParseResult OpParser::parseCustomCall() {
  StringAttr target;
  return failure(parser_.parseSymbolName(target) || add("call_target_name", target) ||
                 parser_.parseOperandList(operands_, Delimiter::Paren) || parseTail());
}

/// `%a, %b, [%scales, %slots], contracting_dims = ...`, where the brackets may be absent.
ParseResult OpParser::parseDotGeneral() {
  state_.addAttribute("dot_dimension_numbers", builder_.getDictionaryAttr({}));
  if (parseOperands())
    return failure();
  if (succeeded(parser_.parseOptionalLSquare()) &&
      (parseOperands() || parser_.parseRSquare() || parser_.parseComma()))
    return failure();
  return failure(parseClauses() || parseTail());
}

/// `%tuple[1]`
ParseResult OpParser::parseGetTupleElement() {
  int32_t index = 0;
  return failure(parseOperands() || parser_.parseLSquare() || parser_.parseInteger(index) ||
                 parser_.parseRSquare() || add("index", builder_.getI32IntegerAttr(index)) ||
                 parseTail());
}

/// `(%a init: %x), ... applies stablehlo.add across dimensions = [1] : types`, or with no
/// `applies` and a reducer at the end.
ParseResult OpParser::parseReduce() {
  SmallVector<OpAsmParser::UnresolvedOperand> initialValues;
  auto parsePair = [&] {
    return failure(parser_.parseLParen() || parser_.parseOperand(operands_.emplace_back()) ||
                   parser_.parseKeyword("init") || parser_.parseColon() ||
                   parser_.parseOperand(initialValues.emplace_back()) || parser_.parseRParen());
  };
  if (parser_.parseCommaSeparatedList(parsePair))
    return failure();
  operands_.append(initialValues);

  FailureOr<OperationName> combiner = failure();
  if (succeeded(parser_.parseOptionalKeyword("applies")) &&
      failed(combiner = parser_.parseCustomOperationName()))
    return failure();
  if (parser_.parseKeyword("across") || parseClauses() || parseTail())
    return failure();
  if (failed(combiner))
    return parseReducer();
  buildReducer(*combiner);
  return success();
}

/// `reducer(%a: A, %x: A) (%b: B, %y: B) {...}`, whose block takes a, b, x and y.
ParseResult OpParser::parseReducer() {
  SmallVector<OpAsmParser::Argument> arguments;
  SmallVector<OpAsmParser::Argument> secondArguments;
  if (parser_.parseKeyword("reducer"))
    return failure();
  while (succeeded(parser_.parseOptionalLParen())) {
    if (parser_.parseArgument(arguments.emplace_back(), /*allowType=*/true) ||
        parser_.parseComma() ||
        parser_.parseArgument(secondArguments.emplace_back(), /*allowType=*/true) ||
        parser_.parseRParen())
      return failure();
  }
  arguments.append(secondArguments);
  return parser_.parseRegion(*state_.addRegion(), arguments);
}

void OpParser::buildReducer(OperationName combiner) {
  Location location = state_.location;
  Type scalar = state_.operands.back().getType();
  OpBuilder builder(builder_.getContext());
  Block *block =
      builder.createBlock(state_.addRegion(), {}, {scalar, scalar}, {location, location});
  Operation *combined =
      builder.create(location, combiner.getIdentifier(), block->getArguments(), scalar);
  builder.create(location, builder.getStringAttr("stablehlo.return"), combined->getResults());
}

/// `(%inputs) inits (%values) dimension = 0 attributes {...} {...} : types`
ParseResult OpParser::parseScan() {
  SmallVector<OpAsmParser::UnresolvedOperand> initialValues;
  if (parser_.parseOperandList(operands_, Delimiter::Paren) || parser_.parseKeyword("inits") ||
      parser_.parseOperandList(initialValues, Delimiter::Paren))
    return failure();
  auto inputs = static_cast<int32_t>(operands_.size());
  auto carries = static_cast<int32_t>(initialValues.size());
  operands_.append(initialValues);

  if (parseClauses() || parser_.parseOptionalAttrDictWithKeyword(state_.attributes) ||
      parser_.parseRegion(*state_.addRegion()) || parseTypes())
    return failure();
  auto outputs = static_cast<int32_t>(state_.types.size()) - carries;
  return failure(add("operandSegmentSizes", builder_.getDenseI32ArrayAttr({inputs, carries})) ||
                 add("resultSegmentSizes", builder_.getDenseI32ArrayAttr({outputs, carries})));
}

/// `%a [0:4, 1:9:2]`
ParseResult OpParser::parseSlice() {
  SmallVector<int64_t> starts;
  SmallVector<int64_t> limits;
  SmallVector<int64_t> strides;
  auto parseRange = [&]() -> ParseResult {
    if (parser_.parseInteger(starts.emplace_back()) || parser_.parseColon() ||
        parser_.parseInteger(limits.emplace_back()))
      return failure();
    strides.push_back(1);
    return failure(succeeded(parser_.parseOptionalColon()) && parser_.parseInteger(strides.back()));
  };
  return failure(parseOperands() ||
                 parser_.parseCommaSeparatedList(Delimiter::Square, parseRange) ||
                 add("start_indices", builder_.getDenseI64ArrayAttr(starts)) ||
                 add("limit_indices", builder_.getDenseI64ArrayAttr(limits)) ||
                 add("strides", builder_.getDenseI64ArrayAttr(strides)) || parseTail());
}

/// `(%a, k = 5)`
ParseResult OpParser::parseTopK() {
  return failure(parser_.parseLParen() || parseOperands() || parseClauses() ||
                 parser_.parseRParen() || parseTail());
}

/// `(%carried = %a, ...) : A, ... attributes {...} cond {...} do {...}`
ParseResult OpParser::parseWhile() {
  SmallVector<OpAsmParser::Argument> carried;
  SmallVector<Type> types;
  if (parser_.parseAssignmentList(carried, operands_) ||
      (!carried.empty() && parser_.parseColonTypeList(types)) || resolve(types, types))
    return failure();

  for (auto [argument, type] : llvm::zip(carried, types))
    argument.type = type;
  return failure(parser_.parseOptionalAttrDictWithKeyword(state_.attributes) ||
                 parser_.parseKeyword("cond") ||
                 parser_.parseRegion(*state_.addRegion(), carried) || parser_.parseKeyword("do") ||
                 parser_.parseRegion(*state_.addRegion(), carried));
}

} // namespace

ParseResult parseOp(OpAsmParser &parser, OperationState &state) {
  return OpParser(parser, state).parse();
}

} // namespace tegula::stablehlo
