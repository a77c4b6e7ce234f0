#include "compiler/graph/quantized/copied_views.h"

#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/dialect/builders.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/IRMapping.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace tegula::quantized {
namespace {

SmallVector<unsigned> dimensionsNotOne(ArrayRef<OpFoldResult> sizes) {
  return llvm::filter_to_vector(llvm::seq<unsigned>(sizes.size()), [&](unsigned dimension) {
    return !isConstantIntValue(sizes[dimension], 1);
  });
}

/// Moves runs from the front of `rest` to `runs`, for as long as their sizes are known to agree.
void takeRuns(ArrayRef<OpFoldResult> from, ArrayRef<OpFoldResult> to, ReshapedRun &rest,
              SmallVector<ReshapedRun> &runs) {
  while (!rest.from.empty() && !rest.to.empty()) {
    size_t fromCount = 1;
    size_t toCount = 1;
    if (!isEqualConstantIntOrValue(from[rest.from[0]], to[rest.to[0]])) {
      int64_t fromSize = getConstantIntValue(from[rest.from[0]]).value_or(0);
      int64_t toSize = getConstantIntValue(to[rest.to[0]]).value_or(0);
      while (fromSize != toSize && fromSize != 0 && toSize != 0) {
        if (fromSize < toSize ? fromCount == rest.from.size() : toCount == rest.to.size())
          return;
        if (fromSize < toSize)
          fromSize *= getConstantIntValue(from[rest.from[fromCount++]]).value_or(0);
        else
          toSize *= getConstantIntValue(to[rest.to[toCount++]]).value_or(0);
      }
      if (fromSize == 0 || toSize == 0)
        return;
    }

    ReshapedRun &run = runs.emplace_back();
    run.from.assign(rest.from.begin(), rest.from.begin() + fromCount);
    run.to.assign(rest.to.begin(), rest.to.begin() + toCount);
    llvm::sort(run.from);
    llvm::sort(run.to);
    rest.from.erase(rest.from.begin(), rest.from.begin() + fromCount);
    rest.to.erase(rest.to.begin(), rest.to.begin() + toCount);
  }
}

bool isConstant(Value scalar, double number) {
  APFloat real(0.0);
  return matchPattern(scalar, m_ConstantFloat(&real))
             ? real.convertToDouble() == number
             : number == 0 && matchPattern(scalar, m_Zero());
}

/// Whether the loop does nothing but index the extract, so that no test of bounds depends on it.
bool isUnpadded(linalg::IndexOp loop) {
  auto isTested = [&](Operation *op) {
    auto other = dyn_cast<linalg::IndexOp>(op);
    return other && other.getDim() == loop.getDim() &&
           !llvm::all_of(other->getUsers(), llvm::IsaPred<tensor::ExtractOp>);
  };
  return !anyOpIn(loop->getParentOfType<linalg::GenericOp>(), isTested);
}

bool isTranspose(Value tensor) {
  OpOperand *viewed = viewedOperand(tensor);
  return viewed && isa<linalg::GenericOp>(viewed->getOwner()) &&
         mapFromResult(*viewed).isPermutation();
}

Value changeBeforeTransposes(Builder &builder, Value tensor, function_ref<Value(Value)> change) {
  if (!isTranspose(tensor))
    return change(tensor);
  OpOperand &viewed = *viewedOperand(tensor);
  return copyView(builder, viewed, changeBeforeTransposes(builder, viewed.get(), change));
}

} // namespace

SmallVector<ReshapedRun> reshapedRuns(ArrayRef<OpFoldResult> from, ArrayRef<OpFoldResult> to) {
  SmallVector<ReshapedRun> runs;
  ReshapedRun rest{dimensionsNotOne(from), dimensionsNotOne(to)};
  for (int end = 0; end < 2; ++end) {
    takeRuns(from, to, rest, runs);
    std::ranges::reverse(rest.from);
    std::ranges::reverse(rest.to);
  }
  if (!rest.from.empty() || !rest.to.empty())
    runs.push_back(rest);
  return runs;
}

std::optional<Padding> matchPadding(Value tensor, double filler) {
  Value yielded = yieldedFor(tensor);
  auto branch = yielded ? yielded.getDefiningOp<scf::IfOp>() : nullptr;
  auto generic = tensor.getDefiningOp<linalg::GenericOp>();
  if (!branch || branch.getNumResults() != 1 || generic.getNumResults() != 1 ||
      !isPadding(generic) || !isConstant(branch.elseYield().getOperand(0), filler))
    return std::nullopt;
  auto extract = branch.thenYield().getOperand(0).getDefiningOp<tensor::ExtractOp>();
  bool isOnlyRead = extract && extract->hasOneUse() && yielded.hasOneUse();
  return isOnlyRead ? std::optional(Padding{generic, extract}) : std::nullopt;
}

Value Padding::share(Builder &builder, Value shared) const {
  linalg::GenericOp padding = generic;
  tensor::ExtractOp read = extract;
  SmallVector<int64_t> loopSizes = padding.getStaticLoopRanges();
  SmallVector<AffineExpr> position;
  for (auto [index, size] : llvm::zip_equal(read.getIndices(), tensorType(shared).getShape())) {
    auto loop = index.getDefiningOp<linalg::IndexOp>();
    if (size == 1)
      position.push_back(builder.getAffineConstantExpr(0));
    else if (loop && loopSizes[loop.getDim()] == size && isUnpadded(loop))
      position.push_back(builder.getAffineDimExpr(loop.getDim()));
    else
      return nullptr;
  }
  AffineMap map = AffineMap::get(loopSizes.size(), 0, position, builder.getContext());
  return shareThrough(builder, shared,
                      map.compose(inversePermutation(padding.getIndexingMapsArray().back())));
}

Value Padding::copy(Builder &builder, Value source, Value filler) const {
  Type element = tensorType(source).getElementType();
  RankedTensorType type = tensorType(generic->getResult(0)).clone(element);
  Value destination =
      makeEmpty(builder, builder.getLoc(), type, sizesOf(builder, generic->getResult(0)));
  IRMapping copies;
  auto padding = cast<linalg::GenericOp>(builder.clone(*generic, copies));
  padding.getDpsInitOperand(0)->set(destination);
  padding.getResult(0).setType(type);
  padding.getRegionOutputArgs().front().setType(element);

  Operation *read = copies.lookup(extract->getResult(0)).getDefiningOp();
  read->setOperand(0, source);
  read->getResult(0).setType(element);
  auto branch = yieldedFor(padding.getResult(0)).getDefiningOp<scf::IfOp>();
  branch.getResult(0).setType(element);

  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPoint(branch);
  if (TypedAttr number = filler ? numberIn(filler) : builder.getZeroAttr(element)) {
    branch.elseYield().setOperand(0, arith::ConstantOp::create(builder, number));
    return padding.getResult(0);
  }
  SmallVector<Value> position;
  for (auto [dimension, size] : llvm::enumerate(tensorType(filler).getShape()))
    position.push_back(
        size == 1 ? Value(arith::ConstantIndexOp::create(builder, 0))
                  : linalg::IndexOp::create(
                        builder, padding.getIndexingMapsArray().back().getDimPosition(dimension)));
  builder.setInsertionPoint(branch.elseYield());
  branch.elseYield().setOperand(0, tensor::ExtractOp::create(builder, filler, position));
  return padding.getResult(0);
}

Value changeBeforePadding(Builder &builder, Value tensor, function_ref<Value(Value)> change) {
  std::optional<Padding> padding = matchPadding(originOf(tensor));
  if (!padding)
    return change(tensor);
  if (OpOperand *viewed = viewedOperand(tensor))
    return copyView(builder, *viewed, changeBeforePadding(builder, viewed->get(), change));
  return padding->copy(builder,
                       changeBeforeTransposes(builder, padding->extract.getTensor(), change), {});
}

} // namespace tegula::quantized
