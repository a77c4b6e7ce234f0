#include "runtime/io/compare.h"

#include "runtime/io/element_text.h"
#include "runtime/io/float_codec.h"

#include <algorithm>
#include <cmath>

namespace tegula::runtime {
namespace {

constexpr double kDefaultAbsolute = 1e-4;
constexpr double kDefaultRelative = 1e-5;

class ElementJudge {
public:
  ElementJudge(ElementType type, const Tolerance &tolerance)
      : type_(type), component_(componentOf(type)),
        isFloat_(infoOf(component_).kind == format::ElementKind::Float),
        absolute_(tolerance.absolute.value_or(isFloat_ ? kDefaultAbsolute : 0)),
        relative_(tolerance.relative.value_or(
            isFloat_ ? std::max(kDefaultRelative, epsilonOf(component_)) : 0)) {}

  bool passes(const std::byte *got, const std::byte *expected) const {
    if (!isFloat_) {
      WideInteger wanted = loadInteger(type_, expected);
      return isWithin(static_cast<double>(loadInteger(type_, got) - wanted),
                      static_cast<double>(wanted));
    }
    size_t second = infoOf(component_).sizeBytes();
    return floatPasses(got, expected) &&
           (type_ == component_ || floatPasses(got + second, expected + second));
  }

private:
  [[nodiscard]] bool isWithin(double difference, double wanted) const {
    return std::abs(difference) <= absolute_ + relative_ * std::abs(wanted);
  }

  bool floatPasses(const std::byte *got, const std::byte *expected) const {
    double value = loadFloat(component_, got);
    double wanted = loadFloat(component_, expected);
    if (std::isfinite(value) && std::isfinite(wanted))
      return isWithin(value - wanted, wanted);
    return value == wanted || (std::isnan(value) && std::isnan(wanted));
  }

  ElementType type_;
  ElementType component_;
  bool isFloat_;
  double absolute_;
  double relative_;
};

/// Such as "[1, 2]".
std::string coordinatesOf(Shape shape, uint64_t index) {
  std::string text;
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    text = concat(index % shape[axis], text.empty() ? "" : ", ", text);
  return concat("[", text, "]");
}

} // namespace

Status compareTensors(const TensorView &got, const TensorView &expected,
                      const Tolerance &tolerance) {
  if (got.element != expected.element || !std::ranges::equal(got.shape, expected.shape))
    return {StatusCode::ComparisonFailed,
            concat("expected ", toString(expected.element, expected.shape), ", got ",
                   toString(got.element, got.shape))};

  ElementJudge judge(got.element, tolerance);
  size_t elementBytes = infoOf(got.element).sizeBytes();
  uint64_t count = got.elementCount();
  uint64_t failedCount = 0;
  uint64_t firstFailed = 0;
  for (uint64_t index = 0; index < count; ++index)
    if (!judge.passes(got.data + index * elementBytes, expected.data + index * elementBytes) &&
        failedCount++ == 0)
      firstFailed = index;
  if (failedCount == 0)
    return {};

  size_t offset = firstFailed * elementBytes;
  return {StatusCode::ComparisonFailed,
          concat("at ", coordinatesOf(got.shape, firstFailed), " expected ",
                 formatElement(got.element, expected.data + offset), ", got ",
                 formatElement(got.element, got.data + offset), " (", failedCount, " of ", count,
                 " differ)")};
}

} // namespace tegula::runtime
