// Says where a call's commands are cut into pieces, each of which is handed over as one recording.
//
// A piece cannot be stopped. So it must be short for a call to be cancelled in time, and on a GPU
// that draws a desktop, where a watchdog resets the device after about two seconds. But a cut that
// moves makes new recordings. So the pacer remembers what it did after each sequence of kernels,
// and does the same again until the estimate is far off.
#pragma once

#include "runtime/device/gpu_queue.h"

#include <unordered_map>

namespace tegula::runtime {

class GpuPacer {
public:
  /// What a piece should take. A guess: short to a person, and long beside handing it over.
  static constexpr double kPieceSeconds = 0.04;

  explicit GpuPacer(const GpuRates &rates) : rates_(rates) {}

  [[nodiscard]] double estimateSeconds(double operations, double bytes) const;

  /// The tiles in each command of a launch that takes so long.
  [[nodiscard]] uint64_t tilesInPart(uint64_t tileCount, double seconds) const;

  /// Adds a command to the piece, and says whether the piece ends with it. `code` tells commands
  /// apart by their kinds and kernels.
  bool add(uint32_t code, double seconds);

  /// The piece has been handed over, for whatever reason.
  void endPiece();

  /// The host has waited so long for what was handed over.
  void noteWait(double seconds);

private:
  GpuRates rates_;
  /// How much longer than by `rates_` work has been seen to take.
  double slowdown_ = 1;

  double seconds_ = 0;
  double lastPieceSeconds_ = 0;
  /// Of the codes in the piece. A collision can only move a cut.
  uint64_t hash_ = 0;
  std::unordered_map<uint64_t, bool> wasCutAfter_;
};

} // namespace tegula::runtime
