// The largest of some dequantized numbers is that of the largest code, if their scale is positive.
// Codes are compared in 16 bits, which leaves one below them all for the padding.
#include "compiler/graph/quantized/copied_views.h"
#include "compiler/graph/quantized/factors.h"
#include "compiler/graph/quantized/integer_products.h"
#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::quantized {

void poolCodes(linalg::GenericOp pooling) {
  OpOperand *window = operandOf(termOf<arith::MaximumFOp>(pooling));
  auto start = dyn_cast_if_present<FloatAttr>(numberIn(pooling.getOutputs().front()));
  if (!window || !start || !start.getType().isF32() ||
      start.getValueAsDouble() != -formula::kInfinity ||
      !isa<RankedTensorType>(window->get().getType()))
    return;

  Builder builder(pooling.getLoc(), OpBuilder(pooling));
  std::optional<Padding> padding = matchPadding(window->get(), -formula::kInfinity);
  std::optional<Quantized> found =
      findQuantized(builder, padding ? Value(padding->extract.getTensor()) : window->get());
  auto scale =
      dyn_cast_if_present<FloatAttr>(found && found->scale ? numberIn(found->scale) : nullptr);
  if (!scale || !scale.getValue().isNormal() || scale.getValue().isNegative() ||
      (found->zero && !numberIn(found->zero)))
    return;

  Type i16 = builder.getI16Type();
  TypedAttr lowest = builder.getI16IntegerAttr(INT16_MIN);
  Value codes = combine(builder, found->codes, i16,
                        [&](Terms x) { return widenByte(x[0], found->isUnsigned, i16); });
  if (padding)
    codes =
        padding->copy(builder, codes, sharedByAll(builder, lowest, tensorType(codes).getRank()));

  Value old = pooling.getResult(0);
  SmallVector<Value> inputs = pooling.getInputs();
  inputs[window->getOperandNumber()] = codes;
  Value starts = makeUniform(builder, builder.getLoc(), tensorType(old).clone(i16),
                             sizesOf(builder, old), lowest);
  auto step = [&](OpBuilder &, Location, ValueRange x) {
    Value larger = arith::MaxSIOp::create(builder, x.back(), x[window->getOperandNumber()]);
    linalg::YieldOp::create(builder, larger);
  };
  Value largest = linalg::GenericOp::create(builder, starts.getType(), inputs, starts,
                                            pooling.getIndexingMapsArray(),
                                            pooling.getIteratorTypesArray(), step)
                      .getResult(0);

  int64_t rank = tensorType(old).getRank();
  found->codes = combine(builder, largest, builder.getI8Type(),
                         [&](Terms x) { return convert(x[0], builder.getI8Type()); });
  found->scale = sharedByAll(builder, scale, rank);
  found->zero = found->zero ? sharedByAll(builder, numberIn(found->zero), rank) : nullptr;
  old.replaceAllUsesWith(
      combine(builder, {dequantize(builder, *found), largest}, builder.getF32Type(),
              [](Terms x) { return select(x[1] == INT16_MIN, -formula::kInfinity, x[0]); }));
}

} // namespace tegula::quantized
