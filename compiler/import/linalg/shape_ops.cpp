// The shape dialect, in which TensorFlow spells broadcasting between dynamic shapes.
//
// A shape becomes a `tensor.from_elements` of its sizes, and a constraint becomes a check. A
// witness then has nothing left to say.
#include "compiler/import/inlining.h"
#include "compiler/import/linalg/rewriter.h"

using namespace mlir;

namespace tegula::linalg_input {
namespace {

using Shapes = SmallVector<Terms>;

LogicalResult replaceByShape(Rewriter &rewriter, ArrayRef<Term> sizes) {
  auto type = RankedTensorType::get(static_cast<int64_t>(sizes.size()), rewriter.getIndexType());
  return rewriter.replace(
      tensor::FromElementsOp::create(rewriter, type, valuesOf(sizes)).getResult());
}

LogicalResult replaceByWitness(Rewriter &rewriter) {
  return rewriter.replace(rewriter.truth(true).value());
}

/// The shape that all of `shapes` broadcast to. They are checked to be compatible.
Terms broadcast(Rewriter &rewriter, const Shapes &shapes) {
  Terms result;
  for (ArrayRef<Term> shape : shapes) {
    size_t common = std::min(shape.size(), result.size());
    for (auto [size, other] :
         llvm::zip(MutableArrayRef(result).take_back(common), shape.take_back(common))) {
      if (isEqualConstantIntOrValue(size.value(), other.value()) || isOneInteger(other.value()))
        continue;
      rewriter.check((size == other) | (size == 1) | (other == 1),
                     "sizes {0} and {1} do not broadcast", {size, other});
      size = isOneInteger(size.value()) ? other : select(size == 1, other, size);
    }
    result.insert(result.begin(), shape.begin(), shape.end() - common);
  }
  return result;
}

LogicalResult rewriteEqualityConstraint(Rewriter &rewriter, const Shapes &shapes) {
  for (const Terms &shape : shapes) {
    if (shape.size() != shapes.front().size())
      return rewriter.refuse() << "expected shapes of one rank";
    for (auto [expected, size] : llvm::zip(shapes.front(), shape))
      rewriter.checkEqual(expected, size, "a size");
  }
  return replaceByWitness(rewriter);
}

/// Adds a rewrite for an op whose operands are all shapes.
void addForShapes(Rewrites &rewrites, StringRef name,
                  LogicalResult (*rewrite)(Rewriter &, const Shapes &)) {
  rewrites.add(name, [rewrite](Rewriter &rewriter, Operation *op) -> LogicalResult {
    Shapes shapes;
    for (Value operand : op->getOperands()) {
      auto type = dyn_cast<RankedTensorType>(operand.getType());
      if (!type || type.getRank() != 1 || !type.hasStaticShape())
        return rewriter.refuse() << "expected a shape of known rank, got " << operand.getType();
      shapes.push_back(rewriter.elements(operand));
    }
    return shapes.empty() ? rewriter.refuse() << "expected a shape" : rewrite(rewriter, shapes);
  });
}

LogicalResult rewriteShapeOf(Rewriter &rewriter, Operation *op) {
  if (!isa<RankedTensorType>(op->getOperand(0).getType()))
    return rewriter.refuse() << "expected a tensor of known rank";
  return replaceByShape(rewriter, rewriter.sizes(op->getOperand(0)));
}

LogicalResult rewriteConstantShape(Rewriter &rewriter, Operation *op) {
  Terms sizes;
  for (const APInt &size : op->getAttrOfType<DenseIntElementsAttr>("shape"))
    sizes.push_back(rewriter.index(size.getSExtValue()));
  return replaceByShape(rewriter, sizes);
}

LogicalResult rewriteExtent(Rewriter &rewriter, Operation *op) {
  if (!isa<RankedTensorType>(op->getOperand(0).getType()))
    return rewriter.refuse() << "expected a shape of known rank";
  return rewriter.replace(
      rewriter.createOrFold<tensor::ExtractOp>(op->getOperand(0), op->getOperand(1)));
}

} // namespace

void addShapeRewrites(Rewrites &rewrites) {
  rewrites.add("shape.shape_of", rewriteShapeOf);
  rewrites.add("shape.const_shape", rewriteConstantShape);
  rewrites.add("shape.get_extent", rewriteExtent);

  addForShapes(rewrites, "shape.broadcast", [](Rewriter &rewriter, const Shapes &shapes) {
    return replaceByShape(rewriter, broadcast(rewriter, shapes));
  });
  addForShapes(rewrites, "shape.concat", [](Rewriter &rewriter, const Shapes &shapes) {
    return replaceByShape(rewriter,
                          llvm::to_vector_of<Term>(llvm::concat<const Term>(shapes[0], shapes[1])));
  });
  for (StringRef name : {"shape.any", "shape.to_extent_tensor", "shape.from_extent_tensor"})
    addForShapes(rewrites, name, [](Rewriter &rewriter, const Shapes &shapes) {
      return replaceByShape(rewriter, shapes.front());
    });
  addForShapes(rewrites, "shape.num_elements", [](Rewriter &rewriter, const Shapes &shapes) {
    return rewriter.replace(rewriter.product(shapes.front()).value());
  });

  addForShapes(rewrites, "shape.cstr_eq", rewriteEqualityConstraint);
  addForShapes(rewrites, "shape.cstr_broadcastable", [](Rewriter &rewriter, const Shapes &shapes) {
    broadcast(rewriter, shapes);
    return replaceByWitness(rewriter);
  });
  rewrites.add("shape.cstr_require", [](Rewriter &rewriter, Operation *op) {
    rewriter.check(rewriter.term(op->getOperand(0)),
                   op->getAttrOfType<StringAttr>("msg").getValue());
    return replaceByWitness(rewriter);
  });
  rewrites.add("shape.const_witness", [](Rewriter &rewriter, Operation *op) {
    rewriter.check(rewriter.truth(op->getAttrOfType<BoolAttr>("passing").getValue()),
                   "a constraint on shapes does not hold");
    return replaceByWitness(rewriter);
  });
  rewrites.add("shape.assuming_all",
               [](Rewriter &rewriter, Operation *) { return replaceByWitness(rewriter); });
  rewrites.add("shape.assuming", [](Rewriter &, Operation *op) {
    return replaceByBody(op, op->getRegion(0).front(), {});
  });
}

} // namespace tegula::linalg_input
