#include "compiler/kernel/complex_registers.h"

#include "compiler/kernel/vector_builder.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Arith/Utils/Utils.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

/// The shift from one part of `packed` to the other.
Value halfWidthOf(ImplicitLocOpBuilder &builder, Value packed) {
  int64_t bits = getElementTypeOrSelf(packed).getIntOrFloatBitWidth();
  return createScalarOrSplatConstant(builder, builder.getLoc(), packed.getType(), bits / 2);
}

} // namespace

Value realPart(ImplicitLocOpBuilder &builder, Value packed, Type part) {
  Type half = shapedLike(packed, builder.getIntegerType(part.getIntOrFloatBitWidth()));
  Value bits = arith::TruncIOp::create(builder, half, packed);
  return arith::BitcastOp::create(builder, shapedLike(packed, part), bits);
}

Value imaginaryPart(ImplicitLocOpBuilder &builder, Value packed, Type part) {
  Value lowered = arith::ShRUIOp::create(builder, packed, halfWidthOf(builder, packed));
  return realPart(builder, lowered, part);
}

Value packComplex(ImplicitLocOpBuilder &builder, Value real, Value imaginary) {
  unsigned bits = getElementTypeOrSelf(real).getIntOrFloatBitWidth();
  auto extend = [&](Value part) -> Value {
    part = arith::BitcastOp::create(builder, shapedLike(part, builder.getIntegerType(bits)), part);
    return arith::ExtUIOp::create(builder, shapedLike(part, builder.getIntegerType(2 * bits)),
                                  part);
  };
  Value lower = extend(real);
  Value upper = extend(imaginary);
  upper = arith::ShLIOp::create(builder, upper, halfWidthOf(builder, upper));
  return arith::OrIOp::create(builder, lower, upper);
}

} // namespace tegula
