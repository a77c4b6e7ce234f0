// A tensor of the reference: elements as they lie in a module's buffers, and an error for each.
//
// Weights and the contents of real buffers are therefore tensors as they are, with no copy. Copies
// of a tensor share its elements, so only the op that made one may store into it. It may do so from
// several threads.
#pragma once

#include "compiler/verify/reference/number.h"

#include <mlir/IR/BuiltinAttributeInterfaces.h>

#include <atomic>
#include <memory>

namespace tegula::reference {

using Shape = llvm::SmallVector<int64_t, 4>;

int64_t elementCountOf(llvm::ArrayRef<int64_t> shape);
/// A shape of `type` that holds `elementCount` elements, or as many as a static type does.
Shape shapeHolding(mlir::ShapedType type, int64_t elementCount);

class Tensor {
public:
  /// Exact zeros.
  Tensor(Element element, Shape shape);
  /// Exact elements at `data`, which `owner` keeps alive.
  Tensor(Element element, Shape shape, const void *data, std::shared_ptr<const void> owner);

  static Tensor ofConstant(mlir::ElementsAttr constant);
  /// Every element is unknown.
  static Tensor undefined(Element element, Shape shape);

  const Element &element() const { return element_; }
  const Shape &shape() const { return shape_; }
  int64_t size() const { return size_; }
  llvm::MutableArrayRef<char> bytes() const {
    return {data_, static_cast<size_t>(size_ * element_.sizeBytes())};
  }

  bool isUndefined() const { return isUndefined_; }
  bool isExact() const { return !isUndefined_ && !hasErrors(); }

  /// Outside of the tensor, the number is unknown.
  Number load(int64_t offset) const {
    if (!contains(offset) || isUndefined_)
      return Number::ofReal(0, kUnknown);
    Number number = element_.load(data_ + offset * element_.sizeBytes());
    if (hasErrors())
      number.error = errors_->values[offset];
    return number;
  }

  /// Outside of the tensor, these do nothing.
  void store(int64_t offset, const Number &number) {
    if (!contains(offset))
      return;
    element_.store(number, data_ + offset * element_.sizeBytes());
    setError(offset, number.error);
  }
  void copyElement(int64_t offset, const Tensor &source, int64_t sourceOffset);

  /// A tensor with elements of its own.
  Tensor clone() const;

  /// The first bytes under another type and shape. Undefined, if there are too few.
  Tensor viewAs(Element element, Shape shape) const;

  /// The same values, each of them unknown.
  Tensor doubted() const;

private:
  /// While all are zero, as a weight's are, their pages are never touched.
  struct Errors {
    explicit Errors(int64_t count);
    Errors(const Errors &) = delete;
    Errors &operator=(const Errors &) = delete;
    ~Errors() { std::free(values); }

    double *values;
    std::atomic<bool> hasAny = false;
  };

  bool hasErrors() const { return errors_ && errors_->hasAny.load(std::memory_order_relaxed); }
  bool contains(int64_t offset) const { return offset >= 0 && offset < size_; }
  void setError(int64_t offset, double error) {
    if (error != 0 && !hasErrors())
      errors_->hasAny.store(true, std::memory_order_relaxed);
    if (hasErrors())
      errors_->values[offset] = error;
  }

  Element element_;
  Shape shape_;
  int64_t size_;
  char *data_ = nullptr;
  std::shared_ptr<const void> owner_;
  /// May be null where the elements are another's.
  std::shared_ptr<Errors> errors_;
  bool isUndefined_ = false;
};

using Tensors = std::vector<Tensor>;

} // namespace tegula::reference
