#include "compiler/verify/reference/number.h"

#include "runtime/io/float_codec.h"

#include <llvm/Support/FormatVariadic.h>
#include <mlir/IR/BuiltinTypes.h>

#include <cfloat>
#include <map>

using namespace mlir;

namespace tegula::reference {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// An op's own error is taken this many times under `ErrorModel::Likely`. That makes the error of a
/// result over ten standard deviations.
constexpr double kLikelySlack = 4;

std::optional<format::ElementType> runtimeTypeOf(Type type) {
  return format::elementTypeNamed(type.isIndex() ? "i64" : llvm::formatv("{0}", type).str());
}

/// Null for a format that modules lack.
const FloatFormat *formatOf(FloatType type) {
  static std::map<const llvm::fltSemantics *, std::optional<FloatFormat>> formats;
  auto [found, isNew] = formats.try_emplace(&type.getFloatSemantics());
  if (isNew)
    if (std::optional<format::ElementType> known = runtimeTypeOf(type))
      found->second.emplace(*known, type.getFloatSemantics());
  return found->second ? &*found->second : nullptr;
}

Type partOf(Type type) {
  auto complex = dyn_cast<ComplexType>(type);
  return complex ? complex.getElementType() : type;
}

/// How far rounding may move a sum, in units of the format's `unit`.
///
/// Each addition is off by at most a unit of its partial sum. Where the terms have one sign, those
/// errors can too: equal terms round the same way for thousands of steps. Where signs are mixed,
/// the partial sums are small and their errors mostly cancel.
double roundingOfSum(double total, double magnitude, double count, bool isWorst) {
  if (!isWorst)
    return 8 * magnitude + 4 * std::sqrt(count) * total;
  return 2 * magnitude +
         std::min(count * magnitude, count * total + 2 * std::sqrt(count) * magnitude);
}

} // namespace

FloatFormat::FloatFormat(format::ElementType type, const llvm::fltSemantics &semantics)
    : type_(type), bits_(APFloat::semanticsSizeInBits(semantics)),
      unit_(runtime::epsilonOf(type) / 2),
      largest_(APFloat::getLargest(semantics).convertToDouble()),
      smallestNormal_(std::ldexp(1.0, APFloat::semanticsMinExponent(semantics))),
      overflow_(APFloat::semanticsHasNaN(semantics) ? kNan : largest_),
      hasMinusZero_(APFloat::semanticsHasZero(semantics) &&
                    APFloat::getZero(semantics, /*Negative=*/true).isNegative()) {
  if (APFloat::semanticsHasInf(semantics))
    overflow_ = std::numeric_limits<double>::infinity();
  for (uint32_t code = 0; bits_ < 32 && code < 1U << bits_; ++code)
    values_.push_back(runtime::loadFloat(type, reinterpret_cast<const std::byte *>(&code)));
}

double FloatFormat::roundToNarrow(double value) const {
  bool isOnlyExponent = type_ == format::ElementType::F8E8M0FNU;
  if (std::isnan(value) || (isOnlyExponent && value <= 0))
    return overflow_ == largest_ ? 0 : kNan;
  if (std::isinf(value))
    return std::copysign(overflow_, value);

  double magnitude = isOnlyExponent ? std::max(value, smallestNormal_) : std::abs(value);
  double spacing = std::ldexp(2 * unit_, std::ilogb(std::max(magnitude, smallestNormal_)));
  magnitude = std::nearbyint(magnitude / spacing) * spacing;
  if (magnitude == 0 && !hasMinusZero_)
    return 0;
  return std::copysign(magnitude > largest_ ? overflow_ : magnitude, value);
}

double FloatFormat::ownError(double exact, bool isInexact, double ulps) const {
  bool isBasic = ulps <= 1;
  if (exact == 0 || (isBasic && !isInexact && bits_ < 64 && static_cast<float>(exact) == exact))
    return 0;

  // A function may flush a denormal result.
  double epsilon = bits_ == 64 ? DBL_EPSILON : FLT_EPSILON;
  double smallest = bits_ == 64 ? DBL_MIN : FLT_MIN;
  if (!isBasic && std::abs(exact) < smallest)
    return smallest;
  return ulps * epsilon * std::max(std::abs(exact), smallest);
}

Number FloatFormat::result(double exact, double error, double ulps, ErrorModel model) const {
  double value = round(exact);
  if (!(error < kUnknown))
    return Number::ofReal(value, kUnknown);
  if (!std::isfinite(exact))
    return Number::ofReal(value, error == 0 ? 0 : kUnknown);

  double slack = model == ErrorModel::Likely ? kLikelySlack : 1;
  double own = slack * ownError(exact, error != 0, ulps);
  double reach = joinErrors(model, error, own);
  bool isNearOverflow = std::abs(exact) + reach >= largest_ / 2;
  if (bits_ >= 32 && ulps > 0 && !isNearOverflow)
    return Number::ofReal(value, reach);

  // Here it matters which numbers the ends of the range round to, and often that is one and the
  // same: a mask of the lowest float swallows whatever is added to it.
  if (isNearOverflow && ulps <= 1)
    reach = error;
  double spread = std::max(gap(round(exact - reach), value), gap(round(exact + reach), value));
  if (model == ErrorModel::Worst || spread == 0 || spread == kUnknown)
    return Number::ofReal(value, spread);
  double spacing = 2 * unit_ * std::max(std::abs(value), smallestNormal_);
  return Number::ofReal(value, joinErrors(model, reach, slack * spacing));
}

void FloatFormat::store(double value, char *element) const {
  if (bits_ == 32) {
    auto single = static_cast<float>(value);
    std::memcpy(element, &single, sizeof(single));
  } else if (!runtime::storeFloat(type_, value, reinterpret_cast<std::byte *>(element))) {
    *element = 0;
  }
}

bool Element::isSupported(Type type) {
  if (auto part = dyn_cast<FloatType>(partOf(type)))
    return formatOf(part);
  return type.isIndex() || (type.isInteger() && type.getIntOrFloatBitWidth() > 0 &&
                            type.getIntOrFloatBitWidth() <= 64);
}

Element::Element(Type type) : type_(type), isComplex_(isa<ComplexType>(type)) {
  Type part = partOf(type);
  if (auto real = dyn_cast<FloatType>(part))
    format_ = formatOf(real);
  if (!part.isIndex())
    bits_ = part.getIntOrFloatBitWidth();
  sizeBytes_ = static_cast<int64_t>(llvm::PowerOf2Ceil((bits_ + 7) / 8)) * (isComplex_ ? 2 : 1);
}

std::optional<format::ElementType> Element::runtimeType() const {
  return runtimeTypeOf(type_);
}

int64_t Element::loadInteger(const char *element) const {
  switch (sizeBytes_) {
  case 1:
    return wrap(FloatFormat::loadAs<uint8_t>(element));
  case 2:
    return wrap(FloatFormat::loadAs<uint16_t>(element));
  case 4:
    return wrap(FloatFormat::loadAs<uint32_t>(element));
  default:
    return wrap(FloatFormat::loadAs<uint64_t>(element));
  }
}

void Element::store(const Number &number, char *element) const {
  if (!format_) {
    uint64_t bits = unsignedOf(number.integer);
    std::memcpy(element, &bits, sizeBytes_);
    return;
  }
  format_->store(number.real, element);
  if (isComplex_)
    format_->store(number.imaginary, element + sizeBytes_ / 2);
}

double Element::distance(const Number &first, const Number &second) const {
  if (!format_)
    return std::abs(
        static_cast<double>(wrap(static_cast<uint64_t>(first.integer) - second.integer)));
  double real = gap(first.real, second.real);
  return isComplex_ ? std::hypot(real, gap(first.imaginary, second.imaginary)) : real;
}

Number Element::either(Number chosen, const Number &other) const {
  double apart = distance(chosen, other);
  if (!format_)
    apart = std::max(
        apart, std::abs(static_cast<double>(chosen.integer) - static_cast<double>(other.integer)));
  chosen.error = std::max(chosen.error, apart + other.error);
  return chosen;
}

Number Sum::finish(const Element &element, int64_t termCount, ErrorModel model) const {
  double error = model == ErrorModel::Worst ? inherited : std::sqrt(inherited);
  if (std::isnan(error))
    error = kUnknown;
  if (element.isInteger())
    return Number::ofInteger(element.wrap(total.integer), error);

  const FloatFormat &format = element.format();
  Number sum{format.round(total.real), format.round(total.imaginary), 0, kUnknown};
  if (!std::isfinite(total.real) && !element.isComplex() && error < kUnknown)
    return Number::ofReal(sum.real);
  // Whether a partial sum overflows depends on the order.
  if (!(magnitude + error <= format.largest()))
    return sum;

  // In f64 this sum is no better than the product's.
  auto count = static_cast<double>(termCount);
  bool isDouble = element.bits() == 64;
  double units =
      roundingOfSum(total.magnitude(), magnitude, count, model == ErrorModel::Worst || isDouble);
  double own = (isDouble ? 2 : 1) * format.unit() * units;

  // Some instructions for sums of products flush denormals.
  if (magnitude != 0)
    own += count * (isDouble ? DBL_MIN : FLT_MIN);
  sum.error = joinErrors(model, error, own);
  return sum;
}

} // namespace tegula::reference
