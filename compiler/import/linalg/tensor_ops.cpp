// The ops of the tensor dialect become reshapes, slices that keep their rank, and loop nests.
#include "compiler/import/linalg/rewriter.h"

#include <mlir/IR/TypeUtilities.h>

using namespace mlir;
using namespace mlir::tensor;

namespace tegula::linalg_input {
namespace {

void checkSizes(Rewriter &rewriter, RankedTensorType type, ArrayRef<Term> sizes) {
  for (auto [dimension, size] : llvm::enumerate(sizes)) {
    if (type.isDynamicDim(dimension))
      rewriter.check(size >= 0, "expected a size that is not negative, got {0}", size);
    else
      rewriter.checkEqual(rewriter.index(type.getDimSize(dimension)), size,
                          "dimension " + Twine(dimension));
  }
}

LogicalResult replaceByReshape(Rewriter &rewriter, Value source, Value result,
                               ArrayRef<Term> sizes) {
  checkSizes(rewriter, tensorType(result), sizes);
  rewriter.checkEqual(rewriter.product(rewriter.sizes(source)), rewriter.product(sizes),
                      "the number of elements");
  return rewriter.replace(rewriter.reshape(source, result.getType(), sizes));
}

LogicalResult rewriteCast(Rewriter &rewriter, CastOp op) {
  Terms sizes = rewriter.sizes(op.getSource());
  checkSizes(rewriter, tensorType(op), sizes);
  return rewriter.replace(rewriter.reshape(op.getSource(), op.getType(), sizes));
}

LogicalResult rewriteCollapse(Rewriter &rewriter, CollapseShapeOp op) {
  Terms given = rewriter.sizes(op.getSrc());
  Terms sizes;
  for (const ReassociationIndices &group : op.getReassociationIndices())
    sizes.push_back(rewriter.product(ArrayRef(given).slice(group.front(), group.size())));
  return rewriter.replace(rewriter.reshape(op.getSrc(), op.getType(), sizes));
}

LogicalResult rewriteExpand(Rewriter &rewriter, ExpandShapeOp op) {
  return replaceByReshape(rewriter, op.getSrc(), op, rewriter.indices(op.getMixedOutputShape()));
}

LogicalResult rewriteReshape(Rewriter &rewriter, ReshapeOp op) {
  return replaceByReshape(rewriter, op.getSource(), op, rewriter.elements(op.getShape()));
}

LogicalResult rewriteEmpty(Rewriter &rewriter, EmptyOp op) {
  if (!op.getType().hasStaticShape())
    checkSizes(rewriter, op.getType(), rewriter.indices(op.getMixedSizes()));
  return success();
}

LogicalResult rewriteDim(Rewriter &rewriter, DimOp op) {
  std::optional<int64_t> dimension = op.getConstantIndex();
  int64_t rank = tensorType(op.getSource()).getRank();
  if (!dimension || *dimension < 0 || *dimension >= rank)
    return rewriter.refuse() << "expected a constant dimension below " << rank;
  return success();
}

LogicalResult rewriteRank(Rewriter &rewriter, RankOp op) {
  return rewriter.replace(rewriter.index(tensorType(op.getTensor()).getRank()).value());
}

void checkSlice(Rewriter &rewriter, Value whole, ArrayRef<OpFoldResult> offsets,
                ArrayRef<OpFoldResult> sizes, ArrayRef<OpFoldResult> strides) {
  for (auto [dimension, limit] : llvm::enumerate(rewriter.sizes(whole))) {
    Term first = rewriter.index(offsets[dimension]);
    Term size = rewriter.index(sizes[dimension]);
    Term stride = rewriter.index(strides[dimension]);
    Term last = first + (size - 1) * stride;
    // The bounds on the size and the stride keep `last` from overflowing.
    Term isShort =
        (size == 1) | ((size > 1) & (size <= limit) & (stride < limit) & (stride > 0 - limit));
    rewriter.check(
        (size == 0) | (isShort & rewriter.isWithin(first, limit) & rewriter.isWithin(last, limit)),
        "{0} elements from {1} on do not fit dimension " + Twine(dimension) + ", of size {2}",
        {size, first, limit});
  }
}

bool isAllStatic(Operation *op) {
  return llvm::all_of(op->getOperandTypes(), [](Type type) {
    return isa<RankedTensorType>(type) && cast<RankedTensorType>(type).hasStaticShape();
  });
}

LogicalResult checkExtractSlice(Rewriter &rewriter, ExtractSliceOp op) {
  if (!isAllStatic(op))
    checkSlice(rewriter, op.getSource(), op.getMixedOffsets(), op.getMixedSizes(),
               op.getMixedStrides());
  return success();
}

LogicalResult rewriteInsertSlice(Rewriter &rewriter, InsertSliceOp op) {
  Terms sizes = rewriter.indices(op.getMixedSizes());
  if (!isAllStatic(op)) {
    checkSlice(rewriter, op.getDest(), op.getMixedOffsets(), op.getMixedSizes(),
               op.getMixedStrides());
    llvm::SmallBitVector dropped = op.getDroppedDims();
    Terms given = rewriter.sizes(op.getSource());
    for (size_t dimension = 0, next = 0; dimension < sizes.size(); ++dimension)
      if (!dropped[dimension])
        rewriter.checkEqual(sizes[dimension], given[next++], "the slice's size");
  }

  auto type = RankedTensorType::get(op.getStaticSizes(), op.getType().getElementType());
  if (type != op.getSourceType())
    op.getSourceMutable().assign(rewriter.reshape(op.getSource(), type, sizes));
  return success();
}

LogicalResult rewriteInsert(Rewriter &rewriter, InsertOp op) {
  int64_t rank = op.getType().getRank();
  SmallVector<OpFoldResult> offsets = getAsOpFoldResult(op.getIndices());
  SmallVector<OpFoldResult> ones(rank, rewriter.getIndexAttr(1));
  checkSlice(rewriter, op.getDest(), offsets, ones, ones);
  return rewriter.replace(InsertSliceOp::create(rewriter, rewriter.single(op.getScalar(), rank),
                                                op.getDest(), offsets, ones, ones)
                              .getResult());
}

Terms declaredSizes(Rewriter &rewriter, RankedTensorType type, ValueRange dynamicSizes) {
  Terms sizes = rewriter.indices(getMixedValues(type.getShape(), dynamicSizes, rewriter));
  checkSizes(rewriter, type, sizes);
  return sizes;
}

LogicalResult rewriteSplat(Rewriter &rewriter, SplatOp op) {
  Terms sizes = declaredSizes(rewriter, op.getType(), op.getDynamicSizes());
  return rewriter.replace(
      rewriter.generate(op.getType(), sizes, [&](ValueRange) { return op.getInput(); }));
}

LogicalResult rewriteGenerate(Rewriter &rewriter, GenerateOp op) {
  Terms sizes = declaredSizes(rewriter, op.getType(), op.getDynamicExtents());
  return rewriter.replace(rewriter.generate(op.getType(), sizes, [&](ValueRange position) {
    return rewriter.evaluate(op.getBody().front(), position).front();
  }));
}

LogicalResult rewritePad(Rewriter &rewriter, PadOp op) {
  Terms given = rewriter.sizes(op.getSource());
  SmallVector<OpFoldResult> lows = op.getMixedLowPad();
  SmallVector<OpFoldResult> highs = op.getMixedHighPad();
  Terms sizes;
  for (auto [size, low, high] : llvm::zip(given, lows, highs))
    sizes.push_back(size + rewriter.index(low) + rewriter.index(high));
  checkSizes(rewriter, op.getType(), sizes);

  return rewriter.replace(rewriter.generate(op.getType(), sizes, [&](ValueRange position) {
    Term isInside = rewriter.truth(true);
    SmallVector<Value> source(position);
    for (auto [index, size, low, high] : llvm::zip(source, given, lows, highs)) {
      if (isZeroInteger(low) && isZeroInteger(high))
        continue;
      index = (rewriter.term(index) - rewriter.index(low)).value();
      isInside = isInside & rewriter.isWithin(rewriter.term(index), size);
    }
    return rewriter.branch(
        isInside, [&] { return ExtractOp::create(rewriter, op.getSource(), source); },
        [&] { return rewriter.evaluate(op.getRegion().front(), position).front(); });
  }));
}

LogicalResult rewriteConcat(Rewriter &rewriter, ConcatOp op) {
  return rewriter.becomeStablehlo("stablehlo.concatenate", op->getOperands(),
                                  rewriter.getNamedAttr("dimension", op.getDimAttr()));
}

LogicalResult rewriteBitcast(Rewriter &rewriter, BitcastOp op) {
  return rewriter.becomeStablehlo("stablehlo.bitcast_convert", op->getOperands());
}

/// Such a cast stands between signless integers and a function's signed or unsigned ones.
LogicalResult rewriteSignCast(Rewriter &rewriter, UnrealizedConversionCastOp op) {
  auto width = [](TypeRange types) {
    bool isIntegers = types.size() == 1 && isa<RankedTensorType>(types[0]) &&
                      getElementTypeOrSelf(types[0]).isInteger();
    return isIntegers ? getElementTypeOrSelf(types[0]).getIntOrFloatBitWidth() : 0;
  };
  if (width(op.getOperandTypes()) == 0 || width(op.getOperandTypes()) != width(op.getResultTypes()))
    return rewriter.refuse() << "expected a change of sign between tensors of integers";
  return rewriter.becomeStablehlo("stablehlo.bitcast_convert", op->getOperands());
}

} // namespace

LogicalResult keepRank(Rewriter &rewriter, ExtractSliceOp op) {
  if (op.getType().getRank() == op.getSourceType().getRank())
    return success();

  Value slice = ExtractSliceOp::create(rewriter, op.getSource(), op.getMixedOffsets(),
                                       op.getMixedSizes(), op.getMixedStrides());
  llvm::SmallBitVector dropped = op.getDroppedDims();
  Terms sizes;
  for (auto [dimension, size] : llvm::enumerate(op.getMixedSizes()))
    if (!dropped[dimension])
      sizes.push_back(rewriter.index(size));
  return rewriter.replace(rewriter.reshape(slice, op.getType(), sizes));
}

LogicalResult rewriteFromElements(Rewriter &rewriter, FromElementsOp op) {
  RankedTensorType type = op.getType();
  Terms sizes = rewriter.sizes(op);
  if (op.getElements().empty())
    return rewriter.replace(rewriter.empty(type, sizes));

  return rewriter.replace(rewriter.generate(type, sizes, [&](ValueRange position) {
    Term number = rewriter.index(0);
    for (auto [index, size] : llvm::zip(position, type.getShape()))
      number = number * size + rewriter.term(index);
    Term chosen = rewriter.term(op.getElements().front());
    for (auto [place, element] : llvm::drop_begin(llvm::enumerate(op.getElements())))
      chosen = select(number == place, rewriter.term(element), chosen);
    return chosen.value();
  }));
}

void addTensorRewrites(Rewrites &rewrites) {
  rewrites.add(rewriteBitcast);
  rewrites.add(rewriteCast);
  rewrites.add(rewriteCollapse);
  rewrites.add(rewriteConcat);
  rewrites.add(rewriteDim);
  rewrites.add(rewriteEmpty);
  rewrites.add(rewriteExpand);
  rewrites.add(checkExtractSlice);
  rewrites.add(rewriteGenerate);
  rewrites.add(rewriteInsert);
  rewrites.add(rewriteInsertSlice);
  rewrites.add(rewritePad);
  rewrites.add(rewriteRank);
  rewrites.add(rewriteReshape);
  rewrites.add(rewriteSignCast);
  rewrites.add(rewriteSplat);
}

} // namespace tegula::linalg_input
