#include "runtime/io/tensor.h"

#include <algorithm>
#include <cstring>

namespace tegula::runtime {
namespace {

bool hasSpareBitsSet(const format::ElementInfo &info, Bytes data) {
  return info.bits < 8 &&
         std::ranges::any_of(
             data, [&](std::byte byte) { return (byte >> info.bits) != std::byte{0}; });
}

void clearSpareBits(const format::ElementInfo &info, std::span<std::byte> data) {
  for (std::byte &byte : data)
    byte = info.kind == format::ElementKind::Boolean
               ? static_cast<std::byte>(byte != std::byte{0})
               : byte & static_cast<std::byte>((1 << info.bits) - 1);
}

void swapByteOrder(size_t componentBytes, std::span<std::byte> data) {
  for (size_t start = 0; start < data.size(); start += componentBytes)
    std::ranges::reverse(data.subspan(start, componentBytes));
}

/// Walks the result in order, and the source with an index that counts like an odometer.
void copyFromColumnMajor(const StoredArray &array, std::span<std::byte> result) {
  Shape shape = array.type.shape;
  size_t elementBytes = infoOf(array.type.element).sizeBytes();
  std::vector<size_t> strides = {elementBytes};
  for (int64_t size : shape)
    strides.push_back(strides.back() * size);

  std::vector<int64_t> index(shape.size());
  size_t from = 0;
  for (size_t to = 0; to < result.size(); to += elementBytes) {
    std::memcpy(&result[to], &array.data[from], elementBytes);
    for (size_t axis = shape.size(); axis-- > 0;) {
      from += strides[axis];
      if (++index[axis] < shape[axis])
        break;
      from -= strides[axis + 1];
      index[axis] = 0;
    }
  }
}

} // namespace

Tensor::Tensor(TensorType type, Memory elements)
    : type_(std::move(type)), memory_(std::move(elements)), data_(memory_.data()) {}

Result<Tensor> Tensor::fromStored(const StoredArray &array, std::shared_ptr<const InputFile> file) {
  const format::ElementInfo &info = infoOf(array.type.element);
  bool needsClearing = hasSpareBitsSet(info, array.data);
  if (!array.isColumnMajor && !array.isBigEndian && !needsClearing &&
      isAligned(array.data.data(), info.alignmentBytes())) {
    Tensor tensor(array.type, Memory());
    tensor.file_ = std::move(file);
    tensor.data_ = array.data.data();
    return tensor;
  }

  TEGULA_ASSIGN(Memory copy, Memory::allocate(array.data.size()));
  if (array.isColumnMajor)
    copyFromColumnMajor(array, copy.bytes());
  else
    std::ranges::copy(array.data, copy.data());
  if (array.isBigEndian)
    swapByteOrder(info.alignmentBytes(), copy.bytes());
  if (needsClearing)
    clearSpareBits(info, copy.bytes());
  if (file)
    file->dropPages();
  return Tensor(array.type, std::move(copy));
}

void Tensor::dropPages() const {
  if (file_)
    file_->dropPages();
}

void Tensor::copyTo(std::span<std::byte> destination) const {
  constexpr size_t kPieceBytes = size_t{16} << 20;
  Bytes bytes = view().bytes();
  for (size_t start = 0; start < bytes.size(); start += kPieceBytes) {
    std::memcpy(&destination[start], &bytes[start], std::min(kPieceBytes, bytes.size() - start));
    dropPages();
  }
}

Result<std::span<std::byte>> Tensor::writableBytes() {
  size_t sizeBytes = view().bytes().size();
  if (file_) {
    TEGULA_ASSIGN(memory_, Memory::allocate(sizeBytes));
    copyTo(memory_.bytes());
    data_ = memory_.data();
    file_.reset();
  }
  return memory_.bytes().first(sizeBytes);
}

} // namespace tegula::runtime
