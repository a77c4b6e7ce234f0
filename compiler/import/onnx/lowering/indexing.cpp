// Reading and writing at positions that a tensor gives. One that is out of range fails the call.
#include "compiler/import/builder/ordered.h"
#include "compiler/import/onnx/lowering/operations.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

Tensors lowerGather(Node &node) {
  return {gather(node.builder, node[0], node[1], node.axis("axis", node[0].rank(), 0))};
}

/// For GatherElements and ScatterElements: checks the indices, and gives the axis.
int64_t checkElementIndices(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &data = node[0];
  int64_t axis = node.axis("axis", data.rank(), 0);
  if (!node.require(node[1].rank() == data.rank(), "the data and the indices must have one rank"))
    return 0;
  for (int64_t other : dimensionsBelow(data.rank(), axis))
    builder.check(builder.lessOrEqual(node[1].shape[other], data.shape[other]),
                  "the indices have a size of {0} where the data has {1}",
                  {node[1].shape[other], data.shape[other]});
  checkIndices(builder, node[1], 0 - data.shape[axis], data.shape[axis]);
  return axis;
}

Tensors lowerGatherElements(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &data = node[0];
  int64_t axis = checkElementIndices(node);
  if (node.hasFailed())
    return {};
  return {map(builder, node[1], [&](Scalar index) {
    Sizes position = loopIndices(builder, data.rank());
    return extract(builder, data, withSize(position, axis, positionOf(index, data.shape[axis])));
  })};
}

/// The indices of GatherND and ScatterND: along their last axis lie the first coordinates, after
/// those of the batch, of a slice of the data.
class Tuples {
public:
  Tuples(Node &node, int64_t batchRank)
      : builder_(node.builder), data_(node[0]), indices_(node[1]), batchRank_(batchRank),
        length_(indices_.shape.back().constant()) {
    if (!node.require(indices_.shape.back().isConstant() && batchRank >= 0 &&
                          batchRank < indices_.rank() && length_ <= data_.rank() - batchRank,
                      "expected the indices' last size to be a constant, within the data's rank"))
      return;
    builder_.unify(ArrayRef(data_.shape).take_front(batchRank),
                   ArrayRef(indices_.shape).take_front(batchRank), "the batches");
    for (int64_t part = 0; part < length_; ++part) {
      Size size = data_.shape[batchRank + part];
      checkIndices(builder_, sliceAt(builder_, indices_, indices_.rank() - 1, part), 0 - size,
                   size);
    }
  }

  /// That of all the slices together.
  Shape shape() const {
    Shape shape(ArrayRef(indices_.shape).drop_back());
    llvm::append_range(shape, ArrayRef(data_.shape).drop_front(batchRank_ + length_));
    return shape;
  }

  /// From a position in the slices to one in the data.
  Sizes locate(ArrayRef<Size> position) const {
    Sizes tuple(position.take_front(indices_.rank() - 1));
    Sizes found(position.take_front(batchRank_));
    tuple.emplace_back();
    for (int64_t part = 0; part < length_; ++part) {
      tuple.back() = part;
      found.push_back(
          positionOf(extract(builder_, indices_, tuple), data_.shape[batchRank_ + part]));
    }
    llvm::append_range(found, position.drop_front(indices_.rank() - 1));
    return found;
  }

private:
  GraphBuilder &builder_;
  const Tensor &data_;
  const Tensor &indices_;
  int64_t batchRank_;
  int64_t length_;
};

Tensors lowerGatherND(Node &node) {
  Tuples tuples(node, node.integer("batch_dims", 0));
  if (node.hasFailed())
    return {};
  return {generate(node.builder, tuples.shape(), [&](const Sizes &position) {
    return extract(node.builder, node[0], tuples.locate(position));
  })};
}

Tensor scatterInto(GraphBuilder &builder, const Tensor &data, const Tensor &updates,
                   ArrayRef<int64_t> parallel, StringRef reduction,
                   function_ref<Sizes(const Sizes &)> locate) {
  return scatter(
      builder, {data}, updates, parallel,
      [&](const Sizes &position) { return Destination{builder.boolean(true), locate(position)}; },
      [&](Elements old, Elements next) -> Scalars {
        if (reduction == "none")
          return {next[0]};
        if (reduction == "add" || reduction == "mul")
          return {reduction == "add" ? old[0] + next[0] : old[0] * next[0]};
        return {reduction == "max" ? maximum(old[0], next[0]) : minimum(old[0], next[0])};
      })[0];
}

/// A mean counts the old element too. It is summed in 64 bits, and an integer one rounds down.
Tensor scatterUpdates(Node &node, ArrayRef<int64_t> parallel,
                      function_ref<Sizes(const Sizes &)> locate) {
  GraphBuilder &builder = node.builder;
  StringRef reduction = node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction != "mean")
    return scatterInto(builder, node[0], node[2], parallel, reduction, locate);

  Type element = node[0].element;
  Type wide = hasKind(element, kFloat) ? Type(builder.getF64Type())
              : bitWidth(element) < 64 ? builder.getI64Type()
                                       : element;
  Tensor sums = scatterInto(builder, convert(builder, node[0], wide),
                            convert(builder, node[2], wide), parallel, "add", locate);
  Tensor counts = scatterInto(builder, filled(builder, node[0].shape, wide, 1),
                              filled(builder, node[2].shape, wide, 1), parallel, "add", locate);
  return apply(builder, {sums, counts}, [&](Elements x) {
    return convert((x[0].is(kFloat) ? x[0] : x[0] - modulo(x[0], x[1])) / x[1], element);
  });
}

Tensors lowerScatterElements(Node &node) {
  GraphBuilder &builder = node.builder;
  int64_t axis = checkElementIndices(node);
  builder.unify(node[1].shape, node[2].shape, "the indices and the updates");
  if (node.hasFailed())
    return {};
  return {scatterUpdates(node, dimensionsBelow(node[0].rank(), axis), [&](const Sizes &position) {
    return withSize(position, axis,
                    positionOf(extract(builder, node[1], position), node[0].shape[axis]));
  })};
}

Tensors lowerScatterND(Node &node) {
  Tuples tuples(node, 0);
  if (!node.hasFailed())
    node.builder.unify(node[2].shape, tuples.shape(), "the updates and the slices");
  if (node.hasFailed())
    return {};
  Dimensions inSlice = dimensionsBelow(node[2].rank(), dimensionsBelow(node[1].rank() - 1));
  return {scatterUpdates(node, inSlice,
                         [&](const Sizes &position) { return tuples.locate(position); })};
}

/// Writes new entries into a cache, at a position for each member of the batch.
Tensors lowerTensorScatter(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &cache = node[0];
  const Tensor &update = node[1];
  bool isCircular = node.choice("mode", {"linear", "circular"}) == "circular";
  int64_t axis = node.axis("axis", cache.rank(), -2);
  if (!node.require(axis > 0 && update.rank() == cache.rank(),
                    "expected tensors of one rank, and an axis other than the batch"))
    return {};

  Size capacity = cache.shape[axis];
  Size length = update.shape[axis];
  builder.unify(withSize(cache.shape, axis, 0), withSize(update.shape, axis, 0), "the tensors");
  builder.check(builder.lessOrEqual(length, capacity), "{0} entries do not fit a cache of {1}",
                {length, capacity});
  if (node.hasFailed())
    return {};
  if (!node.has(2))
    return {updateSlice(builder, cache, update, Sizes(cache.rank(), 0))};

  builder.unify(node[2].shape[0], cache.shape[0], "the indices and the batch");
  checkIndices(builder, node[2], 0,
               isCircular ? std::numeric_limits<int64_t>::max() : capacity - length + 1);
  return {scatterInto(
      builder, cache, update, dimensionsBelow(cache.rank(), axis), "none", [&](Sizes position) {
        position[axis] = (toIndex(extract(builder, node[2], position[0])) + position[axis]) %
                         maximum(capacity, 1);
        return position;
      })};
}

Tensors lowerOneHot(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &indices = node[0];
  int64_t axis = node.axis("axis", indices.rank() + 1, -1);
  Size depth = integerAt(builder, convert(builder, node.scalar(1), builder.getI64Type()));
  checkSize(builder, depth);
  builder.unify(node[2].shape[0], 2, "the number of values and 2");
  if (node.hasFailed())
    return {};

  Shape shape = indices.shape;
  shape.insert(shape.begin() + axis, depth);
  return {
      map(builder, shape, readAlong(indices, dimensionsBelow(std::ssize(shape), axis)),
          [&](Elements index) {
            Size hot = fromEnd(builder, toIndex(convert(index[0], builder.getI64Type())), depth);
            return select(builder.equal(hot, loopIndex(builder, axis)),
                          extract(builder, node[2], Size(1)), extract(builder, node[2], Size(0)));
          })};
}

} // namespace

constexpr Rules kIndexingRules = {
    {"Gather", "a1+ i", lowerGather},
    {"GatherElements", "a1+ i1+", lowerGatherElements},
    {"GatherND", "a1+ i1+", lowerGatherND},
    {"OneHot", "n n a1", lowerOneHot},
    {"Scatter", "A1+ i1+ A1+", lowerScatterElements},
    {"ScatterElements", "A1+ i1+ A1+", lowerScatterElements},
    {"ScatterND", "A1+ i1+ A", lowerScatterND},
    {"TensorScatter", "A2+ A2+ i1?", lowerTensorScatter},
};

} // namespace tegula::onnx
