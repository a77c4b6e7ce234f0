// What a BlockProduct does differently for packed weights that are narrow.
//
// With few rows, each weight is used for as many multiply-adds, so the time goes to fetching and
// decoding it. A scale that holds for a whole run is applied to the run's sum, which leaves a
// conversion as all the decoding that a byte needs. The sum may overflow before it is scaled, so a
// tile whose sums are not all finite is done again as the program has it.
#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/formula.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/kernel/cpu/block_product.h"

#include <llvm/Support/SaveAndRestore.h>
#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

/// Four steps through a panel of bytes take a cache line.
constexpr int64_t kStreamingUnroll = 4;

/// The view of packed weights that `side` reads, or null.
linalg::GenericOp viewOf(const Contraction::Side &side) {
  auto view = side.operand->get().getDefiningOp<linalg::GenericOp>();
  return view && view->hasAttr(kUnpackAttr) ? view : nullptr;
}

/// Whether `value`, in the body of `view`, is sure to be the same for every `step` in `loops`.
bool isSteady(const ElementGenerator &generator, linalg::GenericOp view, ArrayRef<Index> loops,
              Value value, Index step) {
  AccessFinder finder(generator);
  llvm::SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    Value source = sources[next];
    if (source.getParentBlock() != view.getBody())
      continue;
    if (auto argument = dyn_cast<BlockArgument>(source)) {
      OpOperand &operand = *view.getMatchingOpOperand(argument);
      finder.read(operand.get(), operandPosition(step.space(), operand, loops));
    } else if (source.getDefiningOp<linalg::IndexOp>()) {
      return false;
    } else {
      sources.insert_range(source.getDefiningOp()->getOperands());
    }
  }
  return llvm::none_of(finder.accesses(),
                       [&](const Access &access) { return access.offset.dependsOn(step); });
}

/// Whether a number of `type` can be so small that its product with an ordinary one underflows.
bool canBeTiny(Type type) {
  auto number = dyn_cast<FloatType>(type);
  return number && APFloat::semanticsMinExponent(number.getFloatSemantics()) < -32;
}

} // namespace

bool BlockProduct::hasPlainPanels() const {
  return viewOf(product_.right) && !stepsPerWord() && !dot_;
}

std::optional<int64_t> BlockProduct::stepsPerWord() const {
  linalg::GenericOp view = viewOf(product_.right);
  auto steps = view ? view->getAttrOfType<IntegerAttr>(kStepsPerWordAttr) : nullptr;
  if (!steps)
    return std::nullopt;
  return llvm::divideCeilSigned(steps.getInt(), dot_ ? dot_->steps() : 1);
}

bool BlockProduct::decodesEvenly() {
  std::optional<int64_t> steps = stepsPerWord();
  if (!steps)
    return true;
  Index word = space_.counter(floorDiv(runLength_, *steps));
  return probe(product_.right, space_.constant(0), word * *steps).areLinear(word);
}

void BlockProduct::planWeights() {
  linalg::GenericOp view = viewOf(product_.right);
  std::optional<int64_t> length = runLength_.constant();
  if (!view || !length || *length < 2)
    return;

  // The shifts that take a word apart are constants if its steps are unrolled.
  int64_t unroll = std::max(stepsPerWord().value_or(1), kStreamingUnroll);
  if (*length % unroll == 0 && schedule_.blockSteps % unroll == 0)
    schedule_.stepUnroll = unroll;
  if (packedStrip_.memref)
    return;

  auto scaling = view.getBody()->getTerminator()->getOperand(0).getDefiningOp<arith::MulFOp>();
  if (!scaling || !isa<BlockArgument>(product_.right.factor))
    return;
  Position any = space_.counters({product_.batches, product_.columns, runCount_, runLength_});
  Position loops = operandPosition(space_, *product_.right.operand,
                                   loopsAt(any[0], space_.constant(0), any[1], any[2], any[3]));
  for (BlockArgument code : view.getRegionInputArgs())
    if (canBeTiny(code.getType()) && !isSteady(emitter_.generator(), view, loops, code, any[3]))
      return;
  for (unsigned number : {0, 1}) {
    if (isSteady(emitter_.generator(), view, loops, scaling->getOperand(number), any[3])) {
      scale_ = scaling->getOperand(number);
      unscaled_ = scaling->getOperand(1 - number);
    }
  }
}

BlockProduct::Values BlockProduct::redoIfOverflown(const Values &sums,
                                                   function_ref<Values()> multiply) {
  formula::Builder formulas(builder_.getLoc(), builder_);
  formula::Term all(formulas, sums.front());
  for (Value sum : llvm::drop_begin(sums))
    all = all + all.with(sum);
  Value hasOverflown = anyLane(!isFinite(all)).value();

  llvm::SaveAndRestore noScale(scale_, Value());
  llvm::SaveAndRestore wholeWeights(unscaled_, Value());
  return builder_.branch(hasOverflown, multiply, [&] { return sums; });
}

Value BlockProduct::decodedPart(Value part, const Strip &strip, int64_t vector, Depth depth) {
  VectorBuilder::Scope masked(builder_, vector + 1 == strip.vectors ? strip.mask : nullptr);
  Position loops = loopsAt(batch_, rows_.begin, columns_.begin + strip.first + lanesOf(vector),
                           runs_.begin + depth.run, steps_.begin + depth.step);
  return emitter_.generator().bodyValue(
      viewOf(product_.right), operandPosition(space_, *product_.right.operand, loops), part);
}

} // namespace tegula::cpu
