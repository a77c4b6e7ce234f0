// A gather from a quantized table picks codes and scales, and dequantizes only those. Otherwise the
// whole table would be widened in each call, for the sake of a few of its rows.
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/graph/quantized/copied_views.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"
#include "compiler/weights/dequantization.h"
#include "compiler/weights/picks.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula {
namespace {

using namespace quantized;

/// A smaller table is as quick to widen.
constexpr int64_t kFewestElements = 4096;

/// The element of `tensor`, computed from those of the smallest tensors that it is made of.
Value elementAt(ImplicitLocOpBuilder &builder, Value tensor, ArrayRef<Value> position);

Value elementOf(ImplicitLocOpBuilder &builder, tg::ReshapeOp reshape, ArrayRef<Value> position) {
  ArrayRef<int64_t> from = reshape.getSource().getType().getShape();
  ArrayRef<int64_t> to = reshape.getType().getShape();
  auto index = [&](int64_t number) { return arith::ConstantIndexOp::create(builder, number); };

  SmallVector<Value> source(from.size(), index(0));
  for (const ReshapedRun &run :
       reshapedRuns(sizesOf(builder, reshape.getSource()), sizesOf(builder, reshape.getResult()))) {
    Value offset = position[run.to.front()];
    for (unsigned dimension : llvm::drop_begin(run.to)) {
      offset = arith::MulIOp::create(builder, offset, index(to[dimension]));
      offset = arith::AddIOp::create(builder, offset, position[dimension]);
    }
    for (unsigned dimension : llvm::reverse(llvm::drop_begin(run.from))) {
      source[dimension] = arith::RemUIOp::create(builder, offset, index(from[dimension]));
      offset = arith::DivUIOp::create(builder, offset, index(from[dimension]));
    }
    source[run.from.front()] = offset;
  }
  return elementAt(builder, reshape.getSource(), source);
}

Value elementOf(ImplicitLocOpBuilder &builder, linalg::GenericOp generic,
                ArrayRef<Value> position) {
  SmallVector<Value> elements;
  for (OpOperand *input : generic.getDpsInputOperands()) {
    SmallVector<Value> source;
    for (AffineExpr index : mapFromResult(*input).getResults()) {
      auto dimension = dyn_cast<AffineDimExpr>(index);
      source.push_back(dimension ? position[dimension.getPosition()]
                                 : arith::ConstantIndexOp::create(builder, 0));
    }
    elements.push_back(elementAt(builder, input->get(), source));
  }
  return copyBody(builder, generic, elements);
}

Value elementAt(ImplicitLocOpBuilder &builder, Value tensor, ArrayRef<Value> position) {
  if (isMadeOfLess(tensor)) {
    if (auto reshape = tensor.getDefiningOp<tg::ReshapeOp>())
      return elementOf(builder, reshape, position);
    auto generic = tensor.getDefiningOp<linalg::GenericOp>();
    if (generic && std::ssize(mappedOperands(generic)) == generic.getNumDpsInputs() &&
        generic.getRegionOutputArgs().front().use_empty() &&
        llvm::all_of(generic.getIndexingMapsArray(), [](AffineMap map) {
          return map.isProjectedPermutation(/*allowZeroInResults=*/true);
        }))
      return elementOf(builder, generic, position);
  }
  return tensor::ExtractOp::create(builder, tensor, position);
}

} // namespace

LogicalResult gatherCodes(ModuleOp module) {
  llvm::DenseSet<Value> constants = findConstantTensors(module);
  SmallVector<tensor::ExtractOp> extracts;
  module.walk([&](tensor::ExtractOp extract) {
    auto gather = extract->getParentOfType<linalg::GenericOp>();
    RankedTensorType type = extract.getTensor().getType();
    if (gather && !constants.contains(gather.getResult(0)) &&
        constants.contains(extract.getTensor()) && type.hasStaticShape() &&
        type.getNumElements() >= kFewestElements && isMadeOfLess(extract.getTensor()) &&
        !picksWeights(extract))
      extracts.push_back(extract);
  });

  for (tensor::ExtractOp extract : extracts) {
    ImplicitLocOpBuilder builder(extract.getLoc(), extract);
    extract.replaceAllUsesWith(
        elementAt(builder, extract.getTensor(), llvm::to_vector_of<Value>(extract.getIndices())));
    extract.erase();
  }
  return success();
}

} // namespace tegula
