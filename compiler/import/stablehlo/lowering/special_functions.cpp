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
  for (StringRef name : {"_asin_acos_kernel",
                         "acos",
                         "acosh",
                         "asin",
                         "asinh",
                         "atan",
                         "atanh",
                         "bessel_i1e",
                         "conj",
                         "cosh",
                         "digamma",
                         "erf",
                         "erf_inv",
                         "erfc",
                         "is_inf",
                         "is_neg_inf",
                         "is_pos_inf",
                         "lgamma",
                         "next_after",
                         "polygamma",
                         "sinh",
                         "square",
                         "tan",
                         "zeta"}) {
    for (StringRef prefix : {"chlo.", "@mhlo."})
      table.add(
          elementwiseRule((prefix + name).str(), specialFunctionArity(name).value_or(1), kNumber,
                          [name](const ScalarOp &op) { return lowerSpecialFunction(name, op); }));
  }
}

} // namespace tegula::stablehlo
