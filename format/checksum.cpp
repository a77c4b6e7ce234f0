#include "format/preamble.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tegula::format {

uint64_t checksumOf(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

uint64_t checksumOf(const Preamble &preamble) {
  return checksumOf(std::as_bytes(std::span(&preamble, 1)).first(offsetof(Preamble, checksum)));
}

} // namespace tegula::format
