#include "compiler/import/builder/constants.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/Matchers.h>

#include <complex>
#include <limits>

using namespace mlir;

namespace tegula::building {
namespace {

DenseElementsAttr denseValueOf(const Tensor &tensor) {
  auto constant = tensor.value.getDefiningOp<arith::ConstantOp>();
  return constant ? dyn_cast<DenseElementsAttr>(constant.getValue()) : nullptr;
}

Scalar floatConstant(GraphBuilder &builder, Type type, const APFloat &number) {
  return builder.scalar(arith::ConstantOp::create(builder, builder.getFloatAttr(type, number)));
}

} // namespace

Scalar onlyElement(GraphBuilder &builder, const Tensor &tensor) {
  if (DenseElementsAttr constant = denseValueOf(tensor))
    return scalarConstant(builder, constant, tensor.element);
  return extract(builder, tensor, Sizes(tensor.shape.size(), 0));
}

std::optional<int64_t> constantInteger(const Tensor &tensor, int64_t number) {
  auto constant = dyn_cast_if_present<DenseIntElementsAttr>(denseValueOf(tensor));
  if (!constant || number >= constant.size())
    return std::nullopt;

  // As in Size, the lowest integer is left out.
  constexpr int64_t kLimit = std::numeric_limits<int64_t>::max();
  APInt bits = constant.getValues<APInt>()[number];
  if (hasKind(tensor.element, kSigned))
    return std::max(bits.getSExtValue(), -kLimit);
  return static_cast<int64_t>(bits.getLimitedValue(kLimit));
}

Scalar scalarConstant(GraphBuilder &builder, DenseElementsAttr constant, Type element) {
  if (hasKind(element, kFloat))
    return floatConstant(builder, element, constant.getValues<APFloat>()[0]);
  if (!hasKind(element, kComplex))
    return builder.integer(element, constant.getValues<APInt>()[0]);

  std::complex<APFloat> number = constant.getValues<std::complex<APFloat>>()[0];
  Scalar real = floatConstant(builder, partType(element), number.real());
  return makeComplex(real, floatConstant(builder, partType(element), number.imag()));
}

} // namespace tegula::building
