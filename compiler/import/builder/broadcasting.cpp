#include "compiler/import/builder/broadcasting.h"

using namespace mlir;

namespace tegula::building {

Size broadcastSize(GraphBuilder &builder, Size left, Size right) {
  left = builder.resolve(left);
  right = builder.resolve(right);
  if (left.is(1) || (right.isConstant() && !right.is(1)))
    return right;
  if (left.isConstant() || right.is(1) || left.isSameAs(right))
    return left;
  return select(builder.equal(left, 1), right, left);
}

Tensor broadcastChecked(GraphBuilder &builder, const Tensor &tensor, ArrayRef<Size> shape,
                        ArrayRef<int64_t> dimensions) {
  Shape sizes;
  Sizes steps;
  for (auto [declared, dimension] : llvm::zip(tensor.shape, dimensions)) {
    Size size = builder.resolve(declared);
    Size target = builder.resolve(shape[dimension]);
    if (size.is(1)) {
      steps.emplace_back(0);
    } else if (size.isConstant() || size.isSameAs(target) || target.is(1)) {
      size = builder.unify(size, target, "a dimension and its broadcast");
      steps.emplace_back(1);
    } else {
      Scalar isKept = builder.equal(size, target);
      builder.check(isKept | builder.equal(size, 1), "cannot broadcast a size of {0} to {1}",
                    {size, target});
      steps.push_back(select(isKept, 1, 0));
    }
    sizes.push_back(size.isConstant() ? size : declared);
  }

  Tensor refined = reshape(builder, tensor, sizes);
  if (llvm::all_of(steps, [](Size step) { return step.isConstant(); }))
    return broadcast(builder, refined, shape, dimensions);
  return generate(builder, shape, [&](const Sizes &position) {
    Sizes from = pick(position, dimensions);
    for (auto [index, step] : llvm::zip(from, steps))
      index = index * step;
    return extract(builder, refined, from);
  });
}

} // namespace tegula::building
