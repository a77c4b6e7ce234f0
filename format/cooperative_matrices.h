// How a Vulkan kernel is fitted to a device's cooperative matrices (VK_KHR_cooperative_matrix).
//
// A subgroup multiplies two small matrices in one instruction, whose shape differs from one maker
// to the next. So a kernel leaves it open, as specialization constants that the runtime sets.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tegula::format {

/// A variant's feature: matrices of f16 with sums of f32, in a shape that has a layout.
constexpr std::string_view kVulkanMatrices = "cooperativeMatrix";

/// The capability of SPIR-V that a kernel with matrices declares.
constexpr uint32_t kMatrixCapability = 6022;

/// The workgroup of such a kernel. Its block of sums is made of *bands* of rows, and its sizes are
/// multiples of these.
constexpr uint32_t kMatrixThreads = 256;
constexpr uint32_t kMatrixBandRows = 32;
constexpr uint32_t kMatrixBlockColumns = 64;
constexpr uint32_t kLongestMatrixSide = 16;

/// The specialization constants, in the order of their numbers. A kernel has these as defaults.
struct MatrixLayout {
  /// Of one instruction.
  uint32_t rows = 16;
  uint32_t columns = 16;
  uint32_t depth = 16;
  /// The subgroups take turns with the matrices of a block, in both directions.
  uint32_t subgroupsDown = 2;
  uint32_t subgroupsAcross = 4;

  [[nodiscard]] uint32_t subgroupLanes() const {
    return kMatrixThreads / (subgroupsDown * subgroupsAcross);
  }
};

/// Nothing unless each subgroup of `lanes` gets a matrix of the smallest block, and each row or
/// column of a matrix fills whole chunks of 16 bytes.
inline std::optional<MatrixLayout> layOutMatrices(uint32_t rows, uint32_t columns, uint32_t depth,
                                                  uint32_t lanes) {
  for (uint32_t side : {rows, columns, depth})
    if (side != kLongestMatrixSide && side != kLongestMatrixSide / 2)
      return std::nullopt;
  if (!std::has_single_bit(lanes) || 2 * lanes > kMatrixThreads)
    return std::nullopt;

  uint32_t subgroups = kMatrixThreads / lanes;
  uint32_t across = std::min(subgroups / 2, kMatrixBlockColumns / columns);
  if (subgroups / across * rows > kMatrixBandRows)
    return std::nullopt;
  return MatrixLayout{rows, columns, depth, subgroups / across, across};
}

} // namespace tegula::format
