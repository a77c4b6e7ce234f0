#include "compiler/verify/comparison.h"

#include "runtime/io/element_text.h"

#include <llvm/Support/FormatVariadic.h>
#include <mlir/Dialect/Utils/IndexingUtils.h>

using namespace mlir;

namespace tegula::verify {
namespace {

using reference::Number;

/// An element is undecided if its error is this much of its size, and of its neighbours'.
constexpr double kLargestTellingError = 0.25;

/// The mean magnitude of the elements that are finite.
double typicalSizeOf(const Tensor &tensor) {
  double mean = 0;
  for (int64_t offset = 0; offset < tensor.size(); ++offset) {
    Number number = tensor.load(offset);
    double magnitude = number.magnitude() + std::abs(static_cast<double>(number.integer));
    if (std::isfinite(magnitude))
      mean += magnitude / static_cast<double>(tensor.size());
  }
  return mean;
}

std::string describeElement(const Tensor &tensor, int64_t offset) {
  if (!tensor.element().runtimeType())
    return std::to_string(tensor.load(offset).integer);
  runtime::TensorView view = viewOf(tensor);
  return runtime::formatElement(view.element, view.data + offset * tensor.element().sizeBytes());
}

} // namespace

std::optional<std::string> findDifference(const Tensor &got, const Tensor &expected,
                                          Coverage &coverage) {
  if (got.shape() != expected.shape())
    return "expected " + describeType(expected) + ", got " + describeType(got);
  if (expected.isUndefined())
    return std::nullopt;

  double typical = expected.isExact() ? 0 : typicalSizeOf(expected);
  int64_t wrongCount = 0;
  std::string first;
  for (int64_t offset = 0; offset < expected.size(); ++offset) {
    Number found = got.load(offset);
    Number wanted = expected.load(offset);
    double allowed = found.error + wanted.error;
    if (allowed > kLargestTellingError * std::max(typical, wanted.magnitude()) ||
        allowed == reference::kUnknown)
      ++coverage.undecided;
    if (expected.element().distance(found, wanted) <= allowed || wrongCount++ > 0)
      continue;

    first = "at " + describePosition(expected, offset) + " expected " +
            describeElement(expected, offset);
    if (allowed != 0)
      first += llvm::formatv(" within {0:e1}", allowed);
    first += ", got " + describeElement(got, offset);
  }

  coverage.count += expected.size();
  if (wrongCount == 0)
    return std::nullopt;
  return runtime::concat(first, " (", wrongCount, " of ", expected.size(), " differ)");
}

std::optional<std::string> findDifference(const Tensors &got, const Tensors &expected,
                                          Coverage &coverage) {
  if (got.size() != expected.size())
    return runtime::concat("expected ", runtime::counted(expected.size(), "result"), ", got ",
                           got.size());
  for (size_t number = 0; number < expected.size(); ++number)
    if (std::optional<std::string> difference =
            findDifference(got[number], expected[number], coverage))
      return runtime::concat("result ", number, ": ", *difference);
  return std::nullopt;
}

std::string describePosition(const Tensor &tensor, int64_t offset) {
  std::string text;
  for (auto [stride, size] : llvm::zip(computeStrides(tensor.shape()), tensor.shape()))
    text += runtime::concat(text.empty() ? "" : ", ", offset / stride % size);
  return "[" + text + "]";
}

std::string describeType(const Tensor &tensor) {
  std::string text;
  for (int64_t size : tensor.shape())
    text += runtime::concat(size, "x");
  return llvm::formatv("{0}{1}", text, tensor.element().type());
}

runtime::TensorView viewOf(const Tensor &tensor) {
  return {*tensor.element().runtimeType(),
          {tensor.shape().data(), tensor.shape().size()},
          reinterpret_cast<const std::byte *>(tensor.bytes().data())};
}

} // namespace tegula::verify
