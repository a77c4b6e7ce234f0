// The ops of `tm_tensor` become tg's scan, sort and scatter, and the attention layer.
#include "compiler/import/linalg/rewriter.h"
#include "compiler/import/reader/op_model.h"
#include "compiler/ir/dialect/ops.h"

#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::linalg_input {
namespace {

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
  ValueRange inputs = op->getOperands().drop_back(op->getNumResults());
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

LogicalResult rewriteAttention(Rewriter &rewriter, Operation *op) {
  ValueRange inputs = op->getOperands().drop_back();
  if (op->getNumResults() != 1 || inputs.size() < 3 || inputs.size() > 4)
    return rewriter.refuse() << "expected queries, keys, values and at most a mask";
  for (NamedAttribute attribute : op->getAttrs())
    if (attribute.getName() != "operandSegmentSizes" && !attribute.getName().strref().contains('.'))
      return rewriter.refuse() << "the attribute " << attribute.getName() << " is not supported";
  return rewriter.becomeLayer("tegula.attention", inputs,
                              {"mask", rewriter.getI64IntegerAttr(inputs.size() == 4 ? 3 : -1)});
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
