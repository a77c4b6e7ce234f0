// An open file that closes itself.
#pragma once

#include "runtime/base/tensor_type.h"

namespace tegula::runtime {

class Descriptor {
public:
  Descriptor() = default;
  /// Takes what `open` returned, even if that is -1.
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor &&other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor &operator=(Descriptor &&other) noexcept;
  ~Descriptor() { close(); }

  [[nodiscard]] bool isOpen() const { return number_ >= 0; }
  [[nodiscard]] int number() const { return number_; }

  /// Writes all of `bytes`, or sets `errno` and returns false.
  [[nodiscard]] bool write(Bytes bytes) const;

  /// Some file systems report a failed write only here, through `errno` and false.
  bool close();

private:
  int number_ = -1;
};

} // namespace tegula::runtime
