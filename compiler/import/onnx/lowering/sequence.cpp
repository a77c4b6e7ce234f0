#include "compiler/import/onnx/lowering/sequence.h"

#include "compiler/import/builder/loops.h"
#include "compiler/import/builder/padding.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

using Cuts = Sequence::Cuts;
using Pack = Sequence::Pack;

/// Each tensor of a list becomes code, so more cuts than this are taken in a loop.
constexpr int64_t kMostListedCuts = 256;

Size widthOf(GraphBuilder &builder, const Cuts &cuts, Size start) {
  Size size = cuts.whole.shape[cuts.axis];
  return divideExactly(builder, size, cuts.width) ? cuts.width : minimum(cuts.width, size - start);
}

Tensor read(GraphBuilder &builder, const Cuts &cuts, Size position) {
  Size start = position * cuts.width;
  Tensor cut = sliceAlong(builder, cuts.whole, cuts.axis, start, widthOf(builder, cuts, start));
  return cuts.keepsAxis ? cut : squeeze(builder, cut, cuts.axis);
}

/// Halves the list until one tensor is left.
Tensor read(GraphBuilder &builder, ArrayRef<Tensor> list, Size position) {
  if (position.isConstant() || list.size() == 1)
    return list[position.isConstant() ? position.constant() : 0];
  int64_t half = std::ssize(list) / 2;
  return chooseBetween(
      builder, builder.less(position, half),
      [&] { return Tensors{read(builder, list.take_front(half), position)}; },
      [&] { return Tensors{read(builder, list.drop_front(half), position - half)}; })[0];
}

Tensor read(GraphBuilder &builder, const Pack &pack, Size position) {
  auto entry = [&](int64_t column) {
    return maximum(toIndex(extract(builder, pack.table, {position, column})), 0);
  };
  Shape shape = pack.shape.complete([&](int64_t axis) { return entry(axis + 1); });
  return reshape(builder, sliceAlong(builder, pack.store, 0, entry(0), product(shape)), shape);
}

/// The rows of a table before `first`, then those that are `added`, then those from `end` on.
Tensor replaceRows(GraphBuilder &builder, const Tensor &table, Size first, Size end,
                   const Tensor &added) {
  Size count = added.shape[0];
  Shape shape = withSize(table.shape, 0, table.shape[0] - (end - first) + count);
  Tensor rows = updateSlice(builder, undefined(builder, shape, table.element),
                            truncate(builder, table, 0, first), {0, 0});
  rows = updateSlice(builder, rows, added, {first, 0});
  return updateSlice(builder, rows, sliceAlong(builder, table, 0, end, table.shape[0] - end),
                     {first + count, 0});
}

Pack insert(GraphBuilder &builder, Pack pack, Size position, const Tensor &tensor) {
  Size start = integerAt(builder, pack.end);
  Size end = start + product(tensor.shape);
  auto grow = [&] {
    Tensor room = undefined(builder, end * 2, tensor.element);
    return Tensors{updateSlice(builder, room, truncate(builder, pack.store, 0, start), Size(0))};
  };
  pack.store = chooseBetween(builder, builder.less(pack.store.shape[0], end), grow,
                             [&] { return Tensors{pack.store}; })[0];
  pack.store = updateSlice(builder, pack.store, flatten(builder, tensor), start);
  pack.end = scalarOf(builder, end);

  Sizes row = {start};
  llvm::append_range(row, tensor.shape);
  pack.table = replaceRows(builder, pack.table, position, position,
                           unsqueeze(builder, vectorOf(builder, row), 0));
  return pack;
}

Pack packList(GraphBuilder &builder, ArrayRef<Tensor> list, const CommonShape &shape,
              Type element) {
  Tensors flat;
  Sizes rows;
  Size end = 0;
  for (const Tensor &tensor : list) {
    flat.push_back(flatten(builder, tensor));
    rows.push_back(end);
    llvm::append_range(rows, tensor.shape);
    end = end + flat.back().shape[0];
  }
  return {list.empty() ? undefined(builder, Size(0), element) : concatenate(builder, flat, 0),
          scalarOf(builder, end),
          reshape(builder, vectorOf(builder, rows), {std::ssize(list), shape.rank() + 1}), shape};
}

} // namespace

void CommonShape::admit(const Shape &shape) {
  admitSizes(llvm::map_to_vector(
      shape, [](Size size) { return size.isConstant() ? size.constant() : ShapedType::kDynamic; }));
}

void CommonShape::admit(const CommonShape &other) {
  hasSeveralRanks_ |= other.hasSeveralRanks_;
  if (other.sizes_)
    admitSizes(*other.sizes_);
}

void CommonShape::admitSizes(const Dimensions &sizes) {
  if (!sizes_)
    sizes_ = sizes;
  hasSeveralRanks_ |= sizes.size() != sizes_->size();
  for (auto [known, size] : llvm::zip(*sizes_, sizes))
    known = known == size ? size : ShapedType::kDynamic;
}

bool CommonShape::requireOneRank(GraphBuilder &builder) const {
  return builder.require(!hasSeveralRanks_,
                         "tensors of different ranks are supported only in a sequence whose length "
                         "and positions are known when compiling");
}

Shape CommonShape::complete(function_ref<Size(int64_t)> unknown) const {
  Shape shape;
  for (int64_t size : *sizes_)
    shape.push_back(ShapedType::isDynamic(size) ? unknown(std::ssize(shape)) : size);
  return shape;
}

Size Sequence::length() const {
  if (const auto *cuts = std::get_if<Cuts>(&parts_))
    return divideRoundingUp(cuts->whole.shape[cuts->axis], cuts->width);
  if (const auto *pack = std::get_if<Pack>(&parts_))
    return pack->table.shape[0];
  return std::ssize(std::get<Tensors>(parts_));
}

CommonShape Sequence::commonShape(GraphBuilder &builder) const {
  if (const auto *pack = std::get_if<Pack>(&parts_))
    return pack->shape;
  CommonShape common;
  if (const auto *cuts = std::get_if<Cuts>(&parts_)) {
    // No cut differs from both the first and the last.
    for (Size start : {Size(0), maximum(length() - 1, 0) * cuts->width}) {
      Shape shape = withSize(cuts->whole.shape, cuts->axis, widthOf(builder, *cuts, start));
      if (!cuts->keepsAxis)
        shape.erase(shape.begin() + cuts->axis);
      common.admit(shape);
    }
    return common;
  }
  for (const Tensor &tensor : std::get<Tensors>(parts_))
    common.admit(tensor.shape);
  return common;
}

bool Sequence::isListed() const {
  if (!std::holds_alternative<Cuts>(parts_))
    return std::holds_alternative<Tensors>(parts_);
  Size count = length();
  return count.isConstant() && count.constant() <= kMostListedCuts;
}

Tensors Sequence::list(GraphBuilder &builder) const {
  Tensors tensors;
  for (int64_t position = 0; position < length().constant(); ++position)
    tensors.push_back(at(builder, position));
  return tensors;
}

Pack Sequence::pack(GraphBuilder &builder, const CommonShape &shape, Type element) const {
  if (!shape.requireOneRank(builder))
    return packList(builder, {}, shape, element);
  if (const auto *list = std::get_if<Tensors>(&parts_))
    return packList(builder, *list, shape, element);
  if (const auto *pack = std::get_if<Pack>(&parts_))
    return {pack->store, pack->end, pack->table, shape};

  Pack empty = packList(builder, {}, shape, element);
  Tensors full = iterate(builder, length(), {empty.store, empty.end, empty.table},
                         [&](Size number, const Tensors &old) {
                           Pack next = insert(builder, {old[0], old[1], old[2], shape},
                                              old[2].shape[0], at(builder, number));
                           return Tensors{next.store, next.end, next.table};
                         });
  return builder.hasFailed() ? empty : Pack{full[0], full[1], full[2], shape};
}

Tensor Sequence::at(GraphBuilder &builder, Size position) const {
  if (!position.isConstant() && !commonShape(builder).requireOneRank(builder))
    return undefined(builder, {}, element_);
  return std::visit([&](const auto &parts) { return read(builder, parts, position); }, parts_);
}

Sequence Sequence::with(GraphBuilder &builder, Size position, const Tensor &tensor) const {
  Type element = element_ ? element_ : tensor.element;
  if (!builder.require(element == tensor.element, "a sequence of " + spell(element) +
                                                      " cannot take a tensor of " +
                                                      spell(tensor.element)))
    return *this;
  if (isListed() && position.isConstant()) {
    Tensors tensors = list(builder);
    tensors.insert(tensors.begin() + position.constant(), tensor);
    return Sequence(tensor.element, tensors);
  }

  CommonShape shape = commonShape(builder);
  shape.admit(tensor.shape);
  Pack packed = pack(builder, shape, tensor.element);
  return builder.hasFailed() ? *this : Sequence(insert(builder, packed, position, tensor));
}

Sequence Sequence::without(GraphBuilder &builder, Size position) const {
  if (isListed() && position.isConstant()) {
    Tensors tensors = list(builder);
    tensors.erase(tensors.begin() + position.constant());
    return Sequence(element_, tensors);
  }

  Pack packed = pack(builder, commonShape(builder), element_);
  if (builder.hasFailed())
    return *this;
  packed.table = replaceRows(builder, packed.table, position, position + 1,
                             truncate(builder, packed.table, 0, 0));
  return Sequence(packed);
}

} // namespace tegula::onnx
