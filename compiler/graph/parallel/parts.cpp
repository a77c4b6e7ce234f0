#include "compiler/graph/parallel/parts.h"

#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/ir/analysis/conversions.h"
#include "compiler/ir/dialect/lines.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula::parallel {
namespace {

bool converts(Operation *user, Value tensor) {
  return convertsElements(user) && user->getOperand(0) == tensor;
}

bool takesAll(OpBuilder &builder, tensor::ExtractSliceOp slice) {
  return slice.hasZeroOffset() && slice.hasUnitStride() &&
         slice.getType() == slice.getSourceType() &&
         isEqualConstantIntOrValueArray(slice.getMixedSizes(), sizesOf(builder, slice.getSource()));
}

/// The end of what the readers of `tensors` need along `dimension`.
int64_t findEnd(ValueRange tensors, size_t dimension) {
  Values waiting(tensors);
  int64_t end = 1;
  while (!waiting.empty()) {
    Value tensor = waiting.pop_back_val();
    for (Operation *user : tensor.getUsers()) {
      if (converts(user, tensor)) {
        waiting.push_back(user->getResult(0));
        continue;
      }
      auto slice = dyn_cast<tensor::ExtractSliceOp>(user);
      if (!slice || slice.isDynamicOffset(dimension) || slice.isDynamicSize(dimension) ||
          slice.getStaticStrides()[dimension] != 1)
        return INT64_MAX;
      end = std::max(end, slice.getStaticOffset(dimension) + slice.getStaticSize(dimension));
    }
  }
  return end;
}

} // namespace

gpu::LineFacts factsOf(ArrayRef<Size> sizes, size_t dimension, int64_t entryBytes) {
  Sizes others(sizes);
  others.erase(others.begin() + dimension);
  return {staticSize(sizes[dimension]), staticProduct(others),
          staticProduct(sizes.drop_front(dimension + 1)), entryBytes};
}

Parts::Parts(Writer &writer, const Sizes &sizes, size_t dimension, int64_t step)
    : writer_(writer), dimension_(dimension), step_(step), whole_(sizes[dimension]),
      sizes_(with(sizes, dimension, writer.compute<arith::MinSIOp>(whole_, step))) {
  Size count =
      writer.compute<arith::DivSIOp>(writer.compute<arith::AddIOp>(whole_, step - 1), step);
  sizes_.insert(sizes_.begin() + dimension, count);
}

Terms Parts::positionInWhole(Terms position) const {
  position[dimension_ + 1] = position[dimension_] * step_ + position[dimension_ + 1];
  position.erase(position.begin() + dimension_);
  return position;
}

Terms Parts::positionIn(Terms position) const {
  Term part = position[dimension_] / step_;
  position[dimension_] = position[dimension_] - part * step_;
  position.insert(position.begin() + dimension_, part);
  return position;
}

/// Each tensor has an op of its own, which then has one reader and fuses into it.
Values Parts::cut(ValueRange tensors) const {
  return llvm::map_to_vector(tensors, [&](Value tensor) {
    auto padded = [&](const Terms &own) {
      Terms position = positionInWhole(own);
      return writer_.branch(
          position[dimension_] < writer_.term(whole_),
          [&] { return writer_.extract(tensor, position); },
          [&] { return writer_.zeros(elementTypesOf(tensor)); });
    };
    return isPadded() ? writer_.generate(sizes_, padded).front() : writer_.reshape(tensor, sizes_);
  });
}

Value Parts::padding() const {
  auto isPadding = [&](const Terms &own) {
    Term along = positionInWhole(own)[dimension_];
    return Values{(along >= writer_.term(whole_)).value()};
  };
  return writer_.generate(sizes_, isPadding).front();
}

Values Parts::join(ValueRange tensors) const {
  Sizes sizes = sizesOf(writer_, tensors.front());
  sizes[dimension_ + 1] = writer_.product(ArrayRef(sizes).slice(dimension_, 2));
  sizes.erase(sizes.begin() + dimension_);
  return llvm::map_to_vector(tensors, [&](Value tensor) { return writer_.reshape(tensor, sizes); });
}

StaticSize findKept(Operation *op, size_t dimension) {
  int64_t end = findEnd(op->getResults(), dimension);
  return end < INT64_MAX ? StaticSize(end) : std::nullopt;
}

Size keptOf(Writer &writer, Size length, StaticSize kept) {
  return kept ? writer.compute<arith::MinSIOp>(length, *kept) : length;
}

Values trim(Writer &writer, Operation *op, size_t dimension, StaticSize kept) {
  op->setAttr(kTrimmedAttr, writer.getUnitAttr());
  Size size = keptOf(writer, sizesOf(writer, op->getOperand(0))[dimension], kept);
  return llvm::map_to_vector(op->getResults(), [&](Value result) {
    Value start = writer.slice(result, dimension, size);
    start.getDefiningOp()->setAttr(kStoredAttr, writer.getUnitAttr());
    return start;
  });
}

void replaceByKept(Value old, Value shorter, StaticSize kept) {
  OpBuilder builder(old.getDefiningOp());
  old.replaceAllUsesWith(kept ? shorter : castTo(builder, shorter, tensorType(old)));
  for (Values waiting{shorter}; kept && !waiting.empty();) {
    Value tensor = waiting.pop_back_val();
    for (Operation *user : llvm::to_vector(tensor.getUsers())) {
      builder.setInsertionPoint(user);
      if (auto slice = dyn_cast<tensor::ExtractSliceOp>(user); slice && takesAll(builder, slice))
        slice.getResult().replaceAllUsesWith(tensor);
      if (!converts(user, tensor))
        continue;
      Value result = user->getResult(0);
      Value empty = tensor::EmptyOp::create(builder, user->getLoc(), sizesOf(builder, tensor),
                                            tensorType(result).getElementType());
      user->setOperand(1, empty);
      result.setType(empty.getType());
      waiting.push_back(result);
    }
  }
}

} // namespace tegula::parallel
