#include "compiler/import/builder/contractions.h"

#include "compiler/import/builder/conversion.h"

using namespace mlir;

namespace tegula::building {
namespace {

/// The result's type, unless an operand of the same kind is more precise.
Type accumulatorType(Type result, Type left, Type right) {
  Type type = widenedType(result);
  for (Type operand : {left, right})
    for (Kinds kind : {kFloat, kComplex})
      if (hasKind(type, kind) && hasKind(operand, kind) && bitWidth(operand) > bitWidth(type))
        type = operand;
  return type;
}

} // namespace

Tensor contract(GraphBuilder &builder, ArrayRef<Size> loops, ArrayRef<Read> inputs,
                ArrayRef<int64_t> kept, Type element) {
  Type type = accumulatorType(element, inputs[0].tensor.element, inputs[1].tensor.element);
  Tensors sums = reduce(builder, loops, inputs, {filled(builder, pick(loops, kept), type, 0)}, kept,
                        [&](ArrayRef<Scalar> running, ArrayRef<Scalar> factors) {
                          Scalar left = convert(factors[0], type);
                          Scalar right = convert(factors[1], type);
                          return Scalars{running[0] + (left * right)};
                        });
  return convert(builder, sums[0], element);
}

} // namespace tegula::building
