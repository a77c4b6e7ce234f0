#include "compiler/weights/panels.h"

#include "compiler/ir/dialect/builders.h"
#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/weights/encoding.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {

Value pack(ImplicitLocOpBuilder &builder, Value weights, const Layout &layout) {
  auto type = cast<RankedTensorType>(weights.getType());
  int64_t columns = type.getDimSize(layout.columns);
  SmallVector<int64_t> shape;
  for (unsigned dimension : layout.order)
    shape.push_back(dimension == layout.columns ? llvm::divideCeilSigned(columns, layout.width)
                                                : type.getDimSize(dimension));
  shape.push_back(layout.width);

  auto body = [&](ValueRange) -> Value {
    SmallVector<Value> position(type.getRank());
    for (auto [loop, dimension] : llvm::enumerate(layout.order))
      position[dimension] = linalg::IndexOp::create(builder, loop);
    Value &column = position[layout.columns];
    column = arith::MulIOp::create(builder, column,
                                   arith::ConstantIndexOp::create(builder, layout.width));
    column = arith::AddIOp::create(builder, column,
                                   linalg::IndexOp::create(builder, layout.order.size()));
    // The last panel is filled up with its last column.
    if (columns % layout.width != 0)
      column = arith::MinUIOp::create(builder, column,
                                      arith::ConstantIndexOp::create(builder, columns - 1));
    return tensor::ExtractOp::create(builder, weights, position);
  };
  linalg::GenericOp packed = makeElementwise(builder, shape, type.getElementType(), {}, {}, body);
  packed->setAttr(kPackAttr, builder.getUnitAttr());
  return packed.getResult(0);
}

Value unpack(ImplicitLocOpBuilder &builder, Value packed, RankedTensorType type,
             const Layout &layout) {
  SmallVector<AffineExpr> position;
  for (unsigned dimension : layout.order) {
    AffineExpr index = builder.getAffineDimExpr(dimension);
    position.push_back(dimension == layout.columns ? index.floorDiv(layout.width) : index);
  }
  position.push_back(builder.getAffineDimExpr(layout.columns) % layout.width);

  AffineMap map = AffineMap::get(type.getRank(), 0, position, builder.getContext());
  linalg::GenericOp view =
      makeElementwise(builder, type.getShape(), type.getElementType(), packed, {map},
                      [](ValueRange arguments) { return arguments.front(); });
  setEncoding(view, {.codeBits = 8 * elementSizeBytes(type.getElementType()),
                     .panelColumns = layout.width,
                     .isPlain = true});
  return view.getResult(0);
}

} // namespace tegula
