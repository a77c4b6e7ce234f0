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
  return differenceOf(got, expected, tolerance).status(got.element, got.shape);
}

Difference differenceOf(const TensorView &got, const TensorView &expected,
                        const Tolerance &tolerance) {
  ElementJudge judge(got.element, tolerance);
  size_t elementBytes = infoOf(got.element).sizeBytes();
  uint64_t count = got.elementCount();
  Difference difference;
  for (uint64_t index = 0, offset = 0; index < count; ++index, offset += elementBytes) {
    if (judge.passes(got.data + offset, expected.data + offset) || difference.count++ != 0)
      continue;
    difference.first = index;
    std::copy_n(got.data + offset, elementBytes, difference.got.begin());
    std::copy_n(expected.data + offset, elementBytes, difference.expected.begin());
  }
  return difference;
}

Status Difference::status(ElementType element, Shape shape) const {
  if (count == 0)
    return {};
  return {StatusCode::ComparisonFailed,
          concat("at ", coordinatesOf(shape, first), " expected ",
                 formatElement(element, expected.data()), ", got ",
                 formatElement(element, got.data()), " (", count, " of ",
                 TensorView{element, shape}.elementCount(), " differ)")};
}

} // namespace tegula::runtime
