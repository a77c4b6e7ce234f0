#include "compiler/import/onnx/lowering/node.h"

#include "compiler/import/onnx/lowering/translator.h"
#include "compiler/import/onnx/onnx.h"

#include <llvm/ADT/StringExtras.h>

using namespace mlir;

namespace tegula::onnx {
namespace {

constexpr int64_t kLargestCount = int64_t{1} << 31;
/// Each element of a list of sizes or axes becomes code.
constexpr int64_t kLongestList = 1 << 16;

struct Letter {
  char letter;
  Kinds kinds;
  StringRef meaning;
};

constexpr Letter kLetters[] = {
    {'a', kAnyKind, "anything"}, {'n', kNumber, "numbers"},   {'f', kFloat, "floats"},
    {'i', kInteger, "integers"}, {'b', kBoolean, "booleans"}, {'x', kBits, "integers or booleans"},
};

Tensors tensorsAmong(const Data &data) {
  return llvm::map_to_vector<2>(
      data, [](const Datum &datum) { return datum.isTensor() ? datum.tensor : Tensor(); });
}

} // namespace

Node::Node(Translator &translator, const Rule &rule, Operation *op, Data data)
    : builder(translator.builder()), rule(rule), data(std::move(data)),
      inputs(tensorsAmong(this->data)), translator_(translator), op_(op),
      attributes_(op->getAttrDictionary()) {}

Data Node::lower() {
  checkInputs();
  if (hasFailed())
    return {};
  Data outputs = rule.lower ? asData(rule.lower(*this)) : rule.lowerData(*this);
  get(kOpsetAttr);
  for (NamedAttribute attribute : attributes_)
    require(asked_.contains(attribute.getName().data()),
            "the attribute '" + attribute.getName().strref() + "' is not supported");
  return outputs;
}

Tensors Node::lowerAs(StringRef name, const Tensors &arguments) {
  Node inner(translator_, *findRule(name), op_, asData(arguments));
  inner.attributes_ = attributes_;
  inner.checkInputs();
  if (hasFailed())
    return {};
  Tensors outputs = inner.rule.lower(inner);
  asked_.insert_range(inner.asked_);
  return hasFailed() ? Tensors() : outputs;
}

Tensors Node::lowerAs(StringRef name, const Tensors &arguments,
                      ArrayRef<NamedAttribute> attributes) {
  Node inner(translator_, *findRule(name), op_, asData(arguments));
  inner.attributes_ = builder.getDictionaryAttr(attributes);
  Data outputs = inner.lower();
  return hasFailed() ? Tensors() : tensorsAmong(outputs);
}

void Node::checkInputs() {
  SmallVector<StringRef> tokens;
  rule.signature.split(tokens, ' ', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  if (!tokens.empty() && tokens.back().ends_with("*"))
    tokens.resize(std::max(tokens.size(), inputs.size()), tokens.back());

  Type shared;
  for (size_t number = 0; number < std::max(tokens.size(), inputs.size()); ++number) {
    Datum input = datum(number);
    if (number >= tokens.size())
      require(!input.hasContent(), "input " + Twine(number) + " is not supported");
    else if (tokens[number].starts_with("d"))
      continue;
    else if (StringRef kind = tokens[number].starts_with("s") ? "a sequence" : "a tensor";
             input.hasContent() && input.kind() != kind)
      require(false, "input " + Twine(number) + ": expected " + kind + ", got " + input.kind());
    else if (has(number))
      checkInput(number, tokens[number], shared);
    else if (!input.sequence)
      require(tokens[number].contains('?'), "input " + Twine(number) + " is missing");
  }
}

void Node::checkInput(size_t number, StringRef token, Type &shared) {
  const Tensor &input = inputs[number];
  const Letter *letter = llvm::find_if(
      kLetters, [&](const Letter &each) { return each.letter == llvm::toLower(token[0]); });
  auto refuse = [&](const Twine &expected, const Twine &found) {
    require(false, "input " + Twine(number) + ": expected " + expected + ", got " + found);
  };

  if (!hasKind(input.element, letter->kinds))
    refuse(letter->meaning, spell(input.element));
  if (llvm::isUpper(token[0])) {
    shared = shared ? shared : input.element;
    if (input.element != shared)
      refuse("elements of type " + spell(shared), spell(input.element));
  }
  if (token.size() > 1 && llvm::isDigit(token[1])) {
    int64_t rank = token[1] - '0';
    bool mayBeHigher = token.contains('+');
    if (input.rank() < rank || (input.rank() > rank && !mayBeHigher))
      refuse("rank " + Twine(rank) + (mayBeHigher ? " or more" : ""), Twine(input.rank()));
  }
}

int64_t Node::opset() const {
  auto version = attributes_.getAs<IntegerAttr>(kOpsetAttr);
  return version ? version.getValue().getSExtValue() : kNewestOpset;
}

size_t Node::outputCount() const {
  return op_->getNumResults();
}

bool Node::wants(size_t output) const {
  return output < outputCount() && !op_->getResult(output).use_empty();
}

Tensor Node::scalar(size_t input) {
  builder.unify(product(inputs[input].shape), 1, "the length of input " + Twine(input) + " and 1");
  return reshape(builder, inputs[input], {});
}

Sizes Node::integersIn(size_t input, int64_t count) {
  Sizes fallback(std::max<int64_t>(count, 0), 0);
  if (!has(input)) {
    require(count <= 0, "input " + Twine(input) + " is missing");
    return fallback;
  }

  Size length = product(inputs[input].shape);
  if (count >= 0)
    length = builder.unify(length, count,
                           "the length of input " + Twine(input) + " and the expected one");
  if (!require(length.isConstant(), "the length of input " + Twine(input) +
                                        " must be known when compiling; try --input-shape") ||
      !require(length.constant() <= kLongestList, "input " + Twine(input) + " is too long"))
    return fallback;

  Tensor list = inputs[input];
  if (!product(list.shape).isConstant())
    list = reshape(builder, list, length);
  Sizes elements;
  for (int64_t number = 0; number < length.constant(); ++number)
    elements.push_back(integerAt(builder, list, number));
  return elements;
}

Shape Node::sizesIn(size_t input, int64_t count) {
  Shape sizes = integersIn(input, count);
  for (Size size : sizes)
    checkSize(builder, size);
  return hasFailed() ? Shape(sizes.size(), 0) : sizes;
}

Sizes Node::integersIn(size_t input, StringRef attribute) {
  Dimensions listed = integers(attribute);
  return has(input) ? integersIn(input) : Sizes(listed.begin(), listed.end());
}

Attribute Node::get(StringRef name) {
  asked_.insert(builder.getStringAttr(name).data());
  return attributes_.get(name);
}

template <typename Kind>
Kind Node::get(StringRef name, StringRef kind, bool isRequired) {
  Attribute given = get(name);
  auto value = dyn_cast_if_present<Kind>(given);
  require(value || (!given && !isRequired),
          "expected " + kind + " as the attribute '" + name + "'");
  return value;
}

int64_t Node::integer(StringRef name, std::optional<int64_t> fallback) {
  auto value = get<IntegerAttr>(name, "an integer", !fallback);
  return value ? value.getValue().getSExtValue() : fallback.value_or(0);
}

int64_t Node::positive(StringRef name, std::optional<int64_t> fallback) {
  int64_t value = integer(name, fallback);
  return require(value >= 1 && value <= kLargestCount,
                 "expected '" + name + "' to lie between 1 and 2^31, got " + Twine(value))
             ? value
             : 1;
}

double Node::number(StringRef name, double fallback) {
  auto value = get<FloatAttr>(name, "a float");
  return value ? value.getValueAsDouble() : static_cast<float>(fallback);
}

StringRef Node::string(StringRef name, StringRef fallback) {
  auto value = get<StringAttr>(name, "a string");
  return value ? value.getValue() : fallback;
}

StringRef Node::choice(StringRef name, ArrayRef<StringRef> options) {
  StringRef chosen = string(name, options[0]);
  if (llvm::is_contained(options, chosen))
    return chosen;
  require(false, "expected '" + name + "' to be one of " + llvm::join(options, ", ") + ", got '" +
                     chosen + "'");
  return options[0];
}

Dimensions Node::integers(StringRef name) {
  auto list = get<DenseI64ArrayAttr>(name, "a list of integers");
  return list ? Dimensions(list.asArrayRef()) : Dimensions();
}

Sizes Node::integers(StringRef name, int64_t count, int64_t fallback) {
  Dimensions list = integers(name);
  if (list.empty() ||
      !require(std::ssize(list) == count, "expected " + Twine(count) + " numbers in '" + name +
                                              "', got " + Twine(list.size())))
    list.assign(count, fallback);
  return {list.begin(), list.end()};
}

ArrayRef<float> Node::numbers(StringRef name) {
  auto list = get<DenseF32ArrayAttr>(name, "a list of floats");
  return list ? list.asArrayRef() : ArrayRef<float>();
}

SmallVector<StringRef> Node::strings(StringRef name) {
  SmallVector<StringRef> texts;
  if (auto list = get<ArrayAttr>(name, "a list of strings"))
    for (Attribute text : list)
      if (require(isa<StringAttr>(text), "expected only strings in '" + name + "'"))
        texts.push_back(cast<StringAttr>(text).getValue());
  return texts;
}

Type Node::elementType(StringRef name, Type fallback) {
  int64_t code = fallback ? integer(name, 0) : integer(name);
  if (code == 0 && fallback)
    return fallback;
  Type element = onnx::elementType(builder.getContext(), code);
  require(element != nullptr, "elements of type " + elementName(code) + " are not supported");
  return element ? element : builder.getF32Type();
}

Region *Node::graph(StringRef name) {
  auto number = get<IntegerAttr>(name, "a graph", /*isRequired=*/true);
  if (!require(number && number.getType().isIndex() && number.getValue().ult(op_->getNumRegions()),
               "expected a graph as the attribute '" + name + "'"))
    return nullptr;
  Region &region = op_->getRegion(number.getInt());
  return require(region.hasOneBlock() && !region.front().empty(), "a graph has no outputs")
             ? &region
             : nullptr;
}

Tensors Node::call(StringRef name, ArrayRef<Tensor> arguments) {
  return asTensors(builder, callOnData(name, asData(arguments)), "an output of '" + name + "'");
}

Data Node::callOnData(StringRef name, const Data &arguments) {
  Region *region = graph(name);
  return region ? translator_.inlineGraph(*region, arguments) : Data();
}

RankedTensorType Node::declaredOutput(StringRef name, size_t output) {
  Region *region = graph(name);
  auto types = region ? region->front().back().getAttrOfType<ArrayAttr>(kDeclaredAttr) : nullptr;
  auto type = types && output < types.size() ? dyn_cast<TypeAttr>(types[output]) : nullptr;
  return type ? dyn_cast<RankedTensorType>(type.getValue()) : nullptr;
}

SymbolTable &Node::symbols() const {
  return translator_.symbols();
}

int64_t Node::axis(StringRef name, int64_t rank, std::optional<int64_t> fallback) {
  return axes(ArrayRef<int64_t>(integer(name, fallback)), rank)[0];
}

Dimensions Node::axes(ArrayRef<int64_t> given, int64_t rank) {
  Dimensions dimensions;
  for (int64_t axis : given) {
    bool exists = require(axis >= -rank && axis < rank,
                          "axis " + Twine(axis) + " does not exist at rank " + Twine(rank));
    dimensions.push_back(exists ? axis + (axis < 0 ? rank : 0) : 0);
  }
  requireDimensions(builder, dimensions, rank, "the axes");
  return dimensions;
}

Sizes Node::axes(ArrayRef<Size> given, int64_t rank) {
  Sizes dimensions;
  for (Size axis : given) {
    Size dimension = fromEnd(builder, axis, rank);
    builder.check(builder.isWithin(dimension, rank), "axis {0} does not exist at rank {1}",
                  {axis, rank});
    for (Size earlier : dimensions)
      builder.check(isNot(builder.equal(earlier, dimension)), "axis {0} is given twice", {axis});
    dimensions.push_back(dimension);
  }
  return dimensions;
}

} // namespace tegula::onnx
