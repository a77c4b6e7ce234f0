// `linalg.generic`: the lanes take neighbouring results, and go through the reduction together.
#include "compiler/verify/reference/parallel.h"
#include "compiler/verify/reference/tensor_ops.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/Utils/IndexingUtils.h>

using namespace mlir;

namespace tegula::reference {
namespace {

int64_t applyBinary(AffineExprKind kind, int64_t left, int64_t right) {
  switch (kind) {
  case AffineExprKind::Add:
    return left + right;
  case AffineExprKind::Mul:
    return left * right;
  case AffineExprKind::Mod:
    return llvm::mod(left, right);
  case AffineExprKind::FloorDiv:
    return llvm::divideFloorSigned(left, right);
  default:
    return llvm::divideCeilSigned(left, right);
  }
}

void evaluateIndex(AffineExpr expression, const Positions &positions, int64_t laneCount,
                   Offsets::Batch &values) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expression)) {
    std::fill_n(values.begin(), laneCount, constant.getValue());
  } else if (auto loop = dyn_cast<AffineDimExpr>(expression)) {
    std::copy_n(positions.along(loop.getPosition()), laneCount, values.begin());
  } else {
    auto binary = cast<AffineBinaryOpExpr>(expression);
    AffineExprKind kind = binary.getKind();
    Offsets::Batch right;
    evaluateIndex(binary.getLHS(), positions, laneCount, values);
    evaluateIndex(binary.getRHS(), positions, laneCount, right);
    for (int64_t lane = 0; lane < laneCount; ++lane)
      values[lane] = applyBinary(kind, values[lane], right[lane]);
  }
}

/// A loop has the size of the first dimension that it indexes alone.
Shape loopSizesOf(linalg::GenericOp generic, const Scope &scope) {
  Shape sizes(generic.getNumLoops(), 0);
  for (OpOperand &operand : llvm::reverse(generic->getOpOperands())) {
    ArrayRef<AffineExpr> indices = generic.getMatchingIndexingMap(&operand).getResults();
    for (auto [dimension, index] : llvm::enumerate(indices))
      if (auto loop = dyn_cast<AffineDimExpr>(index))
        sizes[loop.getPosition()] = scope.tensor(operand.get()).shape()[dimension];
  }
  return sizes;
}

/// The arguments of the body that are the same element of the same tensor.
SmallVector<std::pair<Value, Value>> twinsIn(linalg::GenericOp generic) {
  SmallVector<std::pair<Value, Value>> twins;
  DenseMap<std::pair<Value, AffineMap>, Value> firsts;
  for (OpOperand *input : generic.getDpsInputOperands()) {
    Value argument = generic.getMatchingBlockArgument(input);
    auto [first, isNew] =
        firsts.try_emplace({input->get(), generic.getMatchingIndexingMap(input)}, argument);
    if (!isNew)
      twins.emplace_back(first->second, argument);
  }
  return twins;
}

/// The loops of a generic.
struct Nest {
  Nest(linalg::GenericOp generic, const Shape &sizes) : positions(sizes) {
    generic.getParallelDims(parallelLoops);
    generic.getReductionDims(reductionLoops);
    resultCount = positions.countIn(parallelLoops);
    stepCount = positions.countIn(reductionLoops);
  }

  Positions positions;
  SmallVector<unsigned> parallelLoops;
  SmallVector<unsigned> reductionLoops;
  int64_t resultCount;
  int64_t stepCount;
};

/// Computes batches of the `results`. Each thread has its own.
class GenericEvaluator {
public:
  GenericEvaluator(linalg::GenericOp generic, Nest nest, const Tensors &results, const Scope &scope)
      : model_(scope.model()), nest_(std::move(nest)) {
    int64_t laneCount = std::min(nest_.resultCount, kMostLanes);
    code_.emplace(*generic.getBody(), scope, laneCount, &nest_.positions, twinsIn(generic));
    for (OpOperand *operand : generic.getDpsInputOperands())
      addInput(generic, *operand, scope, laneCount);
    for (auto [number, init] : llvm::enumerate(generic.getDpsInitsMutable()))
      addOutput(generic, init, number, results[number], scope);
  }

  void run(int64_t firstBatch, int64_t endBatch) {
    for (int64_t batch = firstBatch; batch < endBatch; ++batch) {
      laneCount_ = std::min(kMostLanes, nest_.resultCount - batch * kMostLanes);
      nest_.positions.spread(nest_.parallelLoops, batch * kMostLanes, laneCount_);
      if (isCopy_)
        copy();
      else
        reduce();
    }
  }

private:
  struct Input {
    Tensor tensor;
    Offsets offsets;
    Number *argument;
  };

  struct Output {
    Input initial;
    Tensor result;
    bool isInitialRead;
    /// The term of a sum, or else the next value.
    const Number *next;
    /// Only one of these is used: for a sum, or for any other result.
    std::vector<Sum> sums;
    std::vector<Number> values;
  };

  Input inputFor(linalg::GenericOp generic, OpOperand &operand, const Scope &scope) const {
    const Tensor &tensor = scope.tensor(operand.get());
    return {tensor, Offsets(generic.getMatchingIndexingMap(&operand), tensor.shape()),
            code_->argument(operand.getOperandNumber())};
  }

  void addInput(linalg::GenericOp generic, OpOperand &operand, const Scope &scope,
                int64_t laneCount) {
    if (!isa<ShapedType>(operand.get().getType()))
      std::fill_n(code_->argument(operand.getOperandNumber()), laneCount,
                  scope.number(operand.get()));
    else if (generic.payloadUsesValueFromOperand(&operand))
      inputs_.push_back(inputFor(generic, operand, scope));
  }

  void addOutput(linalg::GenericOp generic, OpOperand &init, unsigned number, const Tensor &result,
                 const Scope &scope) {
    Input initial = inputFor(generic, init, scope);
    Value term = summedTerm(generic, number);
    bool isInitialRead = generic.payloadUsesValueFromOperand(&init) || nest_.stepCount == 0;
    const Number *next = term ? code_->registerOf(term) : code_->yielded(number);
    outputs_.push_back({initial, result, isInitialRead, next,
                        std::vector<Sum>(term ? kMostLanes : 0),
                        std::vector<Number>(term ? 0 : kMostLanes)});

    isCopy_ = generic.getNumResults() == 1 && nest_.reductionLoops.empty() && inputs_.size() == 1 &&
              next == inputs_.front().argument;
  }

  /// Views of weights are large, and need no arithmetic.
  void copy() {
    Offsets::Batch from;
    Offsets::Batch to;
    inputs_.front().offsets.compute(nest_.positions, laneCount_, from);
    outputs_.front().initial.offsets.compute(nest_.positions, laneCount_, to);
    for (int64_t lane = 0; lane < laneCount_; ++lane)
      outputs_.front().result.copyElement(to[lane], inputs_.front().tensor, from[lane]);
  }

  void load(const Input &input) const {
    Offsets::Batch offsets;
    input.offsets.compute(nest_.positions, laneCount_, offsets);
    for (int64_t lane = 0; lane < laneCount_; ++lane)
      input.argument[lane] = input.tensor.load(offsets[lane]);
  }

  /// With no reduction loop there is one step.
  void reduce() {
    for (Output &output : outputs_)
      begin(output);

    for (int64_t step = 0; step < nest_.stepCount; ++step) {
      nest_.positions.gather(nest_.reductionLoops, step, laneCount_);
      for (const Input &input : inputs_)
        load(input);
      for (Output &output : outputs_)
        if (output.isInitialRead && output.sums.empty())
          std::copy_n(output.values.begin(), laneCount_, output.initial.argument);
      code_->run(laneCount_);
      for (Output &output : outputs_)
        accumulate(output);
    }

    for (Output &output : outputs_)
      store(output);
  }

  void begin(Output &output) const {
    if (!output.isInitialRead)
      return;
    load(output.initial);
    for (int64_t lane = 0; lane < laneCount_; ++lane) {
      if (output.sums.empty()) {
        output.values[lane] = output.initial.argument[lane];
      } else {
        output.sums[lane] = {.total = {-0.0, -0.0}};
        output.sums[lane].add(output.initial.argument[lane], model_);
      }
    }
  }

  void accumulate(Output &output) const {
    if (output.sums.empty())
      std::copy_n(output.next, laneCount_, output.values.begin());
    else
      for (int64_t lane = 0; lane < laneCount_; ++lane)
        output.sums[lane].add(output.next[lane], model_);
  }

  void store(Output &output) const {
    Offsets::Batch offsets;
    output.initial.offsets.compute(nest_.positions, laneCount_, offsets);
    const Element &element = output.result.element();
    for (int64_t lane = 0; lane < laneCount_; ++lane)
      output.result.store(offsets[lane],
                          output.sums.empty()
                              ? output.values[lane]
                              : output.sums[lane].finish(element, nest_.stepCount, model_));
  }

  ErrorModel model_;
  Nest nest_;
  std::optional<ScalarCode> code_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  bool isCopy_ = false;
  /// Of the batch that is being computed.
  int64_t laneCount_ = 0;
};

} // namespace

Offsets::Offsets(AffineMap map, ArrayRef<int64_t> shape) : strides_(map.getNumDims(), 0) {
  for (auto [index, stride] : llvm::zip_equal(map.getResults(), computeStrides(shape)))
    add(index, stride);
}

void Offsets::add(AffineExpr expression, int64_t factor) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expression);
  if (auto constant = dyn_cast<AffineConstantExpr>(expression)) {
    base_ += factor * constant.getValue();
  } else if (auto loop = dyn_cast<AffineDimExpr>(expression)) {
    strides_[loop.getPosition()] += factor;
  } else if (binary.getKind() == AffineExprKind::Add) {
    add(binary.getLHS(), factor);
    add(binary.getRHS(), factor);
  } else if (binary.getKind() == AffineExprKind::Mul && isa<AffineConstantExpr>(binary.getRHS())) {
    add(binary.getLHS(), factor * cast<AffineConstantExpr>(binary.getRHS()).getValue());
  } else {
    others_.emplace_back(expression, factor);
  }
}

void Offsets::compute(const Positions &positions, int64_t laneCount, Batch &offsets) const {
  auto addScaled = [&](const int64_t *values, int64_t factor) {
    for (int64_t lane = 0; lane < laneCount; ++lane)
      offsets[lane] += factor * values[lane];
  };
  std::fill_n(offsets.begin(), laneCount, base_);
  for (auto [loop, stride] : llvm::enumerate(strides_))
    if (stride != 0)
      addScaled(positions.along(loop), stride);

  for (auto [expression, factor] : others_) {
    Batch values;
    evaluateIndex(expression, positions, laneCount, values);
    addScaled(values.data(), factor);
  }
}

Value summedTerm(linalg::GenericOp generic, unsigned result) {
  Value total = generic.getRegionOutputArgs()[result];
  Operation *addition = generic.getBody()->getTerminator()->getOperand(result).getDefiningOp();
  if (generic.getNumReductionLoops() == 0 ||
      !isa_and_present<arith::AddFOp, arith::AddIOp, complex::AddOp>(addition) ||
      !addition->hasOneUse() || !total.hasOneUse() || *total.user_begin() != addition)
    return nullptr;
  return addition->getOperand(addition->getOperand(0) == total ? 1 : 0);
}

Tensors evaluate(linalg::GenericOp generic, const Scope &scope) {
  Shape sizes = loopSizesOf(generic, scope);
  if (std::optional<Tensor> product = evaluateContraction(generic, sizes, scope))
    return {*product};

  Tensors results;
  for (Value init : generic.getDpsInits())
    results.emplace_back(scope.tensor(init).element(), scope.tensor(init).shape());
  Nest nest(generic, sizes);
  int64_t stepsInBatch =
      elementCountOf({kMostLanes, nest.stepCount, std::ssize(generic.getBody()->getOperations())});
  shareAmongWorkers(llvm::divideCeilSigned(nest.resultCount, kMostLanes), stepsInBatch, [&] {
    return std::bind_front(&GenericEvaluator::run,
                           std::make_shared<GenericEvaluator>(generic, nest, results, scope));
  });
  return results;
}

} // namespace tegula::reference
