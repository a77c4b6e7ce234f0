#include "compiler/graph/simplify/rules.h"
#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/verify/forms.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Arith/Utils/Utils.h>

using namespace mlir;

namespace tegula {
namespace {

/// The offsets, sizes and strides of a slice, with constant values turned into attributes.
struct Window {
  explicit Window(OffsetSizeAndStrideOpInterface slice)
      : offsets(slice.getMixedOffsets()), sizes(slice.getMixedSizes()),
        strides(slice.getMixedStrides()) {
    for (SmallVector<OpFoldResult> *list : {&offsets, &sizes, &strides})
      hasNewConstants |= succeeded(foldDynamicIndexList(*list, /*onlyNonNegative=*/true));
  }

  bool isEmpty() const { return llvm::any_of(sizes, isZeroInteger); }
  bool covers(const Sweep &sweep, Value tensor) const {
    return llvm::all_of(offsets, isZeroInteger) && llvm::all_of(strides, isOneInteger) &&
           hasSizes(sweep, tensor, sizes);
  }

  /// MLIR refuses a slice that it can see is out of bounds, even an empty one or one that never
  /// runs.
  bool mayLieIn(Value tensor) const {
    return verifyInBoundsSlice(tensorType(tensor).getShape(), offsets, sizes, strides).isValid;
  }

  SmallVector<OpFoldResult> offsets;
  SmallVector<OpFoldResult> sizes;
  SmallVector<OpFoldResult> strides;
  bool hasNewConstants = false;
};

/// A part or another view of `source`, if all of its elements are undefined or the same. Else null.
Value remakeIfFeatureless(Value source, RankedTensorType type, ArrayRef<OpFoldResult> sizes,
                          Location location, Sweep &sweep) {
  if (source.getDefiningOp<tensor::EmptyOp>() || llvm::is_contained(type.getShape(), 0))
    return makeEmpty(sweep, location, type, sizes);
  if (OpFoldResult element = uniformElement(source))
    return makeUniform(sweep, location, type, sizes, element);
  return nullptr;
}

bool mayReshape(RankedTensorType from, RankedTensorType to) {
  return !from.hasStaticShape() || !to.hasStaticShape() ||
         from.getNumElements() == to.getNumElements();
}

bool tightenReshape(tg::ReshapeOp op, RankedTensorType tight, ArrayRef<OpFoldResult> sizes,
                    Sweep &sweep) {
  Value source = op.getSource();
  bool isCast = source.getType() == tight && hasSizes(sweep, source, sizes);
  if (isCast || !mayReshape(tensorType(source), tight))
    return false;
  op.getSourceMutable().set(reshapeTo(sweep, source, tight, sizes));
  return true;
}

} // namespace

bool absorbCasts(Operation *op, Sweep &sweep) {
  bool hasChanged = false;
  for (OpOperand &operand : op->getOpOperands()) {
    if (Value source = castSource(sweep, operand.get())) {
      operand.set(source);
      hasChanged = true;
    }
  }
  if (!hasChanged)
    return false;

  for (OpResult result : op->getResults())
    if (Value like = operandOfSameShape(result); like && like.getType() != result.getType())
      tighten(sweep, result, tensorType(like));
  return true;
}

bool simplify(tg::ReshapeOp op, Sweep &sweep) {
  RankedTensorType type = op.getType();
  SmallVector<OpFoldResult> sizes = getMixedValues(type.getShape(), op.getSizes(), sweep);
  RankedTensorType tight = tightType(sizes, type.getElementType());
  if (tight != type)
    return tight && tightenReshape(op, tight, sizes, sweep);

  Value source = op.getSource();
  if (source.getType() == type && hasSizes(sweep, source, sizes))
    return sweep.replace(op, source);

  auto earlier = source.getDefiningOp<tg::ReshapeOp>();
  if (earlier && mayReshape(earlier.getSource().getType(), type)) {
    op.getSourceMutable().set(earlier.getSource());
    return true;
  }

  if (Value remade = remakeIfFeatureless(source, type, sizes, op.getLoc(), sweep))
    return sweep.replace(op, remade);

  auto constant = source.getDefiningOp<arith::ConstantOp>();
  if (!constant || !type.hasStaticShape())
    return false;
  ElementsAttr reshaped = retypeConstant(cast<ElementsAttr>(constant.getValue()), type);
  return sweep.replace(op,
                       arith::ConstantOp::create(sweep, constant.getLoc(), reshaped).getResult());
}

bool simplify(tensor::EmptyOp op, Sweep &sweep) {
  SmallVector<OpFoldResult> sizes = op.getMixedSizes();
  RankedTensorType tight = tightType(sizes, op.getType().getElementType());
  if (!tight || tight == op.getType())
    return false;
  return sweep.replace(op,
                       castTo(sweep, makeEmpty(sweep, op.getLoc(), tight, sizes), op.getType()));
}

bool simplify(tensor::DimOp op, Sweep &sweep) {
  std::optional<int64_t> dimension = op.getConstantIndex();
  if (!dimension || *dimension < 0 || *dimension >= tensorType(op.getSource()).getRank())
    return false;

  if (OpFoldResult size = knownSize(op.getSource(), *dimension))
    return sweep.replace(op, getValueOrCreateConstantIndexOp(sweep, op.getLoc(), size));

  Value origin = originOfShape(op.getSource());
  if (origin == op.getSource())
    return false;
  op.getSourceMutable().set(origin);
  return true;
}

bool simplify(tensor::ExtractSliceOp op, Sweep &sweep) {
  Window window(op);
  Value source = op.getSource();
  if (window.covers(sweep, source))
    return sweep.replace(op, castTo(sweep, source, op.getType()));
  if (Value remade = remakeIfFeatureless(source, op.getType(), window.sizes, op.getLoc(), sweep))
    return sweep.replace(op, remade);

  Value uncast = castSource(sweep, source);
  if (!window.mayLieIn(uncast ? uncast : source))
    return false;
  if (uncast) {
    op.getSourceMutable().set(uncast);
    return true;
  }

  RankedTensorType tight = tightType(window.sizes, op.getType().getElementType());
  if (!tight || !window.hasNewConstants)
    return false;
  Value slice = tensor::ExtractSliceOp::create(sweep, op.getLoc(), tight, source, window.offsets,
                                               window.sizes, window.strides);
  return sweep.replace(op, castTo(sweep, slice, op.getType()));
}

bool simplify(tensor::InsertSliceOp op, Sweep &sweep) {
  Window window(op);
  if (window.isEmpty())
    return sweep.replace(op, op.getDest());
  if (window.covers(sweep, op.getDest()))
    return sweep.replace(op, reshapeTo(sweep, op.getSource(), op.getType(), window.sizes));

  Value uncast = castSource(sweep, op.getDest());
  RankedTensorType tight = tightType(window.sizes, op.getType().getElementType());
  Value target = uncast ? uncast : op.getDest();
  if (!tight || (!uncast && !window.hasNewConstants) || !window.mayLieIn(target))
    return false;

  Value update = reshapeTo(sweep, op.getSource(), tight, window.sizes);
  Value updated = tensor::InsertSliceOp::create(sweep, op.getLoc(), update, target, window.offsets,
                                                window.sizes, window.strides);
  return sweep.replace(op, castTo(sweep, updated, op.getType()));
}

bool simplify(func::ReturnOp op, Sweep &sweep) {
  auto function = op->getParentOfType<func::FuncOp>();
  if (!function.isPublic() || !absorbCasts(op, sweep))
    return false;

  function.setType(sweep.getFunctionType(function.getArgumentTypes(), op.getOperandTypes()));
  for (auto [number, result] : llvm::enumerate(op.getOperands())) {
    if (auto caller = function.getResultAttrOfType<TypeAttr>(number, kCallerTypeAttr)) {
      Type tight = cast<RankedTensorType>(caller.getValue()).clone(tensorType(result).getShape());
      function.setResultAttr(number, kCallerTypeAttr, TypeAttr::get(tight));
    }
  }
  return true;
}

} // namespace tegula
