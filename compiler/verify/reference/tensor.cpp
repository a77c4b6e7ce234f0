#include "compiler/verify/reference/tensor.h"

#include "compiler/ir/dialect/constants.h"

#include <llvm/Support/MemAlloc.h>

using namespace mlir;

namespace tegula::reference {

int64_t elementCountOf(ArrayRef<int64_t> shape) {
  uint64_t count = 1;
  for (int64_t size : shape)
    count = llvm::SaturatingMultiply<uint64_t>(count, size);
  return static_cast<int64_t>(std::min<uint64_t>(count, INT64_MAX));
}

Shape shapeHolding(ShapedType type, int64_t elementCount) {
  Shape shape(type.getShape());
  auto *first = llvm::find(shape, ShapedType::kDynamic);
  if (first == shape.end())
    return shape;
  llvm::replace(shape, ShapedType::kDynamic, int64_t{1});
  *first = elementCount / std::max<int64_t>(elementCountOf(shape), 1);
  return shape;
}

Tensor::Errors::Errors(int64_t count)
    : values(static_cast<double *>(llvm::safe_calloc(count, sizeof(double)))) {}

Tensor::Tensor(Element element, Shape shape)
    : element_(element), shape_(std::move(shape)), size_(elementCountOf(shape_)),
      data_(static_cast<char *>(llvm::safe_calloc(size_, element.sizeBytes()))),
      owner_(data_, std::free), errors_(std::make_shared<Errors>(size_)) {}

Tensor::Tensor(Element element, Shape shape, const void *data, std::shared_ptr<const void> owner)
    : element_(element), shape_(std::move(shape)), size_(elementCountOf(shape_)),
      data_(static_cast<char *>(const_cast<void *>(data))), owner_(std::move(owner)) {}

Tensor Tensor::ofConstant(ElementsAttr constant) {
  Element element(constant.getElementType());
  Shape shape(constant.getShapedType().getShape());
  auto bytes = std::make_shared<ConstantBytes>(constant);
  if (!bytes->isSplat())
    return {element, shape, bytes->data().data(), bytes};

  Tensor tensor(element, shape);
  if (llvm::any_of(bytes->data(), [](char byte) { return byte != 0; }))
    bytes->copyTo(tensor.bytes());
  return tensor;
}

Tensor Tensor::undefined(Element element, Shape shape) {
  Tensor tensor(element, std::move(shape));
  tensor.isUndefined_ = true;
  return tensor;
}

void Tensor::copyElement(int64_t offset, const Tensor &source, int64_t sourceOffset) {
  if (!contains(offset))
    return;
  if (!source.contains(sourceOffset) || source.isUndefined_) {
    setError(offset, kUnknown);
    return;
  }

  int64_t sizeBytes = element_.sizeBytes();
  char *to = data_ + offset * sizeBytes;
  const char *from = source.data_ + sourceOffset * sizeBytes;
  if (sizeBytes == sizeof(float))
    std::memcpy(to, from, sizeof(float));
  else
    std::memcpy(to, from, sizeBytes);
  setError(offset, source.hasErrors() ? source.errors_->values[sourceOffset] : 0);
}

Tensor Tensor::clone() const {
  Tensor copy(element_, shape_);
  if (isUndefined_)
    return copy.doubted();
  llvm::copy(bytes(), copy.data_);
  if (hasErrors()) {
    std::copy_n(errors_->values, size_, copy.errors_->values);
    copy.errors_->hasAny = true;
  }
  return copy;
}

Tensor Tensor::viewAs(Element element, Shape shape) const {
  if (isUndefined_ || elementCountOf(shape) > std::ssize(bytes()) / element.sizeBytes())
    return undefined(element, std::move(shape));

  Tensor view(element, std::move(shape), data_, owner_);
  if (element.sizeBytes() != element_.sizeBytes())
    return hasErrors() ? view.doubted() : view;
  view.errors_ = errors_;
  return view;
}

Tensor Tensor::doubted() const {
  Tensor tensor(element_, shape_, data_, owner_);
  tensor.errors_ = std::make_shared<Errors>(size_);
  std::fill_n(tensor.errors_->values, size_, kUnknown);
  tensor.errors_->hasAny = true;
  return tensor;
}

} // namespace tegula::reference
