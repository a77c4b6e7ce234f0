#include "runtime/io/tensor_text.h"

#include "format/preamble.h"
#include "runtime/base/text.h"
#include "runtime/io/element_text.h"
#include "runtime/io/float_codec.h"

#include <algorithm>
#include <charconv>

namespace tegula::runtime {
namespace {

Result<std::vector<std::string_view>> splitValues(std::string_view text) {
  for (std::string_view pair : {"[]", "()"})
    if (std::ranges::count(text, pair[0]) != std::ranges::count(text, pair[1]))
      return badInput("a '", pair[0], "' or a '", pair[1], "' has no partner");
  return split(text, ", \t\r\n[]()");
}

/// How many of the axes after the first start anew at an element.
size_t axesStartingAt(Shape shape, uint64_t index) {
  size_t count = 0;
  for (size_t axis = shape.size(); axis > 1 && index % shape[axis - 1] == 0; --axis) {
    index /= shape[axis - 1];
    ++count;
  }
  return count;
}

} // namespace

Result<TensorType> parseTensorType(std::string_view text) {
  TensorType type;
  std::string_view rest = text;
  while (!rest.empty() && rest[0] >= '0' && rest[0] <= '9') {
    auto [end, error] = std::from_chars(rest.begin(), rest.end(), type.shape.emplace_back());
    if (error != std::errc())
      return badInput("a size in '", text, "' is too large to exist");
    if (end == rest.end() || *end != 'x')
      break;
    rest = {end + 1, rest.end()};
  }

  std::optional<ElementType> element = format::elementTypeNamed(rest);
  if (!element)
    return badInput("expected a value such as 2x3xf32=1,2,3,4,5,6 or @file.npy, found '", text,
                    "'");
  if (type.shape.size() > format::kMaxRank)
    return badInput("rank ", type.shape.size(), " is over the limit of ", format::kMaxRank);
  type.element = *element;
  return type;
}

Result<Memory> parseElements(const TensorType &type, std::string_view text) {
  TEGULA_ASSIGN(uint64_t sizeBytes, sizeBytesOf(type.element, type.shape));
  TEGULA_ASSIGN(std::vector<std::string_view> values, splitValues(text));

  ElementType component = componentOf(type.element);
  size_t componentBytes = infoOf(component).sizeBytes();
  size_t elementBytes = infoOf(type.element).sizeBytes();
  size_t givenBytes = values.size() * componentBytes;
  if (givenBytes != sizeBytes && givenBytes != elementBytes && values.size() > 1)
    return badInput("expected ", counted(sizeBytes / componentBytes, "value"), " for ",
                    toString(type), ", got ", values.size());

  // What is not given stays zero: every element, or the imaginary part of a lone number.
  std::vector<std::byte> given(std::max(givenBytes, elementBytes));
  for (size_t index = 0; index < values.size(); ++index)
    TEGULA_TRY(parseElement(component, values[index], &given[index * componentBytes]));

  TEGULA_ASSIGN(Memory memory, Memory::allocate(sizeBytes));
  repeatInto(memory.bytes(), given);
  return memory;
}

std::string formatElements(const TensorType &type, uint64_t first, Bytes elements) {
  std::string text;
  size_t elementBytes = infoOf(type.element).sizeBytes();
  for (uint64_t start = 0, index = first; start < elements.size(); start += elementBytes, ++index) {
    size_t opened = axesStartingAt(type.shape, index);
    text += index == 0 || opened != 0 ? std::string(opened, '[') : " ";
    text += formatElement(type.element, &elements[start]);
    text.append(axesStartingAt(type.shape, index + 1), ']');
  }
  return text;
}

std::string formatTensor(const TensorView &tensor, uint64_t mostElements) {
  TensorType type{tensor.element, {tensor.shape.begin(), tensor.shape.end()}};
  uint64_t shownCount = std::min(tensor.elementCount(), mostElements);
  Bytes shown(tensor.data, shownCount * infoOf(tensor.element).sizeBytes());
  return concat(toString(type), "=", formatElements(type, 0, shown),
                shownCount < tensor.elementCount() ? "..." : "");
}

} // namespace tegula::runtime
