// `tm_tensor.attention` becomes the loop nests that any other exporter would have written.
#include "compiler/import/linalg/rewriter.h"

#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula::linalg_input {
namespace {

/// softmax(queries * keys / sqrt(depth) + mask) * values, on the last two dimensions, in f32 at
/// least. The nests are checked later, like any others.
class Attention {
public:
  Attention(Rewriter &rewriter, ValueRange inputs)
      : rewriter_(rewriter), inputs_(inputs), batchRank_(tensorType(inputs[0]).getRank() - 2),
        element_(elementType(inputs[0]).isF64() ? rewriter.getF64Type() : rewriter.getF32Type()) {}

  Value build(Value output);

private:
  /// The map from `loops` loops after those of the batch, to the batch and `results` of them.
  AffineMap map(unsigned loops, ArrayRef<unsigned> results);
  Value filled(ArrayRef<Term> sizes, double number);
  Term widen(Value element) { return convert(rewriter_.term(element), element_); }
  Value multiply(Value left, Value right, ArrayRef<unsigned> rightLoops, ArrayRef<Term> sizes);
  Value scores(ArrayRef<Term> sizes);
  Value softmax(Value scores, ArrayRef<Term> sizes);

  Rewriter &rewriter_;
  ValueRange inputs_;
  unsigned batchRank_;
  Type element_;
};

AffineMap Attention::map(unsigned loops, ArrayRef<unsigned> results) {
  SmallVector<unsigned> targets = llvm::to_vector(llvm::seq(batchRank_));
  for (unsigned result : results)
    targets.push_back(batchRank_ + result);
  return AffineMap::getMultiDimMapWithTargets(batchRank_ + loops, targets, rewriter_.getContext());
}

Value Attention::filled(ArrayRef<Term> sizes, double number) {
  SmallVector<int64_t> shape;
  for (Term size : sizes)
    shape.push_back(getConstantIntValue(size.value()).value_or(ShapedType::kDynamic));
  return rewriter_.generate(RankedTensorType::get(shape, element_), sizes, [&](ValueRange) {
    return arith::ConstantOp::create(rewriter_, rewriter_.getFloatAttr(element_, number));
  });
}

Value Attention::multiply(Value left, Value right, ArrayRef<unsigned> rightLoops,
                          ArrayRef<Term> sizes) {
  return rewriter_.loops(
      {left, right}, filled(sizes, 0), {map(3, {0, 2}), map(3, rightLoops), map(3, {0, 1})},
      [&](ValueRange x) { return (rewriter_.term(x[2]) + widen(x[0]) * widen(x[1])).value(); });
}

Value Attention::scores(ArrayRef<Term> sizes) {
  Term depth = rewriter_.sizes(inputs_[0]).back();
  SmallVector<Value> operands = {multiply(inputs_[0], inputs_[1], {1, 2}, sizes)};
  llvm::append_range(operands, inputs_.drop_front(3));
  SmallVector<AffineMap> maps(operands.size() + 1, map(2, {0, 1}));
  if (operands.size() == 2) // A mask's dimensions of size 1 are broadcast.
    for (auto [dimension, size] : llvm::enumerate(tensorType(operands[1]).getShape()))
      if (size == 1)
        maps[1] = maps[1].dropResult(dimension).insertResult(rewriter_.getAffineConstantExpr(0),
                                                             dimension);

  return rewriter_.loops(operands, filled(sizes, 0), maps, [&](ValueRange x) {
    Value count = arith::IndexCastOp::create(rewriter_, rewriter_.getI64Type(), depth.value());
    Term score = rewriter_.term(x[0]) * (1.0 / sqrt(widen(count)));
    if (operands.size() == 1)
      return score.value();
    if (x[1].getType().isInteger(1))
      return select(rewriter_.term(x[1]), score, -formula::kInfinity).value();
    return (score + widen(x[1])).value();
  });
}

Value Attention::softmax(Value scores, ArrayRef<Term> sizes) {
  AffineMap each = map(2, {0, 1});
  AffineMap row = map(2, {0});
  auto pair = [&](auto combine) {
    return [this, combine](ValueRange x) {
      return combine(rewriter_.term(x[0]), rewriter_.term(x[1])).value();
    };
  };

  Value peaks = rewriter_.loops(scores, filled(sizes.drop_back(), -formula::kInfinity), {each, row},
                                pair([](Term x, Term y) { return y.apply<arith::MaximumFOp>(x); }));
  Value weights =
      rewriter_.loops({scores, peaks}, filled(sizes, 0), {each, row, each},
                      pair([](Term x, Term peak) { return (x - peak).apply<math::ExpOp>(); }));
  Value sums = rewriter_.loops(weights, filled(sizes.drop_back(), 0), {each, row},
                               pair([](Term x, Term sum) { return sum + x; }));
  return rewriter_.loops({weights, sums}, filled(sizes, 0), {each, row, each},
                         pair([](Term x, Term sum) { return x / sum; }));
}

Value Attention::build(Value output) {
  Terms sizes = rewriter_.sizes(inputs_[0]);
  sizes.back() = rewriter_.sizes(inputs_[1])[batchRank_];
  Value weights = softmax(scores(sizes), sizes);
  Value sums = multiply(weights, inputs_[2], {2, 1}, rewriter_.sizes(output));
  return rewriter_.loops(sums, output, {map(2, {0, 1}), map(2, {0, 1})}, [&](ValueRange x) {
    return convert(rewriter_.term(x[0]), elementType(output)).value();
  });
}

} // namespace

LogicalResult rewriteAttention(Rewriter &rewriter, Operation *op) {
  ValueRange inputs = op->getOperands().drop_back();
  int64_t rank = tensorType(op->getResult(0)).getRank();
  auto fits = [&](OpOperand &operand) {
    bool isMask = inputs.size() == 4 && operand.getOperandNumber() == 3;
    Type element = elementType(operand.get());
    return tensorType(operand.get()).getRank() == rank &&
           (isa<FloatType>(element) || (isMask && element.isInteger(1)));
  };
  if (op->getNumResults() != 1 || inputs.size() < 3 || inputs.size() > 4 || rank < 2 ||
      !llvm::all_of(op->getOpOperands(), fits))
    return rewriter.refuse() << "expected queries, keys, values and at most a mask, of one rank";
  for (NamedAttribute attribute : op->getAttrs())
    if (attribute.getName() != "operandSegmentSizes" && !attribute.getName().strref().contains('.'))
      return rewriter.refuse() << "the attribute " << attribute.getName() << " is not supported";
  return rewriter.replace(Attention(rewriter, inputs).build(op->getOperands().back()));
}

} // namespace tegula::linalg_input
