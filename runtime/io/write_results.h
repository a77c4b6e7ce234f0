// Where the results of a command go.
//
//   @f.npy   a .npy file
//   @f.bin   raw bytes, under any name that does not end in .npy
//   +f.npy   the end of a file, of either kind
//   -        standard output, as text
//   (empty)  nowhere
#pragma once

#include "runtime/base/tensor_type.h"

#include <functional>

namespace tegula::runtime {

/// A result that need not be in memory all at once.
struct ResultStream {
  /// The elements must outlive it.
  static ResultStream of(const TensorView &tensor);

  TensorType type;
  /// One element or more, from that byte on. They are valid until the next read of any stream.
  std::function<Result<Bytes>(uint64_t offset)> read;
};

/// Refuses a token that is none of these, so that a command can do so before any long work.
Status checkOutputToken(const std::string &token);

/// There is one token for each result. No file is replaced until all have been written, so a failed
/// write leaves every earlier file as it was.
Status writeResults(std::span<const ResultStream> results, std::span<const std::string> tokens);
Status writeResults(std::span<const TensorView> results, std::span<const std::string> tokens);

/// Prints a line such as "result[0]: 2xf32=1 2".
Status printResult(size_t index, const ResultStream &result, uint64_t mostElements = UINT64_MAX);

/// Writes to standard output, and fails if that is full or closed.
Status print(std::string_view text);

} // namespace tegula::runtime
