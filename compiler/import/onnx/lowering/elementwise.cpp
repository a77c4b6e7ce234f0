// The operators that compute each element from the same element of their broadcast inputs.
#include "compiler/import/onnx/lowering/operations.h"

#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula::onnx {
namespace {

/// Narrow floats are computed in f32, and rounded once.
Tensors lowerFormula(Node &node) {
  return {apply(node.builder, node.inputs, [&](Elements given) {
    Scalar result = node.rule.formula(node, llvm::map_to_vector<4>(given, widen));
    return result.is(kFloat) ? convert(result, given[0].type) : result;
  })};
}

constexpr Rule rule(StringRef name, StringRef signature, Scalar (*formula)(Node &, Elements)) {
  return {name, signature, lowerFormula, formula};
}

template <typename Op>
Scalar emit(Node &, Elements x) {
  return compute<Op>(x[0]);
}

template <Scalar (*Function)(Scalar)>
Scalar unary(Node &, Elements x) {
  return Function(x[0]);
}

/// Of any number of inputs, from left to right.
template <Scalar (*Function)(Scalar, Scalar)>
Scalar chain(Node &, Elements x) {
  Scalar result = x[0];
  for (Scalar next : x.drop_front())
    result = Function(result, next);
  return result;
}

Scalar mean(Node &node, Elements x) {
  return chain<building::operator+ >(node, x) / static_cast<double>(x.size());
}

Scalar remainder(Node &node, Elements x) {
  return node.flag("fmod") ? x[0] % x[1] : modulo(x[0], x[1]);
}

/// Shifting by the width or more, or by a negative amount, shifts every bit out.
Scalar bitShift(Node &node, Elements x) {
  bool goesLeft = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  unsigned width = bitWidth(x[0].type);
  Scalar amount = convert(x[1], node.builder.getIntegerType(width, /*isSigned=*/false));
  Scalar most = amount.bits(width - 1);
  Scalar safe = minimum(amount, most);
  Scalar shifted = goesLeft ? x[0] << safe : x[0] >> safe;
  return !goesLeft && x[0].is(kSigned) ? shifted : select(amount <= most, shifted, shifted.bits(0));
}

Scalar isInfinite(Node &node, Elements x) {
  Scalar isLow = node.builder.boolean(node.flag("detect_negative", true)) & equal(x[0], -kInfinity);
  return isLow |
         (node.builder.boolean(node.flag("detect_positive", true)) & equal(x[0], kInfinity));
}

Scalar selu(Node &node, Elements x) {
  return elu(x[0], node.number("alpha", 1.67326319217681884765625)) *
         node.number("gamma", 1.05070102214813232421875);
}

Scalar celu(Node &node, Elements x) {
  double alpha = node.number("alpha", 1);
  return select(x[0] < 0, compute<math::ExpM1Op>(x[0] / alpha) * alpha, x[0]);
}

Scalar hardSigmoid(Node &node, Elements x) {
  return clamp(x[0] * node.number("alpha", 0.2) + node.number("beta", 0.5), 0, 1);
}

Scalar swish(Node &node, Elements x) {
  double alpha = node.number("alpha", 1);
  return x[0] * logistic(alpha == 1 ? x[0] : x[0] * alpha);
}

Scalar chosenGelu(Node &node, Elements x) {
  return gelu(x[0], node.choice("approximate", {"none", "tanh"}) == "tanh");
}

Scalar shrink(Node &node, Elements x) {
  double bias = node.number("bias", 0);
  double limit = node.number("lambd", 0.5);
  Scalar real = x[0].is(kFloat) ? x[0] : convert(x[0], node.builder.getF64Type());
  Scalar unlessLow = select(real > limit, real - bias, real.constant(0));
  return convert(select(real < -limit, real + bias, unlessLow), x[0].type);
}

Scalar errorFunction(Node &node, Elements x) {
  Scalar real = x[0].is(kFloat) ? x[0] : convert(x[0], node.builder.getF64Type());
  return convert(compute<math::ErfOp>(real), x[0].type);
}

/// Squares and cubes are most of the powers in any model, and are much cheaper as products.
Tensors lowerPower(Node &node) {
  GraphBuilder &builder = node.builder;
  std::optional<double> known =
      product(node[1].shape).is(1) ? constantAt(builder, node[1]) : std::nullopt;
  return {apply(builder, node.inputs, [&](Elements x) {
    Scalar base = widen(x[0]);
    if (known == 2.0 || known == 3.0)
      return convert(known == 2.0 ? base * base : base * base * base, x[0].type);
    if (!base.is(kFloat) && x[1].is(kFloat))
      base = convert(base, builder.getF64Type());
    return convert(power(base, convert(x[1], base.type)), x[0].type);
  })};
}

Tensors lowerWhere(Node &node) {
  return {apply(node.builder, node.inputs, [](Elements x) { return select(x[0], x[1], x[2]); })};
}

/// The bounds are attributes before opset 11.
Tensors lowerClip(Node &node) {
  Tensors bounded = {node[0]};
  for (size_t bound : {1, 2})
    if (node.has(bound))
      bounded.push_back(node.scalar(bound));
  return {applyTo(node.builder, bounded, [&](Elements x) {
    Scalar result = x[0];
    if (node.has(1) || node.get("min"))
      result = maximum(result, node.has(1) ? x[1] : result.constant(node.number("min", 0)));
    if (node.has(2) || node.get("max"))
      result = minimum(result, node.has(2) ? x.back() : result.constant(node.number("max", 0)));
    return result;
  })};
}

} // namespace

constexpr Rules kElementwiseRules = {
    rule("Abs", "N", unary<absolute>),
    rule("Acos", "F", emit<math::AcosOp>),
    rule("Acosh", "F", emit<math::AcoshOp>),
    rule("Add", "N N", chain<building::operator+ >),
    rule("And", "B B", chain<operator&>),
    rule("Asin", "F", emit<math::AsinOp>),
    rule("Asinh", "F", emit<math::AsinhOp>),
    rule("Atan", "F", emit<math::AtanOp>),
    rule("Atanh", "F", emit<math::AtanhOp>),
    rule("BitShift", "I I", bitShift),
    rule("BitwiseAnd", "X X", chain<operator&>),
    rule("BitwiseNot", "X", unary<operator~ >),
    rule("BitwiseOr", "X X", chain<operator| >),
    rule("BitwiseXor", "X X", chain<operator^ >),
    rule("Ceil", "F", unary<roundUp>),
    rule("Celu", "F", celu),
    rule("Cos", "F", emit<math::CosOp>),
    rule("Cosh", "F", emit<math::CoshOp>),
    rule("Div", "N N", chain<building::operator/ >),
    rule("Elu", "F", [](Node &node, Elements x) { return elu(x[0], node.number("alpha", 1)); }),
    rule("Equal", "A A", chain<building::equal>),
    rule("Erf", "N", errorFunction),
    rule("Exp", "F", unary<exponential>),
    rule("Expm1", "F", emit<math::ExpM1Op>),
    rule("Floor", "F", unary<roundDown>),
    rule("GeGLU", "F F", [](Node &node, Elements x) { return chosenGelu(node, x) * x[1]; }),
    rule("Gelu", "F", chosenGelu),
    rule("Greater", "N N", [](Node &, Elements x) { return x[0] > x[1]; }),
    rule("GreaterOrEqual", "N N", [](Node &, Elements x) { return x[0] >= x[1]; }),
    rule("HardSigmoid", "F", hardSigmoid),
    rule("HardSwish", "F",
         [](Node &, Elements x) { return x[0] * clamp(x[0] * (1.0 / 6) + 0.5, 0, 1); }),
    rule("IsInf", "F", isInfinite),
    rule("IsNaN", "F", [](Node &, Elements x) { return notEqual(x[0], x[0]); }),
    rule("LeakyRelu", "F",
         [](Node &node, Elements x) {
           return select(x[0] < 0, x[0] * node.number("alpha", 0.01), x[0]);
         }),
    rule("Less", "N N", [](Node &, Elements x) { return x[0] < x[1]; }),
    rule("LessOrEqual", "N N", [](Node &, Elements x) { return x[0] <= x[1]; }),
    rule("Log", "F", unary<logarithm>),
    rule("Log1p", "F", emit<math::Log1pOp>),
    rule("Max", "N*", chain<maximum>),
    rule("Mean", "F*", mean),
    rule("Min", "N*", chain<minimum>),
    rule("Mish", "F", [](Node &, Elements x) { return x[0] * hyperbolicTangent(softplus(x[0])); }),
    rule("Mod", "N N", remainder),
    rule("Mul", "N N", chain<building::operator*>),
    rule("Neg", "N", unary<building::operator- >),
    rule("Not", "B", unary<operator~ >),
    rule("Or", "B B", chain<operator| >),
    rule("PRelu", "N N", [](Node &, Elements x) { return select(x[0] < 0, x[0] * x[1], x[0]); }),
    rule("Reciprocal", "F", [](Node &, Elements x) { return 1 / x[0]; }),
    rule("Relu", "N", unary<relu>),
    rule("Round", "F", unary<roundToEven>),
    rule("Selu", "F", selu),
    rule("Shrink", "N", shrink),
    rule("Sigmoid", "F", unary<logistic>),
    rule("Sign", "N", unary<sign>),
    rule("Sin", "F", emit<math::SinOp>),
    rule("Sinh", "F", emit<math::SinhOp>),
    rule("Softplus", "F", unary<softplus>),
    rule("Softsign", "F", [](Node &, Elements x) { return x[0] / (absolute(x[0]) + 1); }),
    rule("Sqrt", "F", unary<squareRoot>),
    rule("Sub", "N N", chain<building::operator- >),
    rule("Sum", "N*", chain<building::operator+ >),
    rule("SwiGLU", "F F", [](Node &node, Elements x) { return swish(node, x) * x[1]; }),
    rule("Swish", "F", swish),
    rule("Tan", "F", emit<math::TanOp>),
    rule("Tanh", "F", unary<hyperbolicTangent>),
    rule("ThresholdedRelu", "F",
         [](Node &node, Elements x) {
           return select(x[0] > node.number("alpha", 1), x[0], x[0].constant(0));
         }),
    rule("Xor", "B B", chain<operator^ >),
    {"Clip", "N N? N?", lowerClip},
    {"Pow", "n n", lowerPower},
    {"Where", "b A A", lowerWhere},
};

} // namespace tegula::onnx
