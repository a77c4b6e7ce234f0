// Making tensors, asking for their shapes, and giving their elements another shape.
#include "compiler/import/onnx/lowering/operations.h"
#include "compiler/ir/dialect/constants.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::onnx {
namespace {

/// Whichever of its attributes a Constant has, as a tensor. Null for strings.
ElementsAttr constantValue(Node &node) {
  GraphBuilder &builder = node.builder;
  auto scalar = [](Attribute number) {
    return DenseElementsAttr::get(RankedTensorType::get({}, cast<TypedAttr>(number).getType()),
                                  number);
  };
  for (StringRef name : {"value", "sparse_value"})
    if (auto elements = dyn_cast_if_present<ElementsAttr>(node.get(name)))
      return elements;
  for (StringRef name : {"value_int", "value_float"})
    if (isa_and_present<IntegerAttr, FloatAttr>(node.get(name)))
      return scalar(node.get(name));
  if (node.get("value_ints"))
    return builder.getI64TensorAttr(node.integers("value_ints"));
  if (!node.get("value_floats"))
    return nullptr;
  ArrayRef<float> numbers = node.numbers("value_floats");
  return DenseElementsAttr::get(RankedTensorType::get({std::ssize(numbers)}, builder.getF32Type()),
                                numbers);
}

Tensors lowerConstant(Node &node) {
  ElementsAttr value = constantValue(node);
  auto type = value ? dyn_cast<RankedTensorType>(value.getType()) : nullptr;
  if (!node.require(type && type.getElementType().isIntOrFloat(), "expected numbers as its value"))
    return {};
  value = retypeConstant(value, type.clone(storageType(type.getElementType())));
  return {tensorOf(node.builder, arith::ConstantOp::create(node.builder, cast<TypedAttr>(value)),
                   type.getElementType())};
}

Tensors lowerConstantOfShape(Node &node) {
  GraphBuilder &builder = node.builder;
  Shape shape = node.sizesIn(0);
  if (!node.get("value"))
    return {filled(builder, shape, builder.getF32Type(), 0)};
  auto value = dyn_cast<DenseElementsAttr>(node.get("value"));
  if (!node.require(value && value.size() == 1, "expected one number as 'value'"))
    return {};
  return {map(builder, shape, {},
              [&](Elements) { return scalarConstant(builder, value, value.getElementType()); })};
}

Tensors lowerEyeLike(Node &node) {
  GraphBuilder &builder = node.builder;
  Type element = node.elementType("dtype", node[0].element);
  int64_t diagonal = node.integer("k", 0);
  return {generate(builder, node[0].shape, [&](const Sizes &at) {
    return convert(builder.equal(at[1] - at[0], diagonal), element);
  })};
}

Tensor integerRange(Node &node) {
  GraphBuilder &builder = node.builder;
  Size start = node.integerIn(0);
  Size limit = node.integerIn(1);
  Size step = node.integerIn(2);
  builder.check(isNot(builder.equal(step, 0)), "the step must not be 0");

  Scalar descends = isNegative(builder, step);
  Size distance = select(descends, start - limit, limit - start);
  distance = isNonNegative(distance) ? distance : maximum(distance, 0);
  Size count = divideRoundingUp(distance, maximum(select(descends, 0 - step, step), 1));
  return generate(builder, count, [&](const Sizes &at) {
    return numberOf(builder, at[0] * step + start, node[0].element);
  });
}

Tensors lowerRange(Node &node) {
  GraphBuilder &builder = node.builder;
  node.get("stash_type");
  if (hasKind(node[0].element, kInteger))
    return {integerRange(node)};

  Tensors given = {node.scalar(0), node.scalar(1), node.scalar(2)};
  auto read = [&](size_t input) { return widen(extract(builder, given[input])); };
  builder.check(
      truthOf(builder, map(builder, given[2], [](Scalar step) { return ~equal(step, 0); })),
      "the step must not be 0");

  // ONNX Runtime counts in f64, and in f32 a quotient just above a whole number would round to it.
  Size count = computeInteger(builder, [&] {
    auto exact = [&](size_t input) { return convert(read(input), builder.getF64Type()); };
    Scalar limit = exact(1);
    Scalar distance = limit - exact(0);
    return roundUp(distance / exact(2));
  });
  return {generate(builder, maximum(count, 0), [&](const Sizes &at) {
    Scalar start = read(0);
    return convert(start + numberOf(builder, at[0], start.type) * read(2), node[0].element);
  })};
}

Tensors lowerShape(Node &node) {
  int64_t rank = node[0].rank();
  auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  int64_t start = bound(node.integer("start", 0));
  int64_t end = std::max(bound(node.integer("end", rank)), start);
  return {vectorOf(node.builder, ArrayRef(node[0].shape).slice(start, end - start))};
}

Tensors lowerSize(Node &node) {
  return {reshape(node.builder, vectorOf(node.builder, product(node[0].shape)), {})};
}

/// A size of 0 copies the input's. One that was computed from other sizes is taken literally, so
/// that equal sizes stay known to be equal. The call fails where that changes a valid result.
Shape copySizesForZeros(GraphBuilder &builder, Shape shape, const Shape &input) {
  Shape literal = shape;
  Scalar differs = builder.boolean(false);
  for (auto [size, meant, own] : llvm::zip(shape, literal, input)) {
    if (builder.resolve(size).isSameAs(builder.resolve(own)))
      continue;
    meant = select(builder.equal(size, 0), own, size);
    if (size.isConstant() || !isNonNegative(size))
      size = meant;
    else
      differs = differs | isNot(builder.equal(size, meant));
  }
  if (differs.truth() == false)
    return shape;

  // Only an empty input fits a size of 0. ONNX rejects a shape for it that has no 0 and no -1.
  builder.check(isNot(differs) | builder.less(0, product(literal)),
                "a computed size of 0 would copy a size of the input; set allowzero, or give "
                "--input-shape");
  return shape;
}

/// -1 takes what is left.
Tensors lowerReshape(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  Shape shape = node.integersIn(1);
  if (!node.flag("allowzero"))
    shape = copySizesForZeros(builder, shape, input.shape);

  Scalars areLeft;
  Shape given;
  Scalar hasRest = builder.boolean(false);
  for (Size size : shape) {
    areLeft.push_back(isNegative(builder, size));
    builder.check(isNot(areLeft.back()) | (builder.equal(size, -1) & isNot(hasRest)),
                  "expected at most one size of -1 and none below, got {0}", size);
    hasRest = hasRest | areLeft.back();
    given.push_back(select(areLeft.back(), 1, size));
  }
  if (node.hasFailed())
    return {};

  if (hasRest.truth() != false) {
    Size rest = hasRest.truth() ? divideEvenly(builder, product(input.shape), product(given))
                                : product(input.shape) / maximum(product(given), 1);
    for (auto [size, isLeft] : llvm::zip(given, areLeft))
      size = select(isLeft, rest, size);
  }
  return {reshapeChecked(builder, input, given)};
}

Tensors lowerFlatten(Node &node) {
  ArrayRef<Size> shape = node[0].shape;
  int64_t rank = node[0].rank();
  int64_t axis = node.integer("axis", 1) == rank ? rank : node.axis("axis", rank, 1);
  return {reshape(node.builder, node[0],
                  {product(shape.take_front(axis)), product(shape.drop_front(axis))})};
}

/// How many of the axes lie below a dimension, and whether it is one of them.
std::pair<Size, Scalar> placeAmong(GraphBuilder &builder, ArrayRef<Size> axes, int64_t dimension) {
  Size below = 0;
  Scalar isAmong = builder.boolean(false);
  for (Size axis : axes) {
    below = below + select(builder.less(axis, dimension), 1, 0);
    isAmong = isAmong | builder.equal(axis, dimension);
  }
  return {below, isAmong};
}

/// Without axes every size of 1 goes, so a dynamic one must not be 1.
Tensors lowerSqueeze(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  Sizes axes = node.axes(node.integersIn(1, "axes"), input.rank());
  if (axes.empty()) {
    for (auto [dimension, size] : llvm::enumerate(input.shape)) {
      if (size.is(1))
        axes.push_back(static_cast<int64_t>(dimension));
      else
        builder.check(isNot(builder.equal(size, 1)),
                      "a dynamic size of 1 would change the rank; give axes, or --input-shape");
    }
  }
  if (!node.require(std::ssize(axes) <= input.rank(), "there are more axes than dimensions"))
    return {};

  Sizes targets;
  for (int64_t dimension = 0; dimension < input.rank(); ++dimension) {
    auto [below, isDropped] = placeAmong(builder, axes, dimension);
    builder.check(isNot(isDropped) | builder.equal(input.shape[dimension], 1),
                  "cannot drop a size of {0}", input.shape[dimension]);
    targets.push_back(select(isDropped, -1, dimension - below));
  }
  Shape shape;
  for (int64_t dimension = 0; dimension < input.rank() - std::ssize(axes); ++dimension)
    shape.push_back(lookUp(builder, targets, input.shape, dimension, input.shape[dimension]));
  return {reshape(builder, input, shape)};
}

Tensors lowerUnsqueeze(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &input = node[0];
  Sizes given = node.integersIn(1, "axes");
  int64_t rank = input.rank() + std::ssize(given);
  if (!node.require(rank <= kHighestRank, "the rank would be above " + Twine(kHighestRank)))
    return {};
  Sizes axes = node.axes(given, rank);

  Dimensions own = dimensionsBelow(input.rank());
  Shape shape;
  for (int64_t dimension = 0; dimension < rank; ++dimension) {
    auto [below, isNew] = placeAmong(builder, axes, dimension);
    shape.push_back(lookUp(builder, Sizes(own.begin(), own.end()), input.shape,
                           select(isNew, -1, dimension - below), 1));
  }
  return {reshape(builder, input, shape)};
}

Tensors lowerTranspose(Node &node) {
  int64_t rank = node[0].rank();
  Dimensions order = node.axes(node.integers("perm"), rank);
  if (order.empty())
    order = llvm::to_vector(llvm::reverse(dimensionsBelow(rank)));
  if (!node.require(std::ssize(order) == rank, "expected " + Twine(rank) + " axes in 'perm'"))
    return {};
  return {transpose(node.builder, node[0], order)};
}

Tensors lowerExpand(Node &node) {
  GraphBuilder &builder = node.builder;
  Shape wanted = node.sizesIn(1);
  Shape shape = broadcastShapes(builder, node[0].shape, wanted);
  for (auto [size, given] : llvm::zip(llvm::reverse(shape), llvm::reverse(wanted)))
    builder.check(builder.equal(size, builder.resolve(given)) | builder.equal(given, 1),
                  "cannot expand a size of {0} to {1}", {size, given});
  return {broadcastTo(builder, node[0], shape)};
}

Tensors lowerTile(Node &node) {
  const Tensor &input = node[0];
  Shape spread;
  Shape shape;
  Dimensions own;
  for (auto [size, repeats] : llvm::zip(input.shape, node.sizesIn(1, input.rank()))) {
    if (!repeats.is(1))
      spread.push_back(repeats);
    own.push_back(std::ssize(spread));
    spread.push_back(size);
    shape.push_back(repeats * size);
  }
  return {reshape(node.builder, broadcast(node.builder, input, spread, own), shape)};
}

Tensors lowerDepthToSpace(Node &node) {
  GraphBuilder &builder = node.builder;
  const Shape &shape = node[0].shape;
  int64_t block = node.positive("blocksize");
  bool isDepthFirst = node.choice("mode", {"DCR", "CRD"}) == "CRD";
  Size depth = divideEvenly(builder, shape[1], block * block);
  Tensor blocks = reshape(builder, node[0],
                          isDepthFirst ? Shape{shape[0], depth, block, block, shape[2], shape[3]}
                                       : Shape{shape[0], block, block, depth, shape[2], shape[3]});
  blocks = transpose(builder, blocks,
                     isDepthFirst ? Dimensions{0, 1, 4, 2, 5, 3} : Dimensions{0, 3, 4, 1, 5, 2});
  return {reshape(builder, blocks, {shape[0], depth, shape[2] * block, shape[3] * block})};
}

Tensors lowerSpaceToDepth(Node &node) {
  GraphBuilder &builder = node.builder;
  const Shape &shape = node[0].shape;
  int64_t block = node.positive("blocksize");
  bool isDepthFirst = node.choice("mode", {"DCR", "CRD"}) == "CRD";
  Size height = divideEvenly(builder, shape[2], block);
  Size width = divideEvenly(builder, shape[3], block);
  Tensor blocks = reshape(builder, node[0], {shape[0], shape[1], height, block, width, block});
  blocks = transpose(builder, blocks,
                     isDepthFirst ? Dimensions{0, 1, 3, 5, 2, 4} : Dimensions{0, 3, 5, 1, 2, 4});
  return {reshape(builder, blocks, {shape[0], shape[1] * (block * block), height, width})};
}

} // namespace

constexpr Rules kShapeRules = {
    {"Constant", "", lowerConstant},
    {"ConstantOfShape", "i1", lowerConstantOfShape},
    {"DepthToSpace", "a4", lowerDepthToSpace},
    {"Expand", "a i1", lowerExpand},
    {"EyeLike", "a2", lowerEyeLike},
    {"Flatten", "a", lowerFlatten},
    {"Range", "N N N", lowerRange},
    {"Reshape", "a i1", lowerReshape},
    {"Shape", "a", lowerShape},
    {"Size", "a", lowerSize},
    {"SpaceToDepth", "a4", lowerSpaceToDepth},
    {"Squeeze", "a i?", lowerSqueeze},
    {"Tile", "a i1", lowerTile},
    {"Transpose", "a", lowerTranspose},
    {"Unsqueeze", "a i?", lowerUnsqueeze},
};

} // namespace tegula::onnx
