// The checksum of preamble.h, for more bytes than should be in memory at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace tegula::format {

/// Of the pieces that `next` gives, up to the first that is empty.
uint64_t checksumOfPieces(const std::function<std::span<const std::byte>()> &next);

} // namespace tegula::format
