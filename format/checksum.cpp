#include "format/checksum.h"

#include "format/preamble.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tegula::format {

uint64_t checksumOf(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

uint64_t checksumOfPieces(const std::function<std::span<const std::byte>()> &next) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (std::span<const std::byte> piece = next(); !piece.empty(); piece = next())
    XXH3_64bits_update(&state, piece.data(), piece.size());
  return XXH3_64bits_digest(&state);
}

uint64_t checksumOf(const Preamble &preamble) {
  return checksumOf(std::as_bytes(std::span(&preamble, 1)).first(offsetof(Preamble, checksum)));
}

} // namespace tegula::format
