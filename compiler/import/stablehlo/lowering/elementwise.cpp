// The ops that compute each element of the result from the same element of their operands.
#include "compiler/import/stablehlo/lowering/rules.h"
#include "compiler/import/stablehlo/lowering/scalar_region.h"
#include "compiler/ir/dialect/multiply_add.h"

#include <llvm/ADT/StringSwitch.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/Math/IR/Math.h>

#include <cmath>
#include <numbers>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

using ScalarRule = std::function<Scalar(const ScalarOp &)>;

template <typename Op>
Scalar emit(const ScalarOp &op) {
  return op[0].with(
      Op::create(op.builder, TypeRange(op[0].value.getType()), ValueRange(valuesOf(op.operands))));
}

template <typename RealOp, typename ComplexOp>
Scalar emitRealOrComplex(const ScalarOp &op) {
  return op[0].is(kComplex) ? emit<ComplexOp>(op) : emit<RealOp>(op);
}

template <Scalar (*Function)(Scalar)>
Scalar unary(const ScalarOp &op) {
  return Function(op[0]);
}

template <Scalar (*Function)(Scalar, Scalar)>
Scalar binary(const ScalarOp &op) {
  return Function(op[0], op[1]);
}

Scalar lowerIsFinite(const ScalarOp &op) {
  return absolute(widen(op[0])) < kInfinity;
}

Scalar lowerCubeRoot(const ScalarOp &op) {
  if (op[0].is(kFloat))
    return emit<math::CbrtOp>(op);
  return power(op[0], op[0].constant(1.0 / 3));
}

Scalar lowerExp2(const ScalarOp &op) {
  if (op[0].is(kFloat))
    return emit<math::Exp2Op>(op);
  Scalar exponent =
      makeComplex(realPart(op[0]) * std::numbers::ln2, imaginaryPart(op[0]) * std::numbers::ln2);
  return op[0].with(complex::ExpOp::create(op.builder, exponent.value));
}

Scalar lowerLog2(const ScalarOp &op) {
  if (op[0].is(kFloat))
    return emit<math::Log2Op>(op);
  Scalar natural = emit<complex::LogOp>(op);
  return makeComplex(realPart(natural) * std::numbers::log2e,
                     imaginaryPart(natural) * std::numbers::log2e);
}

Scalar lowerMultiplyAdd(const ScalarOp &op) {
  Scalar sum = emit<math::FmaOp>(op);
  sum.value.getDefiningOp()->setDiscardableAttr(kRoundsOnceAttr, op.builder.getUnitAttr());
  return sum;
}

/// Shifting by the width or more, or by a negative amount, shifts every bit out.
template <typename Op>
Scalar lowerShift(const ScalarOp &op) {
  unsigned width = bitWidth(op[0].type);
  Scalar amount = convert(op[1], op.builder.getIntegerType(width, /*isSigned=*/false));
  Scalar most = amount.bits(width - 1);
  Scalar number = op[0].type.isIndex() ? convert(op[0], op.builder.getI64Type()) : op[0];
  Value bits = Op::create(op.builder, number.value, minimum(amount, most).value);
  Scalar shifted = convert(number.with(bits), op[0].type);
  if (std::is_same_v<Op, arith::ShRSIOp>)
    return shifted;
  return select(amount <= most, shifted, shifted.bits(0));
}

/// The upper half of a product, from the four products of the operands' halves.
Scalar lowerMultiplyHigh(const ScalarOp &op) {
  unsigned width = bitWidth(op[0].type);
  if (width < 64) {
    Type wide = op[0].is(kSigned) ? op.builder.getIntegerType(2 * width)
                                  : op.builder.getIntegerType(2 * width, /*isSigned=*/false);
    return convert((convert(op[0], wide) * convert(op[1], wide)) >> width, op[0].type);
  }

  Scalar mask = op[0].bits(0xFFFFFFFF);
  Scalar lowest = (((op[0] & mask) * (op[1] & mask)) >> 32) & mask;
  Scalar first = ((op[0] >> 32) * (op[1] & mask)) + lowest;
  Scalar second = ((op[0] & mask) * (op[1] >> 32)) + (first & mask);
  return ((op[0] >> 32) * (op[1] >> 32)) + (first >> 32) + (second >> 32);
}

Scalar lowerCompare(const ScalarOp &op) {
  StringRef direction = op.attributes.string("comparison_direction");
  auto compare = llvm::StringSwitch<Scalar (*)(Scalar, Scalar)>(direction)
                     .Case("EQ", equal)
                     .Case("NE", notEqual)
                     .Case("LT", operator<)
                     .Case("LE", operator<=)
                     .Case("GT", operator>)
                     .Case("GE", operator>=)
                     .Default(nullptr);
  if (!op.builder.require(compare != nullptr, "unknown comparison direction '" + direction + "'"))
    return op[0];
  StringRef order = op.attributes.string("compare_type");
  bool contradicts =
      (order == "SIGNED" && op[0].is(kUnsigned)) || (order == "UNSIGNED" && op[0].is(kSigned));
  op.builder.require(!contradicts || direction == "EQ" || direction == "NE",
                     "the 'compare_type' " + order + " does not fit " + spell(op[0].type));
  if (op[0].is(kFloat) && order == "TOTALORDER")
    return compare(totalOrderKey(op[0]), totalOrderKey(op[1]));
  return compare(op[0], op[1]);
}

Scalar lowerSelect(const ScalarOp &op) {
  bool isValid = op.builder.require(op[0].is(kBoolean) && op[1].type == op[2].type,
                                    "expected a boolean and two operands of one element type");
  return isValid ? select(op[0], op[1], op[2]) : op[1];
}

Scalar lowerClamp(const ScalarOp &op) {
  return minimum(maximum(op[1], op[0]), op[2]);
}

Scalar lowerConvert(const ScalarOp &op) {
  return convert(op[0], op.resultElement);
}

Scalar lowerReducePrecision(const ScalarOp &op) {
  int64_t exponentBits = op.attributes.integer("exponent_bits");
  int64_t mantissaBits = op.attributes.integer("mantissa_bits");
  bool isValid = op.builder.require(exponentBits >= 1 && mantissaBits >= 0,
                                    "expected at least 1 exponent bit and 0 mantissa bits");
  return isValid ? reducePrecision(op[0], exponentBits, mantissaBits) : op[0];
}

Scalar lowerConstantLike(const ScalarOp &op) {
  Attribute value = op.attributes.get("value");
  if (auto integer = dyn_cast_if_present<IntegerAttr>(value); integer && op[0].is(kBits))
    return op[0].bits(integer.getValue());
  if (auto number = dyn_cast_if_present<complex::NumberAttr>(value); number && op[0].is(kComplex)) {
    Scalar real = op.builder.constant(partType(op[0].type), number.getReal().convertToDouble());
    return makeComplex(real, real.constant(number.getImag().convertToDouble()));
  }
  return op[0].constant(op.attributes.number("value"));
}

/// Bit i of `mayBeScalar` lets operand i have rank 0, and stand for every element.
Rule mappedRule(std::string name, unsigned arity, const ScalarRule &lower,
                unsigned mayBeScalar = 0) {
  auto lowerTensors = [=](const SourceOp &op) -> Tensors {
    Tensors whole;
    for (auto [number, operand] : llvm::enumerate(op.operands))
      if (operand.rank() > 0 || (mayBeScalar >> number & 1) == 0)
        whole.push_back(operand);
    return {map(op.builder, op.commonShape(whole), llvm::map_to_vector(op.operands, readInOrder),
                [&](ArrayRef<Scalar> elements) {
                  return lower({op.builder, op.attributes, elements, op.resultElements[0]});
                })};
  };
  return {.name = std::move(name), .lower = lowerTensors, .operands = arity, .lowerScalar = lower};
}

/// A tolerance may be tighter than the math library's bound. Then f32 is computed in f64.
Scalar lowerWithinTolerance(const ScalarOp &op, const ScalarRule &lower) {
  constexpr int64_t kLibraryUlps = 4;
  Attributes accuracy = op.attributes.fields("result_accuracy");
  if (accuracy.string("mode") != "TOLERANCE" || op.operands.size() != 1 || !op[0].is(kInexact))
    return lower(op);

  auto part = cast<FloatType>(partType(op[0].type));
  auto bound = [&](StringRef name) { return accuracy.get(name) ? accuracy.number(name) : 0; };
  double ulp = std::ldexp(1.0, 1 - static_cast<int>(part.getFPMantissaWidth()));
  if (part.getWidth() < 32 || accuracy.integer("ulps", 0) >= kLibraryUlps ||
      bound("rtol") >= kLibraryUlps * ulp)
    return lower(op);
  if (!op.builder.require(part.isF32(), "a 'result_accuracy' of under " + Twine(kLibraryUlps) +
                                            " ULP is not supported for " + spell(op[0].type)))
    return op[0];

  Type wide = op.builder.getF64Type();
  Scalar operand = convert(op[0], op[0].is(kComplex) ? ComplexType::get(wide) : wide);
  return convert(lower({op.builder, op.attributes, operand, operand.type}), op[0].type);
}

ScalarRule requiringKinds(Kinds kinds, ScalarRule lower) {
  return [kinds, lower = std::move(lower)](const ScalarOp &op) {
    for (Scalar operand : op.operands) {
      if (operand.type != op[0].type)
        op.builder.require(false, "the operands' element types must agree, got " +
                                      spell(op[0].type) + " and " + spell(operand.type));
      if (!operand.is(kinds))
        op.builder.require(false, "not defined for elements of type " + spell(operand.type));
    }
    return op.builder.hasFailed() ? op[0] : lowerWithinTolerance(op, lower);
  };
}

Tensors lowerMap(const SourceOp &op) {
  return {map(op.builder, op.commonShape(op.operands),
              llvm::map_to_vector(op.operands, readInOrder), [&](ArrayRef<Scalar> elements) {
                return applyRegion(op, *op.computation(), elements, op.resultElements)[0];
              })};
}

struct Entry {
  const char *name;
  unsigned arity;
  Kinds kinds;
  Scalar (*lower)(const ScalarOp &);
};

constexpr Entry kEntries[] = {
    {"stablehlo.abs", 1, kNumber, unary<absolute>},
    {"stablehlo.add", 2, kAnyKind, binary<operator+ >},
    {"stablehlo.and", 2, kBits, binary<operator&>},
    {"stablehlo.atan2", 2, kInexact, emitRealOrComplex<math::Atan2Op, complex::Atan2Op>},
    {"stablehlo.cbrt", 1, kInexact, lowerCubeRoot},
    {"stablehlo.ceil", 1, kFloat, emit<math::CeilOp>},
    {"stablehlo.compare", 2, kAnyKind, lowerCompare},
    {"stablehlo.complex", 2, kFloat, binary<makeComplex>},
    {"stablehlo.convert", 1, kAnyKind, lowerConvert},
    {"stablehlo.cosine", 1, kInexact, emitRealOrComplex<math::CosOp, complex::CosOp>},
    {"stablehlo.count_leading_zeros", 1, kInteger, emit<math::CountLeadingZerosOp>},
    {"stablehlo.divide", 2, kNumber, binary<operator/ >},
    {"stablehlo.exp2", 1, kInexact, lowerExp2},
    {"stablehlo.exponential", 1, kInexact, emitRealOrComplex<math::ExpOp, complex::ExpOp>},
    {"stablehlo.exponential_minus_one", 1, kInexact,
     emitRealOrComplex<math::ExpM1Op, complex::Expm1Op>},
    {"stablehlo.floor", 1, kFloat, emit<math::FloorOp>},
    {"stablehlo.fma", 3, kFloat, lowerMultiplyAdd},
    {"stablehlo.imag", 1, kInexact, unary<imaginaryPart>},
    {"stablehlo.is_finite", 1, kFloat, lowerIsFinite},
    {"stablehlo.log", 1, kInexact, emitRealOrComplex<math::LogOp, complex::LogOp>},
    {"stablehlo.log2", 1, kInexact, lowerLog2},
    {"stablehlo.log_plus_one", 1, kInexact, emitRealOrComplex<math::Log1pOp, complex::Log1pOp>},
    {"stablehlo.logistic", 1, kInexact, unary<logistic>},
    {"stablehlo.maximum", 2, kAnyKind, binary<maximum>},
    {"stablehlo.minimum", 2, kAnyKind, binary<minimum>},
    {"stablehlo.multiply", 2, kAnyKind, binary<operator*>},
    {"stablehlo.negate", 1, kNumber, unary<operator- >},
    {"stablehlo.not", 1, kBits, unary<operator~ >},
    {"stablehlo.or", 2, kBits, binary<operator| >},
    {"stablehlo.popcnt", 1, kInteger, emit<math::CtPopOp>},
    {"stablehlo.power", 2, kNumber, binary<power>},
    {"stablehlo.real", 1, kInexact, unary<realPart>},
    {"stablehlo.reduce_precision", 1, kFloat, lowerReducePrecision},
    {"stablehlo.remainder", 2, Kinds(kInteger | kFloat), binary<operator% >},
    {"stablehlo.round_nearest_afz", 1, kFloat, emit<math::RoundOp>},
    {"stablehlo.round_nearest_even", 1, kFloat, emit<math::RoundEvenOp>},
    {"stablehlo.rsqrt", 1, kInexact, emitRealOrComplex<math::RsqrtOp, complex::RsqrtOp>},
    {"stablehlo.shift_left", 2, kInteger, lowerShift<arith::ShLIOp>},
    {"stablehlo.shift_right_arithmetic", 2, kInteger, lowerShift<arith::ShRSIOp>},
    {"stablehlo.shift_right_logical", 2, kInteger, lowerShift<arith::ShRUIOp>},
    {"stablehlo.sign", 1, kNumber, unary<sign>},
    {"stablehlo.sine", 1, kInexact, emitRealOrComplex<math::SinOp, complex::SinOp>},
    {"stablehlo.sqrt", 1, kInexact, emitRealOrComplex<math::SqrtOp, complex::SqrtOp>},
    {"stablehlo.subtract", 2, kNumber, binary<operator- >},
    {"stablehlo.tan", 1, kInexact, emitRealOrComplex<math::TanOp, complex::TanOp>},
    {"stablehlo.tanh", 1, kInexact, emitRealOrComplex<math::TanhOp, complex::TanhOp>},
    {"stablehlo.xor", 2, kBits, binary<operator^ >},
    {"chlo.constant_like", 1, kAnyKind, lowerConstantLike},
    {"chlo.mulhi", 2, kInteger, lowerMultiplyHigh},
    {"@mhlo.mulhi", 2, kInteger, lowerMultiplyHigh},
};

} // namespace

Rule elementwiseRule(std::string name, unsigned arity, Kinds kinds, ScalarRule lower) {
  return mappedRule(std::move(name), arity, requiringKinds(kinds, std::move(lower)));
}

void addElementwiseRules(RuleTable &table) {
  for (const Entry &entry : kEntries)
    table.add(elementwiseRule(entry.name, entry.arity, entry.kinds, entry.lower));
  table.add({
      mappedRule("stablehlo.clamp", 3, requiringKinds(kAnyKind, lowerClamp), /*mayBeScalar=*/0b101),
      mappedRule("stablehlo.select", 3, lowerSelect, /*mayBeScalar=*/0b001),
      {.name = "stablehlo.map", .lower = lowerMap, .operands = atLeast(1), .regions = 1},
  });
}

} // namespace tegula::stablehlo
