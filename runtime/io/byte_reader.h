// Reads the little-endian fields of a binary header that may be damaged.
//
// Reading past the end gives zeros and is remembered, so that a parser checks once for each record
// rather than for each field.
#pragma once

#include "runtime/base/tensor_type.h"

#include <cstring>

namespace tegula::runtime {

class ByteReader {
public:
  explicit ByteReader(Bytes bytes, uint64_t start = 0) : rest_(bytes) { take(start); }

  /// Empty if there are not that many.
  Bytes take(uint64_t sizeBytes) {
    isCutShort_ |= sizeBytes > rest_.size();
    Bytes front = isCutShort_ ? Bytes() : rest_.first(sizeBytes);
    rest_ = isCutShort_ ? Bytes() : rest_.subspan(sizeBytes);
    return front;
  }

  template <std::unsigned_integral Number>
  Number read() {
    Number number = 0;
    if (Bytes bytes = take(sizeof(number)); !bytes.empty())
      std::memcpy(&number, bytes.data(), sizeof(number));
    return number;
  }

  [[nodiscard]] bool isCutShort() const { return isCutShort_; }
  [[nodiscard]] Bytes rest() const { return rest_; }

private:
  Bytes rest_;
  bool isCutShort_ = false;
};

} // namespace tegula::runtime
