// The table of scalar ops, and those that serve every type.
#include "compiler/verify/reference/scalar_ops.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Complex/IR/Complex.h>

using namespace mlir;

namespace tegula::reference {
namespace {

ScalarFunction select(const ScalarOp &op) {
  return lanewise([type = op.to](const Number &condition, const Number &x, const Number &y) {
    const Number &chosen = condition.integer != 0 ? x : y;
    return condition.error == 0 ? chosen : type.either(chosen, condition.integer != 0 ? y : x);
  });
}

/// The bits of a float grow with its magnitude, so a small error stays small. Sorts by total order
/// compare them. The bits of a NaN are anyone's choice.
ScalarFunction bitcast(const ScalarOp &op) {
  return lanewise([from = op.from, to = op.to](const Number &x) {
    auto cast = [&](const Number &number) {
      std::array<char, 2 * sizeof(double)> bytes{};
      from.store(number, bytes.data());
      return to.load(bytes.data());
    };
    auto distanceTo = [&](double end) {
      return to.distance(cast(x), cast(Number::ofReal(from.format().round(end))));
    };

    Number result = cast(x);
    bool isOrdered = !from.isInteger() && !from.isComplex() && to.isInteger();
    if (x.error != 0 && isOrdered && x.error < std::abs(x.real))
      result.error = std::max(distanceTo(x.real - x.error), distanceTo(x.real + x.error));
    else if (x.error != 0 || std::isnan(x.real) || std::isnan(x.imaginary))
      result.error = kUnknown;
    return result;
  });
}

ScalarRules makeRules() {
  ScalarRules rules = {
      {"arith.select", select}, {"arith.bitcast", bitcast}, {"complex.bitcast", bitcast}};
  for (const ScalarRules &more : {integerRules(), floatRules(), complexRules()})
    for (const auto &rule : more)
      rules[rule.getKey()] = rule.getValue();
  return rules;
}

double doubleOf(Attribute constant) {
  return cast<FloatAttr>(constant).getValue().convertToDouble();
}

} // namespace

ScalarFunction scalarFunctionOf(OpResult result, ErrorModel model) {
  static const ScalarRules kRules = makeRules();
  Operation *op = result.getOwner();
  auto rule = kRules.lookup(op->getName().getStringRef());
  if (!rule)
    return nullptr;
  return rule({op, result.getResultNumber(), Element(op->getOperand(0).getType()),
               Element(result.getType()), model});
}

std::optional<Number> scalarConstantOf(Operation *op) {
  if (auto parts = dyn_cast<complex::ConstantOp>(op))
    return Number{doubleOf(parts.getValue()[0]), doubleOf(parts.getValue()[1])};

  auto constant = dyn_cast<arith::ConstantOp>(op);
  if (!constant || isa<ShapedType>(constant.getType()))
    return std::nullopt;
  if (auto integer = dyn_cast<IntegerAttr>(constant.getValue()))
    return Number::ofInteger(integer.getValue().getSExtValue());
  return Number::ofReal(doubleOf(constant.getValue()));
}

} // namespace tegula::reference
