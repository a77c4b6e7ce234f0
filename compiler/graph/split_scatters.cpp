#include "compiler/graph/split_scatters.h"

#include "compiler/graph/combine_parts.h"
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/dialect/builders.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/schedule/gpu/lines.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula {
namespace {

/// About 10 microseconds of work.
constexpr int64_t kFewestUpdatesInPart = int64_t{16} * 1024;
/// Filling and merging a part's target then costs little beside its updates. Those that come in
/// vectors are cheaper, so it takes more of them.
constexpr int64_t kFewestUpdatesForElement = 4;
constexpr int64_t kFewestVectorUpdatesForElement = 16;
/// A scatter with as many independent elements is shared out by those.
constexpr int64_t kManyParallel = 256;

/// The updates of each part start `step` after those of the one before, along `dimension`. The last
/// part also takes what is left over.
struct Split {
  unsigned dimension = 0;
  int64_t parts = 1;
  int64_t step = 0;
};

/// A product is left out, since its parts may overflow where it does not.
std::optional<Reducer> reducerOf(tg::ScatterOp scatter) {
  Block &body = scatter.getCombiner().front();
  std::optional<Reducer> reducer =
      scatter.getNumResults() == 1 ? matchReducer(body.getArguments().take_front(1)) : std::nullopt;
  bool isPlain = reducer && reducer->combiners.size() == 1 &&
                 reducer->terms[0] == body.getArgument(1) &&
                 !isa<arith::MulFOp>(reducer->combiners[0]);
  return isPlain ? reducer : std::nullopt;
}

Split chooseSplit(tg::ScatterOp scatter, const Machine &machine) {
  RankedTensorType updates = tensorType(scatter.getUpdates()[0]);
  RankedTensorType target = tensorType(scatter.getTargets()[0]);
  if (!staticSizeBytes(updates) || staticSizeBytes(target).value_or(0) == 0)
    return {};

  Split split;
  int64_t parallel = 1;
  int64_t longest = 0;
  for (auto [dimension, size] : llvm::enumerate(updates.getShape())) {
    if (llvm::is_contained(scatter.getParallelDimensions(), dimension)) {
      parallel *= size;
    } else if (size > longest) {
      longest = size;
      split.dimension = dimension;
    }
  }
  int64_t count = updates.getNumElements();
  if (machine.isGpu()) {
    // Parts that one workgroup sorts need no merging. Each would round a narrow float once more.
    int64_t parts = longest / gpu::kUpdatesInPart;
    auto number = dyn_cast<FloatType>(target.getElementType());
    bool pays = parts > 2 && parts <= count / target.getNumElements();
    return pays && (!number || number.getWidth() >= 32)
               ? Split{split.dimension, parts, gpu::kUpdatesInPart}
               : Split();
  }
  int64_t fewest = parallel > 1 ? kFewestVectorUpdatesForElement : kFewestUpdatesForElement;
  int64_t most = std::min({machine.cores, longest, count / kFewestUpdatesInPart,
                           count / fewest / target.getNumElements()});
  if (parallel >= kManyParallel || most < 2)
    return {};
  split.parts = static_cast<int64_t>(llvm::bit_floor<uint64_t>(most));
  split.step = longest / split.parts;
  return split;
}

/// With a new first dimension for the part. Each has as many as the last, and so they may overlap.
Value splitUpdates(ImplicitLocOpBuilder &builder, Value updates, const Split &split) {
  RankedTensorType type = tensorType(updates);
  auto shape = llvm::to_vector(type.getShape());
  shape[split.dimension] -= (split.parts - 1) * split.step;
  bool isReshape = split.dimension == 0 && shape[0] == split.step;
  shape.insert(shape.begin(), split.parts);
  if (isReshape)
    return reshape(builder, updates, shape);

  auto position =
      llvm::to_vector(builder.getMultiDimIdentityMap(shape.size()).getResults().drop_front());
  position[split.dimension] = position[split.dimension] + builder.getAffineDimExpr(0) * split.step;
  return makeElementwise(builder, shape, type.getElementType(), updates,
                         {AffineMap::get(shape.size(), 0, position, builder.getContext())},
                         [](ValueRange elements) { return elements[0]; })
      .getResult(0);
}

void addPartToPosition(Block &position, const Split &split, bool overlaps) {
  auto builder = ImplicitLocOpBuilder::atBlockBegin(position.getParentOp()->getLoc(), &position);
  auto constant = [&](int64_t number) { return arith::ConstantIndexOp::create(builder, number); };
  Value inside = position.getArgument(split.dimension);
  Value part = position.insertArgument(0U, builder.getIndexType(), builder.getLoc());
  Value start = arith::MulIOp::create(builder, part, constant(split.step));
  auto whole = arith::AddIOp::create(builder, start, inside);
  inside.replaceAllUsesExcept(whole, whole);

  Operation *yield = position.getTerminator();
  yield->insertOperands(1, part);
  if (!overlaps)
    return;
  builder.setInsertionPoint(yield);
  Value isOwn =
      arith::CmpIOp::create(builder, arith::CmpIPredicate::slt, inside, constant(split.step));
  Value isLast =
      arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, part, constant(split.parts - 1));
  yield->setOperand(0, arith::AndIOp::create(builder, yield->getOperand(0),
                                             arith::OrIOp::create(builder, isOwn, isLast)));
}

void splitScatter(tg::ScatterOp scatter, const Reducer &reducer, const Split &split) {
  ImplicitLocOpBuilder builder(scatter.getLoc(), scatter);
  Value target = scatter.getTargets()[0];
  auto shape = llvm::to_vector(tensorType(target).getShape());
  shape.insert(shape.begin(), split.parts);
  TypedAttr identity = reducer.identities[0];
  Value starts = makeElementwise(builder, shape, identity.getType(), {}, {}, [&](ValueRange) {
                   return arith::ConstantOp::create(builder, identity);
                 }).getResult(0);
  Value updates = splitUpdates(builder, scatter.getUpdates()[0], split);

  SmallVector<int64_t> parallel = {0};
  for (int64_t dimension : scatter.getParallelDimensions())
    parallel.push_back(dimension + 1);
  scatter.setParallelDimensions(parallel);
  scatter->setOperands({starts, updates});
  scatter.getResult(0).setType(starts.getType());
  addPartToPosition(scatter.getPosition().front(), split,
                    tensorType(updates).getDimSize(split.dimension + 1) != split.step);

  builder.setInsertionPointAfter(scatter);
  Value merged = combineParts(builder, reducer.combiners[0], target, scatter.getResult(0), {0});
  scatter.getResult(0).replaceAllUsesExcept(merged, merged.getDefiningOp());
}

} // namespace

LogicalResult splitScatters(ModuleOp module, const Machine &machine) {
  module.walk([&](tg::ScatterOp scatter) {
    std::optional<Reducer> reducer = reducerOf(scatter);
    if (Split split = chooseSplit(scatter, machine); reducer && split.parts > 1)
      splitScatter(scatter, *reducer, split);
  });
  return success();
}

} // namespace tegula
