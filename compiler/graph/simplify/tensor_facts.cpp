#include "compiler/graph/simplify/tensor_facts.h"

#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Arith/Utils/Utils.h>
#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace tegula {
namespace {

/// The attribute of a scalar constant, in the form that `makeScalar` takes, or null.
Attribute constantScalar(Value scalar) {
  Attribute value;
  if (matchPattern(scalar, m_Constant(&value)))
    return value;

  Attribute imaginary;
  auto create = scalar.getDefiningOp<complex::CreateOp>();
  if (create && matchPattern(create.getReal(), m_Constant(&value)) &&
      matchPattern(create.getImaginary(), m_Constant(&imaginary)))
    return ArrayAttr::get(scalar.getContext(), {value, imaginary});
  return nullptr;
}

/// Those of `sizes` that `type` leaves dynamic.
SmallVector<Value> dynamicSizes(OpBuilder &builder, Location location, RankedTensorType type,
                                ArrayRef<OpFoldResult> sizes) {
  SmallVector<Value> values;
  for (auto [dimension, size] : llvm::enumerate(sizes))
    if (type.isDynamicDim(dimension))
      values.push_back(getValueOrCreateConstantIndexOp(builder, location, size));
  return values;
}

} // namespace

RankedTensorType tightType(ArrayRef<OpFoldResult> sizes, Type element) {
  SmallVector<int64_t> shape;
  for (OpFoldResult size : sizes) {
    std::optional<int64_t> number = getConstantIntValue(size);
    if (number && *number < 0)
      return nullptr;
    shape.push_back(number.value_or(ShapedType::kDynamic));
  }

  auto type = RankedTensorType::get(shape, element);
  return !type.hasStaticShape() || staticSizeBytes(type) ? type : nullptr;
}

bool hasSize(const Sweep &sweep, Value tensor, int64_t dimension, OpFoldResult size) {
  if (OpFoldResult known = knownSize(tensor, dimension))
    return sweep.areEqual(known, size);

  auto value = dyn_cast<Value>(size);
  auto asked = value ? value.getDefiningOp<tensor::DimOp>() : nullptr;
  return asked && asked.getConstantIndex() == dimension &&
         originOfShape(asked.getSource()) == originOfShape(tensor);
}

bool hasSizes(const Sweep &sweep, Value tensor, ArrayRef<OpFoldResult> sizes) {
  return tensorType(tensor).getRank() == std::ssize(sizes) &&
         llvm::all_of(llvm::seq(std::ssize(sizes)), [&](int64_t dimension) {
           return hasSize(sweep, tensor, dimension, sizes[dimension]);
         });
}

Value castSource(const Sweep &sweep, Value value) {
  auto reshape = value.getDefiningOp<tg::ReshapeOp>();
  if (!reshape || reshape.getSizes().empty())
    return nullptr;

  TypedValue<RankedTensorType> source = reshape.getSource();
  if (source.getType() == reshape.getType() ||
      !tensor::preservesStaticInformation(reshape.getType(), source.getType()))
    return nullptr;
  auto sizes = getMixedValues(reshape.getType().getShape(), reshape.getSizes(), value.getContext());
  return hasSizes(sweep, source, sizes) ? source : nullptr;
}

Value reshapeTo(OpBuilder &builder, Value tensor, RankedTensorType type,
                ArrayRef<OpFoldResult> sizes) {
  Location location = tensor.getLoc();
  return tg::ReshapeOp::create(builder, location, type, tensor,
                               dynamicSizes(builder, location, type, sizes));
}

Value castTo(OpBuilder &builder, Value tensor, RankedTensorType type) {
  if (tensor.getType() == type)
    return tensor;
  return reshapeTo(builder, tensor, type, sizesOf(builder, tensor));
}

void tighten(OpBuilder &builder, OpResult result, RankedTensorType type) {
  RankedTensorType loose = tensorType(result);
  SmallVector<OpOperand *> uses(llvm::make_pointer_range(result.getUses()));
  result.setType(type);

  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointAfter(result.getOwner());
  Value cast = castTo(builder, result, loose);
  for (OpOperand *use : uses)
    use->set(cast);
}

OpFoldResult uniformElement(Value tensor) {
  if (auto constant = tensor.getDefiningOp<arith::ConstantOp>()) {
    auto splat = dyn_cast<SplatElementsAttr>(constant.getValue());
    return splat && !splat.empty() ? splat.getSplatValue<Attribute>() : nullptr;
  }

  Value element = yieldedFor(tensor);
  if (!element)
    return nullptr;
  if (Attribute constant = constantScalar(element))
    return constant;
  return element.getParentBlock()->getParentOp() != tensor.getDefiningOp() ? element : nullptr;
}

Value makeScalar(OpBuilder &builder, Location location, OpFoldResult element) {
  if (auto value = dyn_cast<Value>(element))
    return value;

  auto parts = dyn_cast<ArrayAttr>(cast<Attribute>(element));
  if (!parts)
    return arith::ConstantOp::create(builder, location, cast<TypedAttr>(cast<Attribute>(element)));
  Value real = makeScalar(builder, location, parts[0]);
  Value imaginary = makeScalar(builder, location, parts[1]);
  return complex::CreateOp::create(builder, location, ComplexType::get(real.getType()), real,
                                   imaginary);
}

Value makeUniform(OpBuilder &builder, Location location, RankedTensorType type,
                  ArrayRef<OpFoldResult> sizes, OpFoldResult element) {
  auto constant = dyn_cast<Attribute>(element);
  if (constant && type.hasStaticShape())
    return arith::ConstantOp::create(builder, location, DenseElementsAttr::get(type, constant));

  Value destination = makeEmpty(builder, location, type, sizes);
  SmallVector<utils::IteratorType> loops(type.getRank(), utils::IteratorType::parallel);
  auto fill = [&](OpBuilder &body, Location, ValueRange) {
    linalg::YieldOp::create(body, location, makeScalar(body, location, element));
  };
  return linalg::GenericOp::create(builder, location, TypeRange(type), ValueRange(), destination,
                                   builder.getMultiDimIdentityMap(type.getRank()), loops, fill)
      .getResult(0);
}

Value makeEmpty(OpBuilder &builder, Location location, RankedTensorType type,
                ArrayRef<OpFoldResult> sizes) {
  return tensor::EmptyOp::create(builder, location, type,
                                 dynamicSizes(builder, location, type, sizes));
}

} // namespace tegula
