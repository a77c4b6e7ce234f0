// The values of a function that is being run.
#pragma once

#include "compiler/verify/reference/tensor.h"

#include <mlir/IR/OpDefinition.h>

#include <variant>

namespace tegula::reference {

/// A buffer of the planned form. Here no two share memory, wherever the plan has put them.
struct Buffer {
  int64_t sizeBytes = 0;
  /// Nothing until it is written. It may be smaller than the buffer.
  std::optional<Tensor> content = std::nullopt;
  /// Of an argument or a result.
  Shape shape = {};

  /// A type with dynamic sizes gets as many elements as there are.
  Tensor read(mlir::ShapedType type) const {
    Element element(type.getElementType());
    int64_t availableBytes = content ? std::ssize(content->bytes()) : sizeBytes;
    Shape held = shapeHolding(type, availableBytes / element.sizeBytes());
    return content ? content->viewAs(element, held) : Tensor::undefined(element, held);
  }
};

using SharedBuffer = std::shared_ptr<Buffer>;
using Datum = std::variant<Number, Tensor, SharedBuffer>;
using Data = std::vector<Datum>;

class Scope {
public:
  explicit Scope(ErrorModel model) : model_(model) {}

  ErrorModel model() const { return model_; }

  /// The references last until the next `set`.
  const Datum &at(mlir::Value value) const { return values_.at(value); }
  const Number &number(mlir::Value value) const { return std::get<Number>(at(value)); }
  const Tensor &tensor(mlir::Value value) const { return std::get<Tensor>(at(value)); }
  Buffer &buffer(mlir::Value value) const { return *std::get<SharedBuffer>(at(value)); }

  Data allAt(mlir::ValueRange values) const {
    Data data;
    for (mlir::Value value : values)
      data.push_back(at(value));
    return data;
  }

  void set(mlir::Value value, Datum datum) { values_.insert_or_assign(value, std::move(datum)); }
  void setAll(mlir::ValueRange values, Data data) {
    for (auto [value, datum] : llvm::zip_equal(values, data))
      set(value, std::move(datum));
  }
  void forget(mlir::Value value) { values_.erase(value); }

private:
  ErrorModel model_;
  llvm::DenseMap<mlir::Value, Datum> values_;
};

} // namespace tegula::reference
