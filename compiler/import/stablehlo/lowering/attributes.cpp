#include "compiler/import/stablehlo/lowering/attributes.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// No list in a valid op comes near this, and a splat could claim any length.
constexpr int64_t kLongestList = 1 << 16;

int64_t integerOf(const APInt &bits, Type type) {
  APInt wide = hasKind(type, kSigned) ? bits.sextOrTrunc(64) : bits.zextOrTrunc(64);
  return wide.getSExtValue();
}

} // namespace

Attribute Attributes::get(StringRef name) const {
  return entries_ ? entries_.get(name) : nullptr;
}

int64_t Attributes::integer(StringRef name, std::optional<int64_t> fallback) const {
  if (!get(name) && fallback)
    return *fallback;
  auto number = dyn_cast_if_present<IntegerAttr>(get(name));
  builder_->require(number != nullptr, "expected an integer attribute '" + name + "'");
  return number ? integerOf(number.getValue(), number.getType()) : 0;
}

double Attributes::number(StringRef name) const {
  auto number = dyn_cast_if_present<FloatAttr>(get(name));
  builder_->require(number != nullptr, "expected a float attribute '" + name + "'");
  return number ? number.getValueAsDouble() : 0;
}

bool Attributes::flag(StringRef name, bool fallback) const {
  return isa_and_present<UnitAttr>(get(name)) || integer(name, fallback ? 1 : 0) != 0;
}

StringRef Attributes::string(StringRef name) const {
  auto text = dyn_cast_if_present<StringAttr>(get(name));
  builder_->require(text || !get(name), "expected a string or a keyword for '" + name + "'");
  return text ? text.getValue() : "";
}

Dimensions Attributes::integers(StringRef name) const {
  Attribute list = get(name);
  if (!list)
    return {};
  if (auto array = dyn_cast<DenseI64ArrayAttr>(list))
    return Dimensions(array.asArrayRef());
  if (auto array = dyn_cast<DenseBoolArrayAttr>(list))
    return {array.asArrayRef().begin(), array.asArrayRef().end()};
  if (auto array = dyn_cast<ArrayAttr>(list);
      array && llvm::all_of(array, llvm::IsaPred<IntegerAttr>))
    return llvm::map_to_vector(array.getAsRange<IntegerAttr>(), [](IntegerAttr number) {
      return integerOf(number.getValue(), number.getType());
    });

  auto elements = dyn_cast<DenseIntElementsAttr>(list);
  if (!builder_->require(elements && elements.size() <= kLongestList,
                         "expected a list of integers for '" + name + "'"))
    return {};
  Dimensions numbers;
  for (const APInt &bits : elements)
    numbers.push_back(integerOf(bits, elements.getElementType()));
  return numbers;
}

Attributes Attributes::fields(StringRef name) const {
  auto entries = dyn_cast_if_present<DictionaryAttr>(get(name));
  builder_->require(entries || !get(name), "expected named fields for '" + name + "'");
  return {*builder_, entries};
}

Sizes Attributes::indices(StringRef name, int64_t count, std::optional<int64_t> fallback) const {
  Dimensions numbers = integers(name);
  bool isDefault = numbers.empty() && fallback;
  builder_->require(isDefault || std::ssize(numbers) == count,
                    "expected " + Twine(count) + " integers in '" + name + "', got " +
                        Twine(numbers.size()));
  numbers.resize(count, fallback.value_or(0));
  return {numbers.begin(), numbers.end()};
}

int64_t Attributes::dimension(StringRef name, int64_t rank) const {
  int64_t number = integer(name);
  return requireDimensions(*builder_, number, rank, "'" + name + "'") ? number : 0;
}

Dimensions Attributes::dimensions(StringRef name, int64_t rank) const {
  Dimensions numbers = integers(name);
  return requireDimensions(*builder_, numbers, rank, "'" + name + "'") ? numbers : Dimensions();
}

} // namespace tegula::stablehlo
