// A tensor that keeps its elements alive.
#pragma once

#include "runtime/base/input_file.h"
#include "runtime/io/npy.h"

namespace tegula::runtime {

class Tensor {
public:
  Tensor(TensorType type, Memory elements);

  /// Uses the elements where they lie in `file` if a kernel can, and otherwise makes a copy that is
  /// row-major, little-endian and aligned, with the spare bits of narrow types cleared.
  static Result<Tensor> fromStored(const StoredArray &array, std::shared_ptr<const InputFile> file);

  [[nodiscard]] TensorView view() const { return {type_.element, type_.shape, data_}; }

  /// If the elements are in a mapped file, gives back its pages until they are read again.
  void dropPages() const;

  /// Copies the elements to `destination`. Their file is not left in memory besides.
  void copyTo(std::span<std::byte> destination) const;

  /// The elements, in memory of the tensor's own. They are first copied if they are in a file.
  Result<std::span<std::byte>> writableBytes();

private:
  TensorType type_;
  /// One of these holds the elements.
  Memory memory_;
  std::shared_ptr<const InputFile> file_;
  const std::byte *data_;
};

} // namespace tegula::runtime
