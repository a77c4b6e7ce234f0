// A warp's part in Hopper's `wgmma`: 16 of the 64 rows of a product.
//
// The emulator computes a product at once, but a GPU may do it at any time until the wait. So its
// registers and its chunks of shared memory are noted, and any use of them before then is a fault.
// A `mov` is no use: the driver's compiler gives both its registers one place.
#pragma once

#include "tests/cuda_driver/ptx.h"

#include <deque>

namespace tegula::emulator {

struct LaunchState;
struct Warp;

class WarpgroupProducts {
public:
  /// With no slots, nothing is checked.
  void start(size_t slots);
  void run(const Instruction &instruction, Warp &warp, LaunchState &launch);
  /// For every other instruction, before it runs.
  void check(const Instruction &instruction) {
    if (!slots_.empty())
      checkUse(instruction);
  }

private:
  struct SlotUse {
    /// The last group of products that has it, counted from 1.
    uint64_t group = 0;
    /// How many fences it takes until a product sees what was written to it.
    uint64_t fencesNeeded = 0;
  };

  void checkUse(const Instruction &instruction);
  void multiply(const Instruction &instruction, Warp &warp, LaunchState &launch);
  void claim(Slot slot);

  std::vector<SlotUse> slots_;
  /// The addresses of the chunks that each group reads. The last group is still open.
  std::deque<std::vector<uint32_t>> groups_;
  uint64_t endedGroups_ = 0;
  uint64_t fences_ = 0;
};

} // namespace tegula::emulator
