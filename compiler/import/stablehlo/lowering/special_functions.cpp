// chlo's special functions, which an export spells as custom calls.
#include "compiler/import/stablehlo/special/special_functions.h"

#include "compiler/import/stablehlo/lowering/rules.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

Scalar lowerSpecialFunction(StringRef name, const ScalarOp &op) {
  Value result = buildSpecialFunction(op.builder, op.builder.getLoc(), name, valuesOf(op.operands));
  if (!result) {
    op.builder.require(false, "not defined for elements of type " + spell(op[0].type));
    return op[0];
  }
  return result.getType() == op[0].value.getType() ? op[0].with(result) : op.builder.scalar(result);
}

} // namespace

void addSpecialFunctionRules(RuleTable &table) {
  auto add = [&](const Twine &spelling, StringRef name, unsigned arity) {
    table.add(elementwiseRule(spelling.str(), arity, kNumber, [name](const ScalarOp &op) {
      return lowerSpecialFunction(name, op);
    }));
  };
  for (auto [name, arity] : specialFunctions())
    for (StringRef prefix : {"chlo.", "@mhlo."})
      add(prefix + name, name, arity);

  // JAX has kernels of its own for these.
  for (StringRef name : {"digamma", "lgamma"})
    for (StringRef platform : {"cpu", "cu", "hip"})
      add("@" + platform + "_" + name + "_ffi", name, 1);
}

} // namespace tegula::stablehlo
