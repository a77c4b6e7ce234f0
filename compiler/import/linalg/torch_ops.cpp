// The ops of `tm_tensor` become tg's scan, sort and scatter, and attention becomes loop nests.
#include "compiler/import/linalg/rewriter.h"
#include "compiler/import/op_model.h"
#include "compiler/ir/ops.h"

#include <mlir/Dialect/Arith/Utils/Utils.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::linalg_input {
namespace {

Type elementType(Value tensor) {
  return tensorType(tensor).getElementType();
}

ValueRange inputsOf(Operation *op) {
  return op->getOperands().drop_back(op->getNumResults());
}

/// The op's one block, if it takes two elements of each of `tensors` and yields a `yielded`.
FailureOr<Block *> requireBody(Rewriter &rewriter, Operation *op, ValueRange tensors,
                               Type yielded) {
  SmallVector<Type> types;
  for (Value tensor : tensors)
    types.append(2, elementType(tensor));
  Block *body = op->getNumRegions() == 1 && op->getRegion(0).hasOneBlock()
                    ? &op->getRegion(0).front()
                    : nullptr;
  if (!body || body->empty() || body->getArgumentTypes() != TypeRange(types) ||
      body->back().getOperandTypes() != TypeRange(yielded))
    return rewriter.refuse() << "expected a region from (" << types << ") to " << yielded;
  return body;
}

FailureOr<int64_t> requireDimension(Rewriter &rewriter, Operation *op, Value tensor) {
  auto dimension = op->getAttrOfType<IntegerAttr>("dimension");
  if (!dimension || dimension.getValue().uge(tensorType(tensor).getRank()))
    return rewriter.refuse() << "expected a dimension below " << tensorType(tensor).getRank();
  return dimension.getValue().getSExtValue();
}

LogicalResult requireSameShape(Rewriter &rewriter, Value first, Value second) {
  if (failed(verifyCompatibleShape(first.getType(), second.getType())))
    return rewriter.refuse() << first.getType() << " and " << second.getType()
                             << " differ in shape";
  for (auto [expected, size] : llvm::zip(rewriter.sizes(first), rewriter.sizes(second)))
    rewriter.checkEqual(expected, size, "an operand's size");
  return success();
}

void fillRegion(Rewriter &rewriter, Region &region, TypeRange types,
                function_ref<SmallVector<Value>(ValueRange)> body) {
  OpBuilder::InsertionGuard guard(rewriter);
  Block *block = rewriter.createBlock(&region, {}, types,
                                      SmallVector<Location>(types.size(), rewriter.getLoc()));
  tg::YieldOp::create(rewriter, body(block->getArguments()));
}

/// `count` elements from `first` on along a dimension, under the type and sizes of `like`.
Value takeAlong(Rewriter &rewriter, Value tensor, int64_t dimension, Term first, Term count,
                Value like) {
  Terms sizes = rewriter.sizes(tensor);
  rewriter.check((first >= 0) & (count <= sizes[dimension]), "expected {0} elements, got {1}",
                 {count, sizes[dimension]});
  sizes[dimension] = count;
  rewriter.checkEqual(rewriter.product(sizes), rewriter.product(rewriter.sizes(like)),
                      "the number of elements of a result");

  SmallVector<OpFoldResult> offsets(sizes.size(), rewriter.getIndexAttr(0));
  SmallVector<OpFoldResult> strides(sizes.size(), rewriter.getIndexAttr(1));
  offsets[dimension] = first.value();
  Value slice = tensor::ExtractSliceOp::create(rewriter, tensor, offsets,
                                               getAsOpFoldResult(valuesOf(sizes)), strides);
  return rewriter.reshape(slice, like.getType(), rewriter.sizes(like));
}

/// The second result is the last running value.
LogicalResult rewriteScan(Rewriter &rewriter, Operation *op) {
  Value input = op->getOperand(0);
  if (op->getNumOperands() != 3 || op->getNumResults() != 2 ||
      op->getAttr("inclusive") != rewriter.getBoolAttr(true) ||
      op->getResult(0).getType() != input.getType() ||
      elementType(op->getResult(1)) != elementType(input))
    return rewriter.refuse() << "expected an inclusive scan of one tensor, with its two results";
  FailureOr<int64_t> dimension = requireDimension(rewriter, op, input);
  FailureOr<Block *> body = requireBody(rewriter, op, input, elementType(input));
  if (failed(dimension) || failed(body))
    return failure();

  auto scan = tg::ScanOp::create(rewriter, input.getType(), input, *dimension, /*reverse=*/false);
  fillRegion(rewriter, scan.getCombiner(), (*body)->getArgumentTypes(),
             [&](ValueRange elements) { return rewriter.evaluate(**body, elements); });

  Value last = op->getOperand(2);
  if (!op->getResult(1).use_empty())
    last = takeAlong(rewriter, scan.getResult(0), *dimension, rewriter.sizes(input)[*dimension] - 1,
                     rewriter.index(1), last);
  return rewriter.replace({scan.getResult(0), last});
}

/// torch-mlir's comparators hold for equal elements too, and a stable sort needs a strict one.
ValueRange sortBy(Rewriter &rewriter, ValueRange tensors, int64_t dimension, Block &comparator) {
  SmallVector<Type> types;
  for (Value tensor : tensors)
    types.append(2, elementType(tensor));

  auto sort = tg::SortOp::create(rewriter, tensors.getTypes(), tensors, dimension);
  fillRegion(rewriter, sort.getComparator(), types, [&](ValueRange elements) {
    SmallVector<Value> swapped;
    for (size_t index = 0; index < elements.size(); ++index)
      swapped.push_back(elements[index ^ 1]);
    Term isInOrder = rewriter.term(rewriter.evaluate(comparator, elements).front());
    Term isAlsoReversed = rewriter.term(rewriter.evaluate(comparator, swapped).front());
    return SmallVector<Value>{(isInOrder & !isAlsoReversed).value()};
  });
  return sort.getResults();
}

LogicalResult rewriteSort(Rewriter &rewriter, Operation *op) {
  ValueRange tensors = op->getOperands().take_back(op->getNumResults());
  FailureOr<int64_t> dimension = requireDimension(rewriter, op, tensors[0]);
  FailureOr<Block *> body = requireBody(rewriter, op, tensors, rewriter.getI1Type());
  if (failed(dimension) || failed(body))
    return failure();
  for (Value tensor : tensors)
    if (failed(requireSameShape(rewriter, tensors[0], tensor)))
      return failure();
  return rewriter.replace(sortBy(rewriter, tensors, *dimension, **body));
}

LogicalResult rewriteTopK(Rewriter &rewriter, Operation *op) {
  ValueRange inputs = inputsOf(op);
  ValueRange outputs = op->getOperands().take_back(op->getNumResults());
  if (inputs.empty() || outputs.size() != 2 || elementType(outputs[0]) != elementType(inputs[0]) ||
      !elementType(outputs[1]).isSignlessInteger() ||
      (inputs.size() > 1 && elementType(inputs[1]) != elementType(outputs[1])) ||
      tensorType(outputs[0]).getRank() != tensorType(inputs[0]).getRank())
    return rewriter.refuse() << "expected values and indices as results, like the operands";
  FailureOr<int64_t> dimension = requireDimension(rewriter, op, inputs[0]);
  FailureOr<Block *> body = requireBody(rewriter, op, inputs[0], rewriter.getI1Type());
  if (failed(dimension) || failed(body) ||
      failed(requireSameShape(rewriter, inputs[0], inputs.back())))
    return failure();

  Type indexType = elementType(outputs[1]);
  Value indices = inputs.size() > 1
                      ? inputs[1]
                      : rewriter.generate(tensorType(inputs[0]).clone(indexType),
                                          rewriter.sizes(inputs[0]), [&](ValueRange position) {
                                            return arith::IndexCastOp::create(rewriter, indexType,
                                                                              position[*dimension]);
                                          });
  Term count = rewriter.sizes(outputs[0])[*dimension];
  SmallVector<Value> results;
  for (auto [sorted, output] :
       llvm::zip(sortBy(rewriter, {inputs[0], indices}, *dimension, **body), outputs))
    results.push_back(takeAlong(rewriter, sorted, *dimension, rewriter.index(0), count, output));
  return rewriter.replace(results);
}

/// Row n of the indices says where update n goes. An update's other dimensions are the target's
/// last.
SmallVector<Value> scatterPosition(Rewriter &rewriter, ValueRange update, Value indices,
                                   ArrayRef<int64_t> indexedDimensions, ArrayRef<Term> limits) {
  Terms position(limits.size() + 1 - update.size(), rewriter.index(0));
  for (Value offset : update.drop_front())
    position.push_back(rewriter.term(offset));
  for (auto [column, dimension] : llvm::enumerate(indexedDimensions)) {
    Value start = tensor::ExtractOp::create(
        rewriter, indices,
        ValueRange{update[0], rewriter.index(static_cast<int64_t>(column)).value()});
    position[dimension] = position[dimension] + rewriter.index(start);
  }

  Term isInside = rewriter.truth(true);
  for (auto [index, limit] : llvm::zip(position, limits))
    isInside = isInside & rewriter.isWithin(index, limit);
  position.insert(position.begin(), isInside);
  return valuesOf(position);
}

LogicalResult rewriteScatter(Rewriter &rewriter, Operation *op) {
  auto dimensions = op->getAttrOfType<DenseI64ArrayAttr>("dimension_map");
  if (op->getNumOperands() != 3 || op->getNumResults() != 1 || !dimensions)
    return rewriter.refuse() << "expected updates, indices, a target and a dimension_map";
  Value updates = op->getOperand(0);
  Value indices = op->getOperand(1);
  Value target = op->getOperand(2);
  int64_t rank = tensorType(target).getRank();
  int64_t updateRank = tensorType(updates).getRank();
  auto isDimension = [&](int64_t dimension) { return dimension >= 0 && dimension < rank; };
  if (updateRank == 0 || updateRank > rank + 1 || elementType(updates) != elementType(target) ||
      tensorType(indices).getRank() != 2 || !elementType(indices).isSignlessIntOrIndex() ||
      tensorType(indices).getDimSize(1) != dimensions.size() ||
      !llvm::all_of(dimensions.asArrayRef(), isDimension))
    return rewriter.refuse() << "the updates, the indices and the dimension_map do not fit the "
                                "target, a "
                             << target.getType();
  FailureOr<Block *> body = requireBody(rewriter, op, target, elementType(target));
  if (failed(body))
    return failure();

  rewriter.checkEqual(rewriter.sizes(updates)[0], rewriter.sizes(indices)[0],
                      "the number of indices");
  Terms limits = rewriter.sizes(target);
  SmallVector<int64_t> parallel;
  for (int64_t dimension = 1; dimension < updateRank; ++dimension)
    if (!llvm::is_contained(dimensions.asArrayRef(), rank - updateRank + dimension))
      parallel.push_back(dimension);

  auto scatter = tg::ScatterOp::create(rewriter, target.getType(), target, updates, parallel);
  fillRegion(rewriter, scatter.getPosition(),
             SmallVector<Type>(updateRank, rewriter.getIndexType()), [&](ValueRange update) {
               return scatterPosition(rewriter, update, indices, dimensions, limits);
             });
  fillRegion(rewriter, scatter.getCombiner(), (*body)->getArgumentTypes(),
             [&](ValueRange pair) { return rewriter.evaluate(**body, {pair[1], pair[0]}); });
  return rewriter.replace(scatter.getResults());
}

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

LogicalResult rewriteAttention(Rewriter &rewriter, Operation *op) {
  ValueRange inputs = inputsOf(op);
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

} // namespace

void addTorchRewrites(Rewrites &rewrites) {
  using Rewrite = LogicalResult (*)(Rewriter &, Operation *);
  static constexpr std::pair<StringRef, Rewrite> kRewrites[] = {
      {"tm_tensor.attention", rewriteAttention}, {"tm_tensor.scan", rewriteScan},
      {"tm_tensor.scatter", rewriteScatter},     {"tm_tensor.sort", rewriteSort},
      {"tm_tensor.topk", rewriteTopK},
  };
  for (auto [name, rewrite] : kRewrites)
    rewrites.add(name, [rewrite = rewrite](Rewriter &rewriter, Operation *op) {
      mergeProperties(op);
      return rewrite(rewriter, op);
    });
}

} // namespace tegula::linalg_input
