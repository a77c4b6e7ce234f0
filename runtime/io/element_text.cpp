#include "runtime/io/element_text.h"

#include "runtime/io/float_codec.h"

#include <array>
#include <charconv>
#include <cmath>
#include <cstring>

namespace tegula::runtime {
namespace {

using format::ElementInfo;
using format::ElementKind;

/// For a message. The text may be as long as a command line.
std::string quoted(std::string_view text) {
  constexpr size_t kMostLetters = 40;
  return concat("'", text.substr(0, kMostLetters), text.size() > kMostLetters ? "...'" : "'");
}

Status outOfRange(ElementType type, std::string_view text) {
  return badInput(quoted(text), " is out of the range of ", infoOf(type).name);
}

/// Like `from_chars`, but takes a plus sign, and fails unless it uses all of the text.
template <typename Number, typename... Base>
std::errc parseWhole(std::string_view text, Number &number, Base... base) {
  if (text.starts_with('+') && !text.starts_with("+-"))
    text.remove_prefix(1);
  auto [end, error] = std::from_chars(text.begin(), text.end(), number, base...);
  return end == text.end() ? error : std::errc::invalid_argument;
}

Status parseInteger(const ElementInfo &info, std::string_view text, std::byte *element) {
  if (info.kind == ElementKind::Boolean && (text == "true" || text == "false"))
    text = text == "true" ? "1" : "0";

  bool isNegative = text.starts_with('-');
  std::string_view digits = text.substr(isNegative ? 1 : 0);
  bool isHexadecimal = digits.starts_with("0x");
  uint64_t magnitude = 0;
  std::errc error =
      parseWhole(digits.substr(isHexadecimal ? 2 : 0), magnitude, isHexadecimal ? 16 : 10);
  if (error == std::errc::invalid_argument || text.find('+', 1) != std::string_view::npos)
    return badInput("expected an integer, found ", quoted(text));

  WideInteger value = isNegative ? -WideInteger(magnitude) : WideInteger(magnitude);
  WideInteger valueCount = WideInteger(1) << info.bits;
  WideInteger lowest = info.kind == ElementKind::Signed ? -valueCount / 2 : 0;
  if (error != std::errc() || value < lowest || value >= lowest + valueCount)
    return outOfRange(info.type, text);

  value &= valueCount - 1;
  std::memcpy(element, &value, info.sizeBytes());
  return {};
}

/// For a decimal number that is too far from 1 for a double: whether it is below.
bool isTiny(std::string_view text) {
  size_t mark = std::min(text.find_first_of("eE"), text.size());
  std::string_view digits = text.substr(0, mark);
  auto point = static_cast<double>(std::min(digits.find('.'), mark));
  auto firstDigit = static_cast<double>(digits.find_first_of("123456789"));

  double exponent = 0;
  if (mark < text.size() && parseWhole(text.substr(mark + 1), exponent) != std::errc())
    return text[mark + 1] == '-';
  return exponent + point - firstDigit < 0;
}

Status parseFloat(ElementType type, std::string_view text, std::byte *element) {
  double value = 0;
  std::errc error = parseWhole(text, value);
  if (error == std::errc::invalid_argument)
    return badInput("expected a number, found ", quoted(text));

  // A number too small for a double rounds to zero.
  if (error != std::errc()) {
    if (!isTiny(text))
      return outOfRange(type, text);
    value = text.starts_with('-') ? -0.0 : 0.0;
  }

  // Rounding to a double first could change the last bit.
  if (float single = 0; type == ElementType::F32 && parseWhole(text, single) == std::errc())
    value = single;
  return storeFloat(type, value, element) ? Status() : outOfRange(type, text);
}

template <typename Number, typename... Style>
std::string toText(Number number, Style... style) {
  std::array<char, 32> text;
  return {text.data(), std::to_chars(text.begin(), text.end(), number, style...).ptr};
}

std::string formatFloat(ElementType type, const std::byte *element) {
  double value = loadFloat(type, element);
  if (std::isnan(value))
    return "nan";
  if (type == ElementType::F32)
    return toText(static_cast<float>(value));

  // A whole number keeps its digits: 448 is not shown as 450, though that reads back the same.
  constexpr double kLargestInFull = 1e5;
  if (type == ElementType::F64 || (value == std::trunc(value) && std::abs(value) < kLargestInFull))
    return toText(value);

  for (int digits = 1;; ++digits) {
    std::string text = toText(value, std::chars_format::general, digits);
    std::array<std::byte, sizeof(double)> again;
    if (parseFloat(type, text, again.data()).ok() && loadFloat(type, again.data()) == value)
      return text;
  }
}

} // namespace

Status parseElement(ElementType type, std::string_view text, std::byte *element) {
  const ElementInfo &info = infoOf(type);
  return info.kind == ElementKind::Float ? parseFloat(type, text, element)
                                         : parseInteger(info, text, element);
}

std::string formatElement(ElementType type, const std::byte *element) {
  const ElementInfo &info = infoOf(type);
  if (info.kind == ElementKind::Complex)
    return concat("(", formatFloat(componentOf(type), element), ",",
                  formatFloat(componentOf(type), element + info.sizeBytes() / 2), ")");
  if (info.kind == ElementKind::Float)
    return formatFloat(type, element);

  WideInteger value = loadInteger(type, element);
  return value < 0 ? toText(static_cast<int64_t>(value)) : toText(static_cast<uint64_t>(value));
}

WideInteger loadInteger(ElementType type, const std::byte *element) {
  const ElementInfo &info = infoOf(type);
  WideInteger valueCount = WideInteger(1) << info.bits;
  WideInteger value = 0;
  std::memcpy(&value, element, info.sizeBytes());
  value &= valueCount - 1;
  return info.kind == ElementKind::Signed && value >= valueCount / 2 ? value - valueCount : value;
}

} // namespace tegula::runtime
