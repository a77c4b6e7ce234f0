#include "compiler/graph/simplify/rules.h"
#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/lines.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/views.h"

using namespace mlir;

namespace tegula {
namespace {

/// The attributes of a generic's own say that a later step looks for it as it is.
bool isMarked(linalg::GenericOp generic) {
  return llvm::any_of(generic->getDiscardableAttrs(), [](NamedAttribute attribute) {
    return attribute.getName().getValue().starts_with("tg.");
  });
}

/// A generic has no sizes of its own: each loop must run along a dimension of some operand.
bool giveEveryLoopASize(ArrayRef<AffineMap> maps, linalg::GenericOp generic) {
  return static_cast<bool>(inversePermutation(concatAffineMaps(maps, generic.getContext())));
}

void setMaps(linalg::GenericOp generic, ArrayRef<AffineMap> maps) {
  generic.setIndexingMapsAttr(Builder(generic).getAffineMapArrayAttr(maps));
}

void replaceByEmpty(OpOperand &operand, Sweep &sweep) {
  Value tensor = operand.get();
  operand.set(makeEmpty(sweep, tensor.getLoc(), tensorType(tensor), sizesOf(sweep, tensor)));
}

/// The operand whose elements `result` only moves or repeats, or null.
OpOperand *copiedOperand(OpResult result) {
  auto generic = dyn_cast<linalg::GenericOp>(result.getOwner());
  return generic && !isMarked(generic) ? viewedOperand(result) : nullptr;
}

/// What `result` can be without the generic, or null.
Value trivialValue(linalg::GenericOp generic, OpResult result, Sweep &sweep) {
  RankedTensorType type = tensorType(result);
  if (OpOperand *copied = copiedOperand(result)) {
    bool isInPlace =
        generic.getMatchingIndexingMap(copied) == generic.getIndexingMapMatchingResult(result);
    return isInPlace && copied->get().getType() == type ? copied->get() : nullptr;
  }

  OpFoldResult element = uniformElement(result);
  if (!element || !isa<Attribute>(element) || !type.hasStaticShape())
    return nullptr;
  return makeUniform(sweep, generic.getLoc(), type, sizesOf(sweep, result), element);
}

bool removeTrivialResults(linalg::GenericOp generic, Sweep &sweep) {
  if (llvm::is_contained(generic.getStaticLoopRanges(), 0))
    return sweep.replace(generic, generic.getOutputs());

  bool hasChanged = false;
  for (OpResult result : generic->getResults()) {
    if (Value value = result.use_empty() ? nullptr : trivialValue(generic, result, sweep)) {
      result.replaceAllUsesWith(value);
      hasChanged = true;
    }
  }
  return hasChanged;
}

/// Moves inputs that are the same everywhere into the body. A contraction keeps its matrices, since
/// a sum of products has a far better kernel than any other reduction.
bool inlineUniformInputs(linalg::GenericOp generic, Sweep &sweep) {
  bool hasChanged = false;
  for (OpOperand *input : generic.getDpsInputOperands()) {
    BlockArgument argument = generic.getMatchingBlockArgument(input);
    bool isTensor = isa<RankedTensorType>(input->get().getType());
    OpFoldResult element = isTensor ? uniformElement(input->get()) : input->get();
    if (!element || argument.use_empty() || (isTensor && matchContraction(generic)))
      continue;

    OpBuilder::InsertionGuard guard(sweep);
    sweep.setInsertionPointToStart(generic.getBody());
    argument.replaceAllUsesWith(makeScalar(sweep, generic.getLoc(), element));
    hasChanged = true;
  }
  return hasChanged;
}

bool mergeEqualInputs(linalg::GenericOp generic) {
  if (isReduction(generic))
    return false;

  bool hasChanged = false;
  llvm::SmallDenseMap<std::pair<Value, AffineMap>, BlockArgument> firsts;
  for (OpOperand *input : generic.getDpsInputOperands()) {
    BlockArgument argument = generic.getMatchingBlockArgument(input);
    if (argument.use_empty())
      continue;
    auto [first, isNew] =
        firsts.try_emplace({input->get(), generic.getMatchingIndexingMap(input)}, argument);
    if (!isNew) {
      argument.replaceAllUsesWith(first->second);
      hasChanged = true;
    }
  }
  return hasChanged;
}

/// An operand that is not read goes, or becomes an empty tensor if its sizes are needed.
bool dropUnreadOperands(linalg::GenericOp generic, Sweep &sweep) {
  bool hasChanged = false;
  for (unsigned number = generic->getNumOperands(); number-- > 0;) {
    if (!generic.getBody()->getArgument(number).use_empty())
      continue;

    OpOperand &operand = generic->getOpOperand(number);
    bool isInput = generic.isDpsInput(&operand);
    SmallVector<AffineMap> maps = generic.getIndexingMapsArray();
    maps.erase(maps.begin() + number);
    if (isInput && giveEveryLoopASize(maps, generic)) {
      generic.getInputsMutable().erase(number);
      generic.getBody()->eraseArgument(number);
      setMaps(generic, maps);
      hasChanged = true;
    } else if ((isInput || !isReduction(generic)) &&
               !operand.get().getDefiningOp<tensor::EmptyOp>()) {
      replaceByEmpty(operand, sweep);
      hasChanged = true;
    }
  }
  return hasChanged;
}

bool dropUnusedResult(linalg::GenericOp generic, Sweep &sweep) {
  auto isUnused = [&](OpResult result) {
    return result.use_empty() &&
           generic.getRegionOutputArgs()[result.getResultNumber()].use_empty();
  };
  auto unused = llvm::find_if(generic->getResults(), isUnused);
  if (generic.getNumResults() == 1 || unused == generic->result_end())
    return false;

  unsigned dropped = (*unused).getResultNumber();
  unsigned operand = generic.getNumDpsInputs() + dropped;
  SmallVector<AffineMap> maps = generic.getIndexingMapsArray();
  SmallVector<Value> outputs = generic.getOutputs();
  maps.erase(maps.begin() + operand);
  outputs.erase(outputs.begin() + dropped);
  if (!giveEveryLoopASize(maps, generic))
    return false;

  auto smaller = linalg::GenericOp::create(sweep, generic.getLoc(), ValueRange(outputs).getTypes(),
                                           generic.getInputs(), outputs, maps,
                                           generic.getIteratorTypesArray());
  smaller.getRegion().takeBody(generic.getRegion());
  smaller.getBody()->getTerminator()->eraseOperand(dropped);
  smaller.getBody()->eraseArgument(operand);

  SmallVector<Value> values(smaller->getResults());
  values.insert(values.begin() + dropped, generic.getOutputs()[dropped]);
  return sweep.replace(generic, values);
}

/// A reduction reads through a transpose or a broadcast, so that its maps say how its operands lie
/// in memory. So does another copy, which cancels transposes.
bool readThroughCopies(linalg::GenericOp generic) {
  if (!isReduction(generic) && !copiedOperand(generic->getResult(0)))
    return false;

  for (OpOperand *input : generic.getDpsInputOperands()) {
    auto result = dyn_cast<OpResult>(input->get());
    OpOperand *copied = result ? copiedOperand(result) : nullptr;
    if (!copied || result.getOwner()->hasAttr(kPackAttr))
      continue;

    auto copy = cast<linalg::GenericOp>(result.getOwner());
    AffineMap read = copy.getMatchingIndexingMap(copied);
    if (!read.isProjectedPermutation(/*allowZeroInResults=*/true))
      continue;

    SmallVector<AffineMap> maps = generic.getIndexingMapsArray();
    AffineMap &map = maps[input->getOperandNumber()];
    map = read.compose(inversePermutation(copy.getIndexingMapMatchingResult(result))).compose(map);
    if (giveEveryLoopASize(maps, generic)) {
      input->set(copied->get());
      setMaps(generic, maps);
      return true;
    }
  }
  return false;
}

} // namespace

bool simplify(linalg::GenericOp op, Sweep &sweep) {
  if (isMarked(op))
    return absorbCasts(op, sweep) || (op->hasAttr(kMayRegroupAttr) && readThroughCopies(op));
  return absorbCasts(op, sweep) || removeTrivialResults(op, sweep) ||
         inlineUniformInputs(op, sweep) || mergeEqualInputs(op) || dropUnreadOperands(op, sweep) ||
         dropUnusedResult(op, sweep) || readThroughCopies(op);
}

} // namespace tegula
