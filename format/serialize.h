// Lays out a module file.
//
// Weights can be most of a machine's memory, so they are never copied here: the result is a list of
// pieces to write one after another, most of which point into the caller's blobs.
#pragma once

#include "format/module_generated.h"

#include <cstddef>
#include <span>
#include <vector>

namespace tegula::format {

using Bytes = std::span<const std::byte>;

class SerializedModule {
public:
  /// Fills in `module.blobs` from `blobs`, which must outlive this object.
  SerializedModule(ModuleT module, std::span<const Bytes> blobs);

  /// The file, in order. The pieces are valid as long as this object.
  [[nodiscard]] std::vector<Bytes> pieces() const;

  /// The file in one piece.
  [[nodiscard]] std::vector<std::byte> join() const;

private:
  /// The preamble and the metadata, padded up to the data section.
  std::vector<std::byte> header_;
  std::vector<Bytes> data_;
};

} // namespace tegula::format
