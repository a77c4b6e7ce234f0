#include "compiler/import/stablehlo/special/coefficients.h"
#include "compiler/import/stablehlo/special/functions.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;
using namespace tegula::formula;

namespace tegula::special {

/// Giles's change of variable: erfinv(x) / x is smooth in -log(1 - x^2), and in its root far out.
Term erfInverse(Term x) {
  Term w = -log((1 - x) * (1 + x));
  Term root = sqrt(w);
  Term tail = evaluate(kErfInverseTail, root);
  if (x.bitWidth() == 64)
    tail = select(w < 16, tail, evaluate(kErfInverseFarTail, root));

  Term ratio = select(w < 4, evaluate(kErfInverseCentral, w), tail);
  return x * select(abs(x) == 1, kInfinity, ratio);
}

Term besselI1e(Term x) {
  Term a = abs(x);
  Term beyond = select(a < 8, evaluate(kBesselMedium, a), evaluate(kBesselLarge, 1 / a) / sqrt(a));
  return copySign(select(a < 3, a * evaluate(kBesselSmall, a), beyond), x);
}

Term nextAfter(Term x, Term toward) {
  auto toFloat = [&](Term bits) {
    return x.with(arith::BitcastOp::create(x.builder(), x.type(), bits.value()));
  };

  // Floats of one sign are ordered as their bits are.
  Term bits = toBits(x);
  Term shrinks = select(x > 0, toward<x, toward> x);
  Term next = toFloat(select(shrinks, bits - 1, bits + 1));

  // Some formats have NaN where minus zero would be.
  next = select(isNaN(next), 0, next);

  Term signOfToward = toBits(toward) & static_cast<int64_t>(uint64_t{1} << (x.bitWidth() - 1));
  next = select(x == 0, toFloat(signOfToward | 1), next);
  return select(isNaN(x), x, select(isNaN(toward) | (x == toward), toward, next));
}

} // namespace tegula::special
