#include "compiler/import/stablehlo/special/special_functions.h"

#include "compiler/import/stablehlo/special/functions.h"

#include <mlir/Dialect/Complex/IR/Complex.h>

using namespace mlir;

namespace tegula {
namespace {

using formula::kInfinity;
using namespace special;

using Operands = ArrayRef<Term>;

/// A formula, and the least width of float that it is written for.
struct Definition {
  Term (*build)(Operands) = nullptr;
  unsigned leastWidth = 0;
};

struct Function {
  llvm::StringLiteral name;
  unsigned arity;
  Definition onReals;
  Definition onComplex = {};
  Definition onIntegers = {};
};

template <typename Op>
constexpr Definition kOp = {[](Operands x) { return x[0].apply<Op>(); }};

template <Term (*function)(Term), unsigned leastWidth = 64>
constexpr Definition kUnary = {[](Operands x) { return function(x[0]); }, leastWidth};

template <Term (*function)(Term, Term), unsigned leastWidth = 64>
constexpr Definition kBinary = {[](Operands x) { return function(x[0], x[1]); }, leastWidth};

constexpr Definition kIdentity = {[](Operands x) { return x[0]; }};
constexpr Definition kSquare = {[](Operands x) { return x[0] * x[0]; }};
constexpr Definition kComplexSquare = {[](Operands z) { return z[0].apply<complex::MulOp>(z[0]); }};

constexpr Function kFunctions[] = {
    {"_asin_acos_kernel", 1, {}, kUnary<asinAcosKernel>},
    {"acos", 1, kOp<math::AcosOp>, kUnary<complexAcos>},
    {"acosh", 1, kOp<math::AcoshOp>, kUnary<complexAcosh>},
    {"asin", 1, kOp<math::AsinOp>, kUnary<complexAsin>},
    {"asinh", 1, kOp<math::AsinhOp>, kUnary<complexAsinh>},
    {"atan", 1, kOp<math::AtanOp>, kUnary<complexAtan>},
    {"atanh", 1, kOp<math::AtanhOp>, kUnary<complexAtanh>},
    {"bessel_i1e", 1, kUnary<besselI1e>},
    {"conj", 1, kIdentity, kOp<complex::ConjOp>, kIdentity},
    {"cosh", 1, kOp<math::CoshOp>, kUnary<complexCosh, 0>},
    {"digamma", 1, kUnary<digamma>},
    {"erf", 1, kOp<math::ErfOp>},
    {"erf_inv", 1, kUnary<erfInverse, 32>},
    {"erfc", 1, kOp<math::ErfcOp>},
    {"is_inf", 1, kUnary<formula::isInfinite, 32>},
    {"is_neg_inf", 1, {[](Operands x) { return x[0] == -kInfinity; }, 32}},
    {"is_pos_inf", 1, {[](Operands x) { return x[0] == kInfinity; }, 32}},
    {"lgamma", 1, kUnary<logGamma>},
    {"next_after", 2, kBinary<nextAfter, 0>},
    {"polygamma", 2, kBinary<polygamma>},
    {"sinh", 1, kOp<math::SinhOp>, kUnary<complexSinh, 0>},
    {"square", 1, kSquare, kComplexSquare, kSquare},
    {"tan", 1, kOp<math::TanOp>, kOp<complex::TanOp>},
    {"zeta", 2, kBinary<zeta>},
};

const Function *functionNamed(StringRef name) {
  const Function *found =
      llvm::find_if(kFunctions, [&](const Function &function) { return function.name == name; });
  return found == std::end(kFunctions) ? nullptr : found;
}

Definition definitionFor(const Function &function, Type type) {
  if (auto complexType = dyn_cast<ComplexType>(type))
    return isa<FloatType>(complexType.getElementType()) ? function.onComplex : Definition();
  if (isa<FloatType>(type))
    return function.onReals;
  return isa<IntegerType>(type) ? function.onIntegers : Definition();
}

} // namespace

SmallVector<std::pair<StringRef, unsigned>> specialFunctions() {
  return llvm::map_to_vector(kFunctions, [](const Function &function) {
    return std::pair<StringRef, unsigned>(function.name, function.arity);
  });
}

Value buildSpecialFunction(OpBuilder &builder, Location location, StringRef name,
                           ValueRange operands) {
  const Function *function = functionNamed(name);
  if (!function || operands.size() != function->arity || !llvm::all_equal(operands.getTypes()))
    return nullptr;
  Type type = operands.front().getType();
  Definition definition = definitionFor(*function, type);
  if (!definition.build)
    return nullptr;

  Type element = isa<ComplexType>(type) ? cast<ComplexType>(type).getElementType() : type;
  Type working = element;
  if (element.getIntOrFloatBitWidth() < definition.leastWidth)
    working = definition.leastWidth == 64 ? builder.getF64Type() : builder.getF32Type();

  formula::Builder formulaBuilder(location, builder);
  SmallVector<Term> terms;
  for (Value operand : operands)
    terms.push_back(convertParts({formulaBuilder, operand}, working));

  Term result = definition.build(terms);
  return result.type().isInteger() ? result.value() : convertParts(result, element).value();
}

} // namespace tegula
