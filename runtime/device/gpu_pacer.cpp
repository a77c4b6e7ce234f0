#include "runtime/device/gpu_pacer.h"

#include <cmath>

namespace tegula::runtime {
namespace {

// All of these are guesses.

constexpr double kCommandSeconds = 2e-6;

/// A cut stays where it was while its piece takes between these.
constexpr double kShortestSeconds = GpuPacer::kPieceSeconds / 4;
constexpr double kLongestSeconds = GpuPacer::kPieceSeconds * 2;
constexpr size_t kMostRemembered = size_t{1} << 17;

/// Fewer would leave much of a GPU idle, and take no less time.
constexpr uint64_t kFewestTilesInPart = 128;

/// Two pieces may be running, and each may be of the longest.
constexpr double kLongWaitSeconds = 2 * kLongestSeconds;
/// A wait may also be for another program's work, which must not shrink pieces to nothing.
constexpr double kMostSlowdown = 64;

} // namespace

double GpuPacer::estimateSeconds(double operations, double bytes) const {
  return kCommandSeconds + slowdown_ * std::max(operations / rates_.operationsPerSecond,
                                                bytes / rates_.bytesPerSecond);
}

uint64_t GpuPacer::tilesInPart(uint64_t tileCount, double seconds) const {
  if (rates_.mostTilesInPart == 0)
    return tileCount;
  uint64_t tiles = tileCount;
  if (seconds > kLongestSeconds) {
    double share = 1 / std::ceil(seconds / kPieceSeconds);
    tiles = static_cast<uint64_t>(std::ceil(static_cast<double>(tileCount) * share));
  }
  return std::min({std::max(tiles, kFewestTilesInPart), rates_.mostTilesInPart, tileCount});
}

bool GpuPacer::add(uint32_t code, double seconds) {
  constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
  hash_ = (hash_ ^ hash_ >> 32) * kOddMultiplier + code + 1;
  seconds_ += seconds;
  if (seconds_ <= kShortestSeconds)
    return false;

  if (wasCutAfter_.size() > kMostRemembered)
    wasCutAfter_.clear();
  bool &isCut = wasCutAfter_.try_emplace(hash_, seconds_ > kPieceSeconds).first->second;
  isCut |= seconds_ > kLongestSeconds;
  return isCut;
}

void GpuPacer::endPiece() {
  lastPieceSeconds_ = std::exchange(seconds_, 0);
  hash_ = 0;
}

void GpuPacer::noteWait(double seconds) {
  double expected = std::max(lastPieceSeconds_, kPieceSeconds);
  if (rates_.areGuessed && seconds > kLongWaitSeconds && seconds > expected)
    slowdown_ = std::min(slowdown_ * seconds / expected, kMostSlowdown);
}

} // namespace tegula::runtime
