#include "compiler/import/builder/padding.h"

using namespace mlir;

namespace tegula::building {
namespace {

/// A vector of elements may try every part, so many parts are copied into place one by one instead.
constexpr size_t kMostPartsInOneNest = 16;

Size spreadSize(Size size, Size step) {
  return step.is(1) ? size : maximum((size - 1) * step + 1, 0);
}

bool addsElements(Size amount) {
  return !amount.isConstant() || amount.constant() > 0;
}

bool cutsElements(Size amount) {
  return !amount.isConstant() || amount.constant() < 0;
}

struct Part {
  Tensor tensor;
  Size start;
};

/// Finds the part that holds a position by bisection.
Scalar extractFromParts(GraphBuilder &builder, ArrayRef<Part> parts, int64_t dimension,
                        Sizes position) {
  if (parts.size() == 1) {
    const Part &part = parts.front();
    position[dimension] = part.tensor.shape[dimension].is(1) ? 0 : position[dimension] - part.start;
    return extract(builder, part.tensor, position);
  }
  size_t half = parts.size() / 2;
  auto from = [&](ArrayRef<Part> some) {
    return Scalars{extractFromParts(builder, some, dimension, position)};
  };
  return builder.branch(
      builder.less(position[dimension], parts[half].start),
      [&] { return from(parts.take_front(half)); },
      [&] { return from(parts.drop_front(half)); })[0];
}

} // namespace

Size Padding::paddedSize(Size size) const {
  return spreadSize(size, step) + (low + high);
}

Tensor pad(GraphBuilder &builder, const Tensor &tensor, ArrayRef<Padding> paddings,
           function_ref<Scalar()> filler) {
  if (llvm::all_of(paddings, [](const Padding &padding) { return padding.isNone(); }))
    return tensor;

  Shape shape;
  Shape spread;
  for (auto [padding, size] : llvm::zip(paddings, tensor.shape)) {
    Size padded = padding.paddedSize(size);
    shape.push_back(cutsElements(padding.low) || cutsElements(padding.high) ? maximum(padded, 0)
                                                                            : padded);
    spread.push_back(spreadSize(size, padding.step));
  }

  return generate(builder, shape, [&](Sizes position) {
    Scalar isInside = builder.boolean(!isEmpty(tensor.shape));
    for (auto [index, padding, size] : llvm::zip(position, paddings, spread)) {
      index = index - padding.low;
      if (addsElements(padding.low) || addsElements(padding.high))
        isInside = isInside & builder.isWithin(index, size);
      isInside = isInside & builder.equal(index % padding.step, 0);
      index = index / padding.step;
    }
    return builder.branch(
        isInside, [&] { return Scalars{extract(builder, tensor, position)}; },
        [&] { return Scalars{filler()}; })[0];
  });
}

Tensor concatenate(GraphBuilder &builder, ArrayRef<Tensor> tensors, int64_t dimension) {
  SmallVector<Part> parts;
  Size end = 0;
  for (const Tensor &tensor : tensors) {
    if (!tensor.shape[dimension].is(0))
      parts.push_back({tensor, end});
    end = end + tensor.shape[dimension];
  }
  if (parts.size() <= 1)
    return parts.empty() ? tensors.front() : parts.front().tensor;

  Shape shape = llvm::map_to_vector<4>(tensors.front().shape,
                                       [&](Size size) { return builder.resolve(size); });
  shape[dimension] = end;
  if (parts.size() <= kMostPartsInOneNest)
    return generate(builder, shape, [&](const Sizes &position) {
      return extractFromParts(builder, parts, dimension, position);
    });

  Tensor result = undefined(builder, shape, tensors.front().element);
  for (const Part &part : parts) {
    Sizes offsets(shape.size(), 0);
    offsets[dimension] = part.start;
    result = updateSlice(builder, result, part.tensor, offsets);
  }
  return result;
}

} // namespace tegula::building
