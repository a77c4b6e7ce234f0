// Results as IREE prints and compares them.
#include "runtime/io/element_text.h"
#include "runtime/io/float_codec.h"
#include "runtime/io/read_values.h"
#include "runtime/io/write_results.h"
#include "tools/iree/calls.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace tegula::iree {
namespace {

using namespace runtime;
using format::ElementKind;

constexpr uint64_t kMostElementsShown = 1024;
constexpr std::string_view kIgnored = "(ignored)";

std::string typeText(const TensorView &tensor) {
  const format::ElementInfo &info = infoOf(tensor.element);
  std::string text;
  for (int64_t size : tensor.shape)
    text += concat(size, "x");
  return text + (info.kind == ElementKind::Complex ? concat("cf", info.bits) : concat(info.name));
}

/// IREE shows floats to six digits, and booleans and complex numbers as their bytes in hex.
std::string elementText(ElementType type, const std::byte *element) {
  const format::ElementInfo &info = infoOf(type);
  std::array<char, 32> digits{};
  if (info.kind == ElementKind::Float) {
    double value = loadFloat(type, element);
    std::snprintf(digits.data(), digits.size(), "%G", std::isnan(value) ? NAN : value);
    return digits.data();
  }
  if (info.kind != ElementKind::Boolean && info.kind != ElementKind::Complex)
    return formatElement(type, element);

  std::string text;
  for (std::byte byte : std::span(element, info.sizeBytes())) {
    std::snprintf(digits.data(), digits.size(), "%02X", static_cast<unsigned>(byte));
    text += digits.data();
  }
  return text;
}

/// Every row keeps its brackets, and shows "..." for the elements that are over the limit.
std::string elementsText(const TensorView &tensor, uint64_t &remaining) {
  std::string text;
  if (tensor.shape.size() > 1) {
    TensorView part{tensor.element, tensor.shape.subspan(1), tensor.data};
    for (int64_t index = 0; index < tensor.shape.front(); ++index) {
      text += concat("[", elementsText(part, remaining), "]");
      part.data += part.bytes().size();
    }
    return text;
  }

  size_t elementBytes = infoOf(tensor.element).sizeBytes();
  uint64_t shown = std::min(tensor.elementCount(), remaining);
  for (uint64_t index = 0; index < shown; ++index)
    text += concat(index == 0 ? "" : " ",
                   elementText(tensor.element, tensor.data + index * elementBytes));
  remaining -= shown;
  return shown < tensor.elementCount() ? text + "..." : text;
}

std::string tensorLine(const TensorView &tensor, uint64_t mostElements = kMostElementsShown) {
  return concat(typeText(tensor), "=", elementsText(tensor, mostElements), "\n");
}

/// Nothing where the bytes must be equal.
Result<std::optional<Tolerance>> toleranceFor(const Flags &flags, ElementType type) {
  std::string mode = flags.value("equality_mode").value_or("approximate");
  if (mode != "approximate" && mode != "exact")
    return badInput("--equality_mode: expected approximate or exact, got '", mode, "'");
  type = componentOf(type);
  if (mode == "exact" || infoOf(type).kind != ElementKind::Float)
    return std::optional<Tolerance>();

  double fallback = type == ElementType::F16 ? 1e-3 : type == ElementType::BF16 ? 1e-2 : 1e-4;
  TEGULA_ASSIGN(double absolute,
                flags.amount(concat("expected_", infoOf(type).name, "_threshold"), fallback));
  TEGULA_ASSIGN(double relative, flags.amount("expected_rtol", 1e-5));
  return std::optional(Tolerance{absolute, relative});
}

/// Empty if there is none.
std::string findDifference(const TensorView &got, const TensorView &expected,
                           const std::optional<Tolerance> &tolerance) {
  if (got.element != expected.element || !std::ranges::equal(got.shape, expected.shape))
    return concat("metadata is ", typeText(got), "; expected that the view matches ",
                  typeText(expected));

  size_t elementBytes = infoOf(got.element).sizeBytes();
  for (uint64_t index = 0, count = got.elementCount(); index < count; ++index) {
    TensorView one{got.element, {}, got.data + index * elementBytes};
    TensorView other{got.element, {}, expected.data + index * elementBytes};
    if (!std::ranges::equal(one.bytes(), other.bytes()) &&
        !(tolerance && compareTensors(one, other, *tolerance).ok()))
      return concat("element at index ", index, " (", elementText(got.element, one.data),
                    ") does not match the expected (", elementText(got.element, other.data), ")");
  }
  return "";
}

/// One for each value of the tokens, or nothing for an ignored one.
Result<std::vector<std::optional<Value>>> findExpected(const Flags &flags,
                                                       std::span<const Parameter> parameters) {
  std::vector<std::string> tokens = flags.values("expected_output");
  std::vector<size_t> ignored;
  bool arePlacesKnown = true;
  for (size_t index = 0; index < tokens.size(); ++index) {
    arePlacesKnown = arePlacesKnown && !tokens[index].starts_with('*');
    if (tokens[index] != kIgnored)
      continue;
    if (!arePlacesKnown)
      return badInput("--expected_output: ", kIgnored, " cannot follow a *FILE");
    ignored.push_back(index);
    tokens[index] = "f32";
  }

  auto slotAt = [&](size_t index) -> ValueSlot {
    return {concat("expected output ", index),
            index < parameters.size() ? std::optional(parameters[index].type) : std::nullopt};
  };
  TEGULA_ASSIGN(std::vector<Value> values, findValues(translateValues(tokens, parameters), slotAt));
  std::vector<std::optional<Value>> expected(values.begin(), values.end());
  for (size_t index : ignored)
    expected[index].reset();
  return expected;
}

/// The lines that say what is wrong. Empty if nothing is.
Result<std::string> listFailures(const Flags &flags, const Signature &signature,
                                 tool::Results results) {
  TEGULA_ASSIGN(auto expected, findExpected(flags, signature.results));
  if (expected.size() != results.size())
    return concat("[FAILED] expected ", expected.size(), " list elements but ", results.size(),
                  " provided\n");

  std::string text;
  for (size_t index = 0; index < results.size(); ++index) {
    const std::optional<Value> &value = expected[index];
    if (!value)
      continue;
    TEGULA_ASSIGN(Tensor wanted, value->load().at(value->place));
    TEGULA_ASSIGN(auto tolerance, toleranceFor(flags, results[index].element));
    std::string difference = findDifference(results[index], wanted.view(), tolerance);
    if (!difference.empty())
      text += concat("[FAILED] result[", index, "]: ", difference,
                     "; expected that the view is equal to contents of a view of ",
                     typeText(wanted.view()), "\n  expected:\n", tensorLine(wanted.view()),
                     "  actual:\n", tensorLine(results[index]));
  }
  return text;
}

Status compare(const Flags &flags, const Signature &signature, tool::Results results) {
  TEGULA_ASSIGN(std::string failures, listFailures(flags, signature, results));
  if (failures.empty())
    return print("[SUCCESS] all function outputs matched their expected values.\n");
  TEGULA_TRY(print(failures));
  return {StatusCode::ComparisonFailed, ""};
}

} // namespace

Status deliverResults(const Flags &flags, const Signature &signature, tool::Results results) {
  if (flags.value("expected_output"))
    return compare(flags, signature, results);

  TEGULA_ASSIGN(uint64_t mostElements, flags.count("output_max_element_count", kMostElementsShown));
  std::vector<std::string> outputs = flags.values("output");
  if (!outputs.empty() && outputs.size() != results.size())
    return badInput("function ", signature.name, ": expected ", counted(results.size(), "output"),
                    ", got ", outputs.size());

  std::string text;
  for (size_t index = 0; index < results.size(); ++index) {
    if (outputs.empty() || outputs[index] == "-")
      text += concat(outputs.empty() ? concat("result[", index, "]: ") : "", "hal.buffer_view\n",
                     tensorLine(results[index], mostElements));
    if (!outputs.empty())
      TEGULA_TRY(checkOutputToken(outputs[index]).at(concat("output ", index)));
  }

  std::ranges::replace(outputs, std::string("-"), std::string());
  if (!outputs.empty())
    TEGULA_TRY(writeResults(results, outputs));
  return print(text);
}

} // namespace tegula::iree
