// The values of a command line: inputs and expected outputs.
//
//   2x2xf32=1,2,3,4   written out (tensor_text.h)
//   2x2xbf16=@f.bin   the raw bytes of a file
//   @f.npy            a file's first array
//   +f.npy            its next array
//   *f.npy            all the rest of its arrays
//
// Reading takes two steps, so that a value of the wrong type is refused before any memory is spent
// on it: `findValues` learns each value's type, and `Value::load` gets its elements.
#pragma once

#include "runtime/io/shards.h"

namespace tegula::runtime {

struct Value {
  /// With no shard, all of it.
  [[nodiscard]] Result<Tensor> load(std::optional<Shard> shard = std::nullopt) const {
    return loader(shard);
  }

  /// As the caller of `findValues` calls it, for messages.
  std::string place;
  TensorType type;
  std::function<Result<Tensor>(std::optional<Shard>)> loader;
};

/// What the caller knows of a value beforehand.
struct ValueSlot {
  /// Such as "argument 1 (mask)".
  std::string place;
  /// Tells what the opaque bytes of a .npy file are. It is not enforced.
  std::optional<TensorType> type;
};

/// `slotAt` is asked about each value by its position, since one token may give many.
Result<std::vector<Value>> findValues(std::span<const std::string> tokens,
                                      const std::function<ValueSlot(size_t)> &slotAt);

} // namespace tegula::runtime
