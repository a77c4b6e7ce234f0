#include "compiler/import/builder/tensor.h"

#include "compiler/import/builder/conversion.h"
#include "compiler/ir/dialect/ops.h"

#include <llvm/ADT/BitVector.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula::building {
namespace {

RankedTensorType typeOf(ArrayRef<Size> shape, Type element) {
  auto sizes = llvm::map_to_vector(
      shape, [](Size size) { return size.isConstant() ? size.constant() : ShapedType::kDynamic; });
  return RankedTensorType::get(sizes, storageType(element));
}

SmallVector<Value> dynamicSizes(GraphBuilder &builder, ArrayRef<Size> shape,
                                RankedTensorType type) {
  SmallVector<Value> sizes;
  for (auto [dimension, size] : llvm::enumerate(shape))
    if (type.isDynamicDim(dimension))
      sizes.push_back(builder.valueOf(size));
  return sizes;
}

SmallVector<OpFoldResult> mixed(GraphBuilder &builder, ArrayRef<Size> indices) {
  return llvm::map_to_vector(indices, [&](Size index) -> OpFoldResult {
    if (index.isConstant())
      return builder.getIndexAttr(index.constant());
    return index.value();
  });
}

bool areSame(ArrayRef<Size> left, ArrayRef<Size> right) {
  return llvm::equal(left, right, [](Size one, Size other) { return one.isSameAs(other); });
}

SmallVector<Type> elementsOf(ArrayRef<Read> inputs) {
  return llvm::map_to_vector(inputs, [](const Read &input) { return input.tensor.element; });
}

/// Wraps a finished body in a generic. Loops that never run leave the outputs as they are.
Tensors buildGeneric(GraphBuilder &builder, ArrayRef<Size> loops, ArrayRef<Read> inputs,
                     Tensors outputs, ArrayRef<int64_t> kept, Region &body) {
  if (isEmpty(loops) || builder.hasFailed())
    return outputs;

  SmallVector<Value> operands;
  SmallVector<AffineMap> maps;
  for (const Read &input : inputs) {
    operands.push_back(input.tensor.value);
    maps.push_back(AffineMap::get(loops.size(), 0, input.position, builder.getContext()));
  }
  for (const Tensor &output : outputs)
    maps.push_back(
        AffineMap::get(loops.size(), 0, readAlong(output, kept).position, builder.getContext()));

  SmallVector<utils::IteratorType> iterators(loops.size(), utils::IteratorType::reduction);
  for (int64_t loop : kept)
    iterators[loop] = utils::IteratorType::parallel;

  SmallVector<Value> destinations = valuesOf(outputs);
  auto generic = linalg::GenericOp::create(builder, TypeRange(ValueRange(destinations)), operands,
                                           destinations, maps, iterators);
  generic.getRegion().takeBody(body);
  for (auto [output, result] : llvm::zip(outputs, generic.getResults()))
    output.value = result;
  return outputs;
}

} // namespace

Dimensions dimensionsBelow(int64_t rank, ArrayRef<int64_t> excluded) {
  Dimensions dimensions;
  for (int64_t dimension = 0; dimension < rank; ++dimension)
    if (!llvm::is_contained(excluded, dimension))
      dimensions.push_back(dimension);
  return dimensions;
}

bool requireDimensions(GraphBuilder &builder, ArrayRef<int64_t> dimensions, int64_t rank,
                       const Twine &what) {
  llvm::BitVector seen(std::max<int64_t>(rank, 0));
  for (int64_t dimension : dimensions) {
    if (dimension < 0 || dimension >= rank)
      return builder.require(false, "dimension " + Twine(dimension) + " in " + what +
                                        " does not exist at rank " + Twine(rank));
    if (seen.test(dimension))
      return builder.require(false, "dimension " + Twine(dimension) + " is twice in " + what);
    seen.set(dimension);
  }
  return !builder.hasFailed();
}

Sizes pick(ArrayRef<Size> indices, ArrayRef<int64_t> dimensions) {
  return llvm::map_to_vector<4>(dimensions, [&](int64_t dimension) { return indices[dimension]; });
}

Read readAlong(const Tensor &tensor, ArrayRef<int64_t> loops) {
  Read read{tensor, {}};
  for (int64_t loop : loops)
    read.position.push_back(getAffineDimExpr(loop, tensor.value.getContext()));
  return read;
}

Read readInOrder(const Tensor &tensor) {
  return readAlong(tensor, dimensionsBelow(tensor.rank()));
}

Tensors mapMany(GraphBuilder &builder, ArrayRef<Size> shape, ArrayRef<Read> inputs,
                function_ref<Scalars(ArrayRef<Scalar>)> body) {
  Region region;
  Scalars results;
  buildScalarBlock(builder, region, elementsOf(inputs), [&](ArrayRef<Scalar> elements) {
    results = body(elements);
    linalg::YieldOp::create(builder, valuesOf(results));
  });

  Tensors outputs;
  for (Scalar result : results) {
    region.addArgument(result.value.getType(), builder.getLoc());
    outputs.push_back(undefined(builder, shape, result.type));
  }
  return buildGeneric(builder, shape, inputs, outputs, dimensionsBelow(std::ssize(shape)), region);
}

Tensor map(GraphBuilder &builder, ArrayRef<Size> shape, ArrayRef<Read> inputs,
           function_ref<Scalar(ArrayRef<Scalar>)> body) {
  return mapMany(builder, shape, inputs,
                 [&](ArrayRef<Scalar> elements) { return Scalars{body(elements)}; })[0];
}

Tensor map(GraphBuilder &builder, const Tensor &input, function_ref<Scalar(Scalar)> body) {
  return map(builder, input.shape, {readInOrder(input)},
             [&](ArrayRef<Scalar> elements) { return body(elements[0]); });
}

Tensor generate(GraphBuilder &builder, ArrayRef<Size> shape, function_ref<Scalar(Sizes)> body) {
  return map(builder, shape, {},
             [&](ArrayRef<Scalar>) { return body(loopIndices(builder, std::ssize(shape))); });
}

Tensors reduce(GraphBuilder &builder, ArrayRef<Size> loops, ArrayRef<Read> inputs,
               ArrayRef<Tensor> initial, ArrayRef<int64_t> kept,
               function_ref<Scalars(ArrayRef<Scalar>, ArrayRef<Scalar>)> body) {
  SmallVector<Type> types = elementsOf(inputs);
  for (const Tensor &output : initial)
    types.push_back(output.element);

  Region region;
  buildScalarBlock(builder, region, types, [&](ArrayRef<Scalar> all) {
    Scalars results = body(all.drop_front(inputs.size()), all.take_front(inputs.size()));
    linalg::YieldOp::create(builder, valuesOf(results));
  });
  return buildGeneric(builder, loops, inputs, Tensors(initial), kept, region);
}

Read extentsOf(GraphBuilder &builder, ArrayRef<Size> loops, ArrayRef<int64_t> which) {
  return readAlong(undefined(builder, pick(loops, which), builder.getI1Type()), which);
}

Size loopIndex(GraphBuilder &builder, int64_t loop) {
  return {builder, linalg::IndexOp::create(builder, loop)};
}

Sizes loopIndices(GraphBuilder &builder, int64_t count) {
  Sizes indices;
  for (int64_t loop = 0; loop < count; ++loop)
    indices.push_back(loopIndex(builder, loop));
  return indices;
}

Scalar extract(GraphBuilder &builder, const Tensor &tensor, ArrayRef<Size> position) {
  auto indices = llvm::map_to_vector(position, [&](Size index) { return builder.valueOf(index); });
  return {&builder, tensor::ExtractOp::create(builder, tensor.value, indices), tensor.element};
}

void buildScalarBlock(GraphBuilder &builder, Region &region, ArrayRef<Type> types,
                      function_ref<void(ArrayRef<Scalar>)> fill) {
  Block &block = region.emplaceBlock();
  Scalars arguments;
  for (Type type : types)
    arguments.push_back({&builder, block.addArgument(storageType(type), builder.getLoc()), type});
  builder.inBlock(block, [&] { fill(arguments); });
}

Tensor tensorOf(GraphBuilder &builder, Value value, Type element) {
  Tensor tensor{value, element, {}};
  for (int64_t size : cast<RankedTensorType>(value.getType()).getShape()) {
    if (ShapedType::isDynamic(size))
      tensor.shape.emplace_back(
          builder, tensor::DimOp::create(builder, value, builder.valueOf(tensor.rank())));
    else
      tensor.shape.emplace_back(size);
  }
  return tensor;
}

Tensor undefined(GraphBuilder &builder, ArrayRef<Size> shape, Type element) {
  RankedTensorType type = typeOf(shape, element);
  return {tensor::EmptyOp::create(builder, type, dynamicSizes(builder, shape, type)), element,
          Shape(shape)};
}

Tensor filled(GraphBuilder &builder, ArrayRef<Size> shape, Type element, double number) {
  return map(builder, shape, {},
             [&](ArrayRef<Scalar>) { return builder.constant(element, number); });
}

Tensor iota(GraphBuilder &builder, ArrayRef<Size> shape, Type element, int64_t dimension) {
  // A machine converts 32-bit integers to floats in vectors, and often not 64-bit ones.
  Size size = shape[dimension];
  bool isShort = size.isConstant() && llvm::isInt<32>(size.constant());
  return map(builder, shape, {}, [&](ArrayRef<Scalar>) {
    Scalar index = builder.scalar(loopIndex(builder, dimension));
    if (isShort && hasKind(element, kInexact))
      index = convert(index, builder.getI32Type());
    return convert(index, element);
  });
}

Tensor convert(GraphBuilder &builder, const Tensor &tensor, Type element) {
  if (storageType(tensor.element) == storageType(element))
    return {tensor.value, element, tensor.shape};
  return map(builder, tensor, [&](Scalar number) { return convert(number, element); });
}

Tensor broadcast(GraphBuilder &builder, const Tensor &tensor, ArrayRef<Size> shape,
                 ArrayRef<int64_t> dimensions) {
  if (areSame(tensor.shape, shape) && llvm::is_sorted(dimensions))
    return tensor;

  Read read = readAlong(tensor, dimensions);
  for (auto [position, size, dimension] : llvm::zip(read.position, tensor.shape, dimensions))
    if (size.is(1) && !shape[dimension].is(1))
      position = builder.getAffineConstantExpr(0);
  return map(builder, shape, {read}, [](ArrayRef<Scalar> elements) { return elements[0]; });
}

Tensor transpose(GraphBuilder &builder, const Tensor &tensor, ArrayRef<int64_t> permutation) {
  Dimensions inverse(permutation.size());
  for (auto [to, from] : llvm::enumerate(permutation))
    inverse[from] = static_cast<int64_t>(to);
  return broadcast(builder, tensor, pick(tensor.shape, permutation), inverse);
}

Tensor reverse(GraphBuilder &builder, const Tensor &tensor, ArrayRef<int64_t> dimensions) {
  if (dimensions.empty())
    return tensor;
  return generate(builder, tensor.shape, [&](Sizes position) {
    for (int64_t dimension : dimensions)
      position[dimension] = tensor.shape[dimension] - 1 - position[dimension];
    return extract(builder, tensor, position);
  });
}

Tensor reshape(GraphBuilder &builder, const Tensor &tensor, ArrayRef<Size> shape) {
  if (areSame(tensor.shape, shape))
    return tensor;
  if (isEmpty(shape))
    return undefined(builder, shape, tensor.element);
  RankedTensorType type = typeOf(shape, tensor.element);
  return {tg::ReshapeOp::create(builder, type, tensor.value, dynamicSizes(builder, shape, type)),
          tensor.element, Shape(shape)};
}

Value castTo(GraphBuilder &builder, const Tensor &tensor, RankedTensorType type) {
  if (tensor.value.getType() == type)
    return tensor.value;
  return tg::ReshapeOp::create(builder, type, tensor.value,
                               dynamicSizes(builder, tensor.shape, type));
}

Tensor slice(GraphBuilder &builder, const Tensor &tensor, ArrayRef<Size> offsets,
             ArrayRef<Size> sizes, ArrayRef<Size> strides) {
  if (areSame(tensor.shape, sizes))
    return tensor;

  // MLIR refuses a slice that starts at the end, which can only be empty.
  bool startsAtEnd = llvm::any_of(llvm::zip(offsets, tensor.shape), [](auto pair) {
    auto [offset, size] = pair;
    return size.isConstant() && offset.is(size.constant());
  });
  if (isEmpty(sizes) || startsAtEnd)
    return undefined(builder, sizes, tensor.element);

  Sizes steps = strides.empty() ? Sizes(sizes.size(), 1) : Sizes(strides);
  Value result = tensor::ExtractSliceOp::create(builder, typeOf(sizes, tensor.element),
                                                tensor.value, mixed(builder, offsets),
                                                mixed(builder, sizes), mixed(builder, steps));
  return {result, tensor.element, Shape(sizes)};
}

Tensor truncate(GraphBuilder &builder, const Tensor &tensor, int64_t dimension, Size size) {
  Shape sizes = tensor.shape;
  sizes[dimension] = size;
  return slice(builder, tensor, Sizes(sizes.size(), 0), sizes);
}

Tensor updateSlice(GraphBuilder &builder, const Tensor &target, const Tensor &update,
                   ArrayRef<Size> offsets) {
  if (isEmpty(update.shape))
    return target;
  if (areSame(target.shape, update.shape))
    return update;
  Value result = tensor::InsertSliceOp::create(
      builder, update.value, target.value, mixed(builder, offsets), mixed(builder, update.shape),
      mixed(builder, Sizes(offsets.size(), 1)));
  return {result, target.element, target.shape};
}

} // namespace tegula::building
