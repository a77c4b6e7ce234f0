// The types in which GGUF stores quantized weights. A row is a whole number of *blocks*, each of
// which holds the codes of some neighbouring weights, and their scales.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tegula::runtime {

struct BlockType {
  /// ggml's.
  uint32_t number;
  std::string_view name;
  int64_t weights;
  int64_t sizeBytes;
};

/// What the bytes of each mean is in the compiler's weights/block_formats.cpp.
inline constexpr auto kBlockTypes = std::to_array<BlockType>({
    {2, "Q4_0", 32, 18},
    {3, "Q4_1", 32, 20},
    {6, "Q5_0", 32, 22},
    {7, "Q5_1", 32, 24},
    {8, "Q8_0", 32, 34},
    {10, "Q2_K", 256, 84},
    {11, "Q3_K", 256, 110},
    {12, "Q4_K", 256, 144},
    {13, "Q5_K", 256, 176},
    {14, "Q6_K", 256, 210},
    {20, "IQ4_NL", 32, 18},
    {23, "IQ4_XS", 256, 136},
    {39, "MXFP4", 32, 17},
});

} // namespace tegula::runtime
