#include "compiler/verify/comparison.h"

#include "compiler/verify/reference/parallel.h"
#include "runtime/io/element_text.h"

#include <llvm/Support/FormatVariadic.h>
#include <mlir/Dialect/Utils/IndexingUtils.h>

#include <mutex>

using namespace mlir;

namespace tegula::verify {
namespace {

using reference::Number;

/// An element is undecided if its error is this much of its size, and of its neighbours'.
constexpr double kLargestTellingError = 0.25;
/// It is vague from this much on.
constexpr double kLargestSharpError = 0.05;

/// The mean magnitude of the elements that are finite, or of evenly spread ones among them.
double typicalSizeOf(const Tensor &tensor) {
  constexpr int64_t kSamples = 1 << 14;
  int64_t stride = tensor.size() / kSamples | 1;
  auto count = static_cast<double>(llvm::divideCeilSigned(tensor.size(), stride));
  double mean = 0;
  for (int64_t offset = 0; offset < tensor.size(); offset += stride) {
    Number number = tensor.load(offset);
    double magnitude = number.magnitude() + std::abs(static_cast<double>(number.integer));
    if (std::isfinite(magnitude))
      mean += magnitude / count;
  }
  return mean;
}

std::string describeElement(const Tensor &tensor, int64_t offset) {
  if (!tensor.element().runtimeType())
    return std::to_string(tensor.load(offset).integer);
  runtime::TensorView view = viewOf(tensor);
  return runtime::formatElement(view.element, view.data + offset * tensor.element().sizeBytes());
}

struct Tally {
  int64_t undecided = 0;
  int64_t wrong = 0;
  int64_t firstWrong = INT64_MAX;
};

Tally compare(const Tensor &got, const Tensor &expected, double typical, int64_t begin,
              int64_t end) {
  Tally tally;
  for (int64_t offset = begin; offset < end; ++offset) {
    Number found = got.load(offset);
    Number wanted = expected.load(offset);
    double allowed = found.error + wanted.error;
    if (allowed > kLargestTellingError * std::max(typical, wanted.magnitude()) ||
        allowed == reference::kUnknown)
      ++tally.undecided;
    if (!(expected.element().distance(found, wanted) <= allowed) && tally.wrong++ == 0)
      tally.firstWrong = offset;
  }
  return tally;
}

} // namespace

std::optional<std::string> findDifference(const Tensor &got, const Tensor &expected,
                                          Coverage &coverage) {
  if (got.shape() != expected.shape())
    return "expected " + describeType(expected) + ", got " + describeType(got);
  if (expected.isUndefined())
    return std::nullopt;

  coverage.count += expected.size();
  if (got.isExact() && expected.isExact() && got.bytes() == expected.bytes())
    return std::nullopt;

  double typical = expected.isExact() ? 0 : typicalSizeOf(expected);
  Tally all;
  std::mutex mutex;
  reference::shareWork(expected.size(), 1, [&](int64_t begin, int64_t end) {
    Tally part = compare(got, expected, typical, begin, end);
    std::scoped_lock lock(mutex);
    all = {all.undecided + part.undecided, all.wrong + part.wrong,
           std::min(all.firstWrong, part.firstWrong)};
  });
  coverage.undecided += all.undecided;
  if (all.wrong == 0)
    return std::nullopt;

  int64_t offset = all.firstWrong;
  std::string text =
      "at " + describePosition(expected, offset) + " expected " + describeElement(expected, offset);
  if (double allowed = got.load(offset).error + expected.load(offset).error; allowed != 0)
    text += llvm::formatv(" within {0:e1}", allowed);
  return runtime::concat(text, ", got ", describeElement(got, offset), " (", all.wrong, " of ",
                         expected.size(), " differ)");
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

double vagueShareOf(const Tensors &tensors) {
  double vague = 0;
  double count = 0;
  for (const Tensor &tensor : tensors) {
    double typical = typicalSizeOf(tensor);
    for (int64_t offset = 0; offset < tensor.size(); ++offset) {
      Number number = tensor.load(offset);
      vague += number.error > kLargestSharpError * std::max(typical, number.magnitude()) ? 1 : 0;
    }
    count += static_cast<double>(tensor.size());
  }
  return vague / std::max(count, 1.0);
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
