// The complex inverse and hyperbolic functions, after Kahan's "Branch cuts for complex elementary
// functions". On a cut, the sign of zero chooses the side.
#include "compiler/import/stablehlo/special/functions.h"

#include <mlir/Dialect/Complex/IR/Complex.h>

#include <numbers>

using namespace mlir;
using namespace tegula::formula;

namespace tegula::special {
namespace {

/// Beyond this size, 1 is nothing beside a number, and its square may overflow.
constexpr double kHuge = 1e150;

Type partType(Term z) {
  return cast<ComplexType>(z.type()).getElementType();
}

Term re(Term z) {
  return z.with(z.builder().createOrFold<complex::ReOp>(partType(z), z.value()));
}

Term im(Term z) {
  return z.with(z.builder().createOrFold<complex::ImOp>(partType(z), z.value()));
}

Term makeComplex(Term real, Term imaginary) {
  return real.with(complex::CreateOp::create(real.builder(), ComplexType::get(real.type()),
                                             real.value(), imaginary.value()));
}

Term timesI(Term z) {
  return makeComplex(-im(z), re(z));
}

Term overI(Term z) {
  return makeComplex(im(z), -re(z));
}

Term atan2(Term y, Term x) {
  return y.apply<math::Atan2Op>(x);
}

Term isHuge(Term z) {
  return (abs(re(z)) > kHuge) | (abs(im(z)) > kHuge);
}

} // namespace

Term asinAcosKernel(Term z) {
  // With z in the first quadrant, both sums are of positive terms.
  Term x = abs(re(z));
  Term y = abs(im(z));
  Term below = makeComplex(1 - x, y).apply<complex::SqrtOp>();
  Term above = makeComplex(1 + x, y).apply<complex::SqrtOp>();
  Term a = re(below) * re(above) + im(below) * im(above);
  Term b = (re(below) * im(above) + im(below) * re(above)).apply<math::AsinhOp>();

  Term logOfTwice = re(z.apply<complex::LogOp>()) + std::numbers::ln2;
  return makeComplex(select(isHuge(z), y, a), select(isHuge(z), logOfTwice, b));
}

Term complexAcos(Term z) {
  Term kernel = asinAcosKernel(z);
  return makeComplex(atan2(re(kernel), re(z)), copySign(im(kernel), -im(z)));
}

Term complexAcosh(Term z) {
  Term kernel = asinAcosKernel(z);
  return makeComplex(im(kernel), copySign(atan2(re(kernel), re(z)), im(z)));
}

Term complexAsin(Term z) {
  Term kernel = asinAcosKernel(z);
  return makeComplex(atan2(re(z), re(kernel)), copySign(im(kernel), im(z)));
}

Term complexAsinh(Term z) {
  return overI(complexAsin(timesI(z)));
}

Term complexAtan(Term z) {
  return overI(complexAtanh(timesI(z)));
}

Term complexAtanh(Term z) {
  Term x = abs(re(z));
  Term y = im(z);
  Term real = 0.25 * (4 * x / ((1 - x) * (1 - x) + y * y)).apply<math::Log1pOp>();
  Term imaginary = 0.5 * atan2(y + y, (1 - x) * (1 + x) - y * y);

  Term isAtPole = (x == 1) & (abs(y) < 1 / kHuge);
  real = select(isAtPole, 0.5 * (std::numbers::ln2 - log(abs(y))), real);

  Term inverse = makeComplex(constantLike(x, 1), constantLike(x, 0)).apply<complex::DivOp>(z);
  real = select(isHuge(z), re(inverse), real);
  imaginary = select(isHuge(z) & !isNaN(y), copySign(std::numbers::pi / 2, y), imaginary);
  return makeComplex(copySign(real, re(z)), imaginary);
}

Term complexCosh(Term z) {
  return timesI(z).apply<complex::CosOp>();
}

Term complexSinh(Term z) {
  return overI(timesI(z).apply<complex::SinOp>());
}

Term convertParts(Term x, Type element) {
  if (!isa<ComplexType>(x.type()))
    return convert(x, element);
  if (partType(x) == element)
    return x;
  return makeComplex(convert(re(x), element), convert(im(x), element));
}

} // namespace tegula::special
